/* Requests in flight, the steps of work that they share, and their counts by label. */
#pragma once
#include "core/core.h"

/* requests.c. A `label` at the end replaces the one that the request began with. */
uint64_t lb_request_begin(const char *id, const char *label);
/* For a client's request. Its label is `route` if that is one already, and otherwise `method`. */
uint64_t lb_request_begin_route(const char *id, const char *route, const char *method,
                                bool *is_known);
void lb_request_end(uint64_t handle, const char *label, enum lb_outcome outcome);
void lb_drop_provisional_request(void);
void lb_request_rename(uint64_t handle, const char *id);
/* Before the lock, by whoever may begin a request that has an ID, or a step of `members`. */
void lb_prepare_requests(bool has_id, size_t members);
/* These need the lock. */
uint64_t lb_open_request(const char *id, const char *label, bool is_from_a_client);
void lb_close_request(uint64_t handle, const char *label, enum lb_outcome outcome);
void lb_discard_request(uint64_t handle);              /* it ends, and is not counted */
struct lb_request *lb_request_record(uint64_t handle); /* only of one in flight */
uint32_t lb_requests_in_flight(void);
uint64_t lb_requests_begun(void);
uint64_t lb_request_guess(uint64_t random, uint8_t *flags);

/* labels.c. It needs the lock. */
bool lb_is_label(const char *name);

/* slots.c. These need the lock, and take a step's handle too. */
uint64_t lb_request_hold(uint64_t handle, uint8_t *flags);
void lb_request_release(uint64_t handle, bool logged);

/* steps.c */
#define LB_MOST_MEMBERS 2048
uint64_t lb_step_begin(size_t members);
void lb_step_add(uint64_t step, uint64_t request);
void lb_step_end(uint64_t step);
/* These need the lock. */
uint64_t lb_open_step(void);
void lb_add_member(uint64_t step, uint64_t request);
void lb_close_step(uint64_t step, bool is_guessed);
uint64_t lb_only_member(uint64_t step); /* 0 if it has several */

/* remote_requests.c. The handle for an ID, whichever process began the request. */
uint64_t lb_request_named(const char *id);
void lb_end_absent_remote_requests(void);

/* shared_requests.c. An alias is a server's inner name for a request, which other processes go by.
 */
void lb_post_alias(uint64_t handle, const char *alias);
bool lb_find_alias(const char *alias, char id[LB_ID_BYTES]);
