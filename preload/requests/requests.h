/* Requests in flight, and their counts by label. */
#pragma once
#include "core/core.h"

uint64_t lb_request_begin(const char *id, const char *label, uint64_t batch);
void lb_request_end(uint64_t handle, const char *label, bool failed);
void lb_request_rename(uint64_t handle, const char *id);
/* These need the lock. */
struct lb_request *lb_request_record(uint64_t handle);
void lb_request_join(uint64_t handle, uint64_t batch);
uint32_t lb_requests_in_flight(void);
bool lb_request_in_flight(uint64_t handle);
uint64_t lb_request_guess(uint64_t random, uint8_t *flags);
uint64_t lb_request_hold(uint64_t handle, uint8_t *flags);
void lb_request_release(uint64_t handle, bool logged);
uint32_t lb_label_number(const char *label);
void lb_count_request(uint32_t label, bool failed, uint64_t now);
void lb_tick_after_pause(uint64_t now);
