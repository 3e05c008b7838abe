/* Declarations that this layer's files share. All need the lock. */
#pragma once
#include "requests.h"

/* slots.c */
#define LB_SLOT_BITS 16
struct lb_slot {
    struct lb_request *record;
    uint64_t key;  /* the hash of a request's ID, or 0 */
    uint64_t more; /* a step's next record; the first record links to the newest */
    uint32_t rows, next_free;
    uint32_t place;   /* a request's index among those in flight, or a step record's member count */
    uint32_t members; /* the members of a whole step, in all its records */
    bool logged_rows;
    bool is_from_a_client; /* it came over HTTP or gRPC, not from another server process */
    /* It is in the table of shared requests, put there by us or, for a remote request, by the
     * process that began it. */
    bool is_posted;
    uint64_t body_bytes;
    struct lb_use {
        int64_t level, highest;
        int64_t earlier_highest; /* before the rise that led to `highest` */
        uint64_t highest_at;
        float variance, variance_at_highest;
        uint8_t pool;
        bool has_fallen;
    } uses[2]; /* on the host, and on GPUs */
};
struct lb_slot *lb_slot_of(uint64_t handle);
struct lb_slot *lb_take_slot(struct lb_request model);
void lb_make_room_for_slots(size_t count);
void lb_linger(struct lb_slot *slot);
void lb_name_slot(struct lb_slot *slot, const char *id);
struct lb_slot *lb_slot_named(uint64_t key);

/* requests.c */
struct lb_slot *lb_admit(const char *id, uint32_t label, uint8_t flags);
void lb_dismiss(struct lb_slot *slot, enum lb_outcome outcome, uint64_t ended);

/* own_peaks.c */
void lb_count_own_peaks(const struct lb_slot *slot, uint32_t label, uint64_t size);

/* labels.c. A label's number is local to this process. Its key is the same in every process. */
uint32_t lb_label_number(const char *label);
uint32_t lb_label_count(void);
const char *lb_label_name(uint32_t number);
/* Labels that end up with the same name are merged by the reader. */
void lb_rename_label(uint32_t number, const char *name);
/* Whether this process has given the label to a request of its own. */
bool lb_serves_label(uint64_t key);
uint32_t lb_label_with_key(uint64_t key);
uint64_t lb_key_of_label(uint32_t number);
void lb_count_request(uint32_t label, enum lb_outcome outcome, uint64_t now);
void lb_tick_after_pause(uint64_t now);

/* shared_requests.c */
struct lb_posting {
    uint64_t label; /* the label's key */
    uint32_t pid;
    enum lb_outcome outcome;
};
void lb_post(uint64_t key, struct lb_posting posting);
bool lb_read_posting(uint64_t key, struct lb_posting *posting);
