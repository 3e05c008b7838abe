/* Requests in flight, the steps of work that they share, and their counts by label. */
#pragma once
#include "core/core.h"

/* requests.c. A `label` that is given at the end replaces the one that the request began with. */
uint64_t lb_request_begin(const char *id, const char *label);
/* Begins a client's request. Its label is `route` if that is already a known label, and otherwise
 * `method`. `body_bytes` is 0 if it is not known. */
uint64_t lb_request_begin_route(const char *id, const char *route, const char *method,
                                uint64_t body_bytes, bool *is_known);
void lb_request_end(uint64_t handle, const char *label, enum lb_outcome outcome);
void lb_drop_provisional_request(void);
void lb_request_rename(uint64_t handle, const char *id);
void lb_request_offer_id(uint64_t handle, const char *id); /* taken only if it has none */
void lb_request_relabel(uint64_t handle, const char *label);
bool lb_is_open(uint64_t handle); /* whether a request or a step is in flight */
/* Call this before taking the lock, if you may begin a request that has an ID, or a step with
 * `members` members. */
void lb_prepare_requests(bool has_id, size_t members);
/* These need the lock. */
uint64_t lb_open_request(const char *id, const char *label, bool is_from_a_client,
                         uint64_t body_bytes);
void lb_note_body(uint64_t handle, uint64_t body_bytes);
void lb_close_request(uint64_t handle, const char *label, enum lb_outcome outcome);
void lb_discard_request(uint64_t handle);              /* ends it without counting it */
struct lb_request *lb_request_record(uint64_t handle); /* NULL unless it is in flight */
uint32_t lb_requests_in_flight(void);
uint64_t lb_requests_begun(void);
uint64_t lb_request_guess(uint64_t random, uint8_t *flags);

/* labels.c. It needs the lock. */
bool lb_is_label(const char *name);

/* slots.c. These need the lock, and accept a step's handle as well as a request's. */
uint64_t lb_request_hold(uint64_t handle, uint8_t *flags);
void lb_request_release(uint64_t handle, bool logged);
/* Has the request's record kept, and returns the handle for an event. It is 0 once it has ended. */
uint64_t lb_request_for_event(uint64_t handle);
/* Whether the request or step had ended by this time. One whose record is gone is taken to have. */
bool lb_had_ended(uint64_t handle, uint64_t time);
uint32_t lb_in_flight_at(uint64_t recent_time);

/* own_peaks.c. These need the lock, and also accept a row of a step or of no request. */
void lb_change_own_level(const struct lb_row *row, int pool, int64_t bytes);
void lb_discount_untouched(const struct lb_row *row, int64_t bytes);

/* steps.c */
#define LB_MOST_MEMBERS 2048
uint64_t lb_step_begin(size_t members);
void lb_step_add(uint64_t step, uint64_t request);
void lb_step_end(uint64_t step);
/* These need the lock. */
uint64_t lb_open_step(void);
void lb_add_member(uint64_t step, uint64_t request);
void lb_close_step(uint64_t step, bool is_guessed);
uint64_t lb_only_member(uint64_t step); /* 0 unless it has exactly one member */

/* remote_requests.c. lb_request_named returns the handle for an ID, whichever process began the
 * request. */
uint64_t lb_request_named(const char *id);
void lb_end_absent_remote_requests(void);

/* shared_requests.c. An alias is a server's internal name for a request, by which its other
 * processes know that request. */
void lb_post_alias(uint64_t handle, const char *alias);
bool lb_find_alias(const char *alias, char id[LB_ID_BYTES]);
