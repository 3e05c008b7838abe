/* Remote requests: those that a step names by ID, and that this process never saw begin.
 *
 * A remote request takes its label, its end and its outcome from the table of shared requests. If
 * no process has put it there, it is taken to have ended once LONGEST_ABSENCE steps in a row have
 * not included it. */
#include "tables.h"

#define MOST_REMOTE_REQUESTS 8192
#define LONGEST_ABSENCE 32 /* steps */
#define UNKNOWN_LABEL "batch"

struct remote {
    uint64_t handle, last_step;
    uint32_t absences;
};

static LB_PER_FILE struct {
    uint32_t count;
    struct remote remotes[MOST_REMOTE_REQUESTS];
} table;

static struct lb_slot *welcome(const char *id, const struct lb_posting *posting) {
    if (table.count == MOST_REMOTE_REQUESTS) {
        lb_header->dropped++;
        return NULL;
    }
    uint32_t label = posting ? lb_label_with_key(posting->label) : lb_label_number(UNKNOWN_LABEL);
    struct lb_slot *slot = lb_admit(id, label, LB_IS_REMOTE);
    if (slot) {
        slot->is_posted = posting;
        lb_header->continued += slot->is_posted;
        table.remotes[table.count++] = (struct remote){.handle = slot->record->handle};
    }
    return slot;
}

static struct lb_slot *find_or_welcome(const char *id) {
    uint64_t key = lb_hash_text(id);
    struct lb_slot *slot = lb_slot_named(key);
    if (slot && slot->record->outcome == LB_IN_FLIGHT)
        return slot;
    struct lb_posting posting;
    bool is_posted = lb_read_posting(key, &posting);
    /* Cleanup after a request has ended still counts as its work, unless a new request has its
     * ID. */
    if (slot && !(is_posted && posting.outcome == LB_IN_FLIGHT))
        return slot;
    return welcome(id, is_posted ? &posting : NULL);
}

uint64_t lb_request_named(const char *id) {
    if (!id || !*id)
        return 0;
    LB_ENTER_OR_RETURN(0);
    lb_prepare_requests(true, 0);
    lb_lock();
    struct lb_slot *slot = find_or_welcome(id);
    uint64_t handle = slot ? slot->record->handle : 0;
    /* While a remote request is in flight, `ended` holds the time when it was last seen. */
    if (slot && slot->record->flags & LB_IS_REMOTE && slot->record->outcome == LB_IN_FLIGHT)
        slot->record->ended = lb_now();
    lb_unlock();
    return handle;
}

static enum lb_outcome outcome_of(struct lb_slot *slot, struct remote *remote) {
    struct lb_request *request = slot->record;
    struct lb_posting posting;
    if (slot->is_posted && lb_read_posting(slot->key, &posting)) {
        if (posting.outcome != LB_IN_FLIGHT && posting.label)
            request->label = lb_label_with_key(posting.label);
        return posting.outcome;
    }
    struct lb_slot *step = lb_slot_of(request->step);
    bool is_present = step && step->record->outcome == LB_IN_FLIGHT;
    remote->absences = is_present || request->step != remote->last_step ? 0 : remote->absences + 1;
    remote->last_step = request->step;
    return remote->absences >= LONGEST_ABSENCE ? LB_OK : LB_IN_FLIGHT;
}

/* Call this after each step whose members were given by ID. */
void lb_end_absent_remote_requests(void) {
    LB_ENTER_OR_RETURN();
    uint64_t now = lb_now();
    lb_lock();
    uint32_t staying = 0;
    for (uint32_t i = 0; i < table.count; i++) {
        struct lb_slot *slot = lb_slot_of(table.remotes[i].handle);
        if (!slot || slot->record->outcome != LB_IN_FLIGHT)
            continue;
        enum lb_outcome outcome = outcome_of(slot, &table.remotes[i]);
        if (outcome == LB_IN_FLIGHT) {
            table.remotes[staying++] = table.remotes[i];
            continue;
        }
        lb_dismiss(slot, outcome, slot->record->ended);
        lb_count_request(slot->record->label, outcome, now);
    }
    table.count = staying;
    lb_unlock();
}
