/* What the files of this layer share. All but the shared table's opening need the lock. */
#pragma once
#include "requests.h"

/* slots.c */
#define LB_SLOT_BITS 16
struct lb_slot {
    struct lb_request *record;
    uint64_t key;  /* of a request's ID, or 0 */
    uint64_t more; /* a step's next record. Its first leads to its newest. */
    uint32_t rows, next_free;
    uint32_t place;   /* among those in flight; for a step, the members in this record */
    uint32_t members; /* of a whole step */
    bool logged_rows;
    bool is_from_a_client; /* over HTTP or gRPC, and not from another of the server's processes */
    bool is_posted; /* on the table of shared requests, by us or, if it is a remote request, by its
                       own process */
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

/* labels.c. A key names a label in every process. */
uint32_t lb_label_number(const char *label);
uint32_t lb_label_count(void);
const char *lb_label_name(uint32_t number);
void lb_rename_label(uint32_t number, const char *name); /* labels of one name are read as one */
bool lb_serves_label(uint64_t key); /* this process has given it to a request of its own */
uint32_t lb_label_with_key(uint64_t key);
uint64_t lb_key_of_label(uint32_t number);
void lb_count_request(uint32_t label, enum lb_outcome outcome, uint64_t now);
void lb_tick_after_pause(uint64_t now);

/* shared_requests.c */
struct lb_posting {
    uint64_t label; /* its key */
    uint32_t pid;
    enum lb_outcome outcome;
};
void lb_open_shared_requests(void);
void lb_post(uint64_t key, struct lb_posting posting);
bool lb_read_posting(uint64_t key, struct lb_posting *posting);
