/* A request's start and end. */
#include "interpreter/interpreter.h"
#include "tables.h"

static LB_PER_FILE struct {
    uint64_t begun;
    uint32_t count;
    uint64_t handles[1 << LB_SLOT_BITS];
} flying;

static struct lb_slot *slot_in_flight(uint64_t handle) {
    struct lb_slot *slot = lb_slot_of(handle);
    bool is_request = slot && !(slot->record->flags & LB_IS_STEP);
    return is_request && slot->record->outcome == LB_IN_FLIGHT ? slot : NULL;
}

struct lb_request *lb_request_record(uint64_t handle) {
    struct lb_slot *slot = slot_in_flight(handle);
    return slot ? slot->record : NULL;
}

uint32_t lb_requests_in_flight(void) {
    LB_NEEDS_LOCK();
    return flying.count;
}

uint64_t lb_requests_begun(void) {
    LB_NEEDS_LOCK();
    return flying.begun;
}

void lb_prepare_requests(bool has_id, size_t members) {
    lb_make_room_for_slots(members / LB_MEMBERS_A_RECORD);
    if (has_id)
        lb_open_shared_tables();
}

struct lb_slot *lb_admit(const char *id, uint32_t label, uint8_t flags) {
    uint64_t now = lb_now();
    struct lb_slot *slot =
        lb_take_slot((struct lb_request){.began = now, .label = label, .flags = flags});
    if (!slot)
        return NULL;
    lb_name_slot(slot, id);
    flying.begun++;
    flying.handles[slot->place = flying.count++] = slot->record->handle;
    lb_header->most_in_flight = LB_MAX(lb_header->most_in_flight, flying.count);
    lb_header->first_request = lb_header->first_request ?: now;
    lb_tick_after_pause(now);
    return slot;
}

static void post(const struct lb_slot *slot) {
    lb_post(slot->key, (struct lb_posting){lb_key_of_label(slot->record->label), lb_header->pid,
                                           slot->record->outcome});
}

/* Puts a new request in the table of shared requests, unless it continues one that is already
 * there.
 *
 * Unrelated calls often share an ID, such as a trace ID. So a request continues another only if no
 * client sent it, and the other is in flight in another process, with a label that this process
 * does not serve. */
static void announce(struct lb_slot *slot) {
    struct lb_posting other;
    if (!slot->key)
        return;
    slot->is_posted = slot->is_from_a_client || !lb_read_posting(slot->key, &other) ||
                      other.outcome != LB_IN_FLIGHT || other.pid == lb_header->pid ||
                      lb_serves_label(other.label);
    if (slot->is_posted)
        post(slot);
    else
        lb_header->continued++;
}

uint64_t lb_open_request(const char *id, const char *label, bool is_from_a_client,
                         uint64_t body_bytes) {
    struct lb_slot *slot = lb_admit(id, lb_label_number(label), 0);
    if (!slot)
        return 0;
    slot->is_from_a_client = is_from_a_client;
    slot->body_bytes = body_bytes;
    announce(slot);
    return slot->record->handle;
}

void lb_note_body(uint64_t handle, uint64_t body_bytes) {
    struct lb_slot *slot = slot_in_flight(handle);
    if (slot)
        slot->body_bytes = body_bytes;
}

void lb_drop_provisional_request(void) {
    if (lb_thread.is_provisional)
        lb_thread.request = 0;
    lb_thread.is_provisional = false;
}

static uint64_t begin(const char *id, const char *route, const char *label, uint64_t body_bytes,
                      bool *is_known) {
    lb_drop_provisional_request();
    LB_ENTER_OR_RETURN(0);
    lb_prepare_requests(id && *id, 0);
    lb_lock();
    *is_known = route && *route && lb_is_label(route);
    uint64_t handle = lb_open_request(id, *is_known ? route : label, route, body_bytes);
    lb_unlock();
    return handle;
}

uint64_t lb_request_begin_route(const char *id, const char *route, const char *method,
                                uint64_t body_bytes, bool *is_known) {
    return begin(id, route, method, body_bytes, is_known);
}

uint64_t lb_request_begin(const char *id, const char *label) {
    return begin(id, NULL, label, 0, &(bool){0});
}

void lb_dismiss(struct lb_slot *slot, enum lb_outcome outcome, uint64_t ended) {
    uint64_t moved = flying.handles[slot->place] = flying.handles[--flying.count];
    lb_slot_of(moved)->place = slot->place;
    slot->record->ended = ended;
    LB_PUBLISH(slot->record->outcome, outcome);
    if (slot->is_posted && !(slot->record->flags & LB_IS_REMOTE))
        post(slot);
    lb_linger(slot);
}

void lb_close_request(uint64_t handle, const char *label, enum lb_outcome outcome) {
    struct lb_slot *slot = slot_in_flight(handle);
    if (!slot)
        return;
    uint64_t now = lb_now();
    if (label)
        slot->record->label = lb_label_number(label);
    /* Only the process that has the client's connection knows whether the client has left. */
    struct lb_posting first;
    if (slot->key && !slot->is_posted && outcome == LB_OK && lb_read_posting(slot->key, &first) &&
        first.outcome == LB_ABORTED)
        outcome = LB_ABORTED;
    lb_dismiss(slot, outcome, now);
    lb_count_request(slot->record->label, outcome, now);
    lb_count_own_peaks(slot, slot->record->label, slot->body_bytes);
    lb_python_grade_now();
}

void lb_discard_request(uint64_t handle) {
    struct lb_slot *slot = slot_in_flight(handle);
    if (!slot)
        return;
    slot->record->flags |= LB_IS_DISCARDED;
    lb_dismiss(slot, LB_OK, lb_now());
}

void lb_request_end(uint64_t handle, const char *label, enum lb_outcome outcome) {
    LB_ENTER_OR_RETURN();
    lb_lock();
    lb_close_request(handle, label, outcome);
    lb_unlock();
}

void lb_request_rename(uint64_t handle, const char *id) {
    LB_ENTER_OR_RETURN();
    lb_prepare_requests(id && *id, 0);
    lb_lock();
    struct lb_slot *slot = slot_in_flight(handle);
    if (slot) {
        if (slot->is_posted)
            lb_post(slot->key, (struct lb_posting){.outcome = LB_OK});
        slot->is_posted = false;
        lb_name_slot(slot, id);
        announce(slot);
    }
    lb_unlock();
}

static bool lacks_id(uint64_t handle) {
    LB_ENTER_OR_RETURN(false);
    lb_lock();
    const struct lb_request *request = lb_request_record(handle);
    bool lacks = request && !*request->id;
    lb_unlock();
    return lacks;
}

void lb_request_offer_id(uint64_t handle, const char *id) {
    if (id && *id && lacks_id(handle))
        lb_request_rename(handle, id);
}

void lb_request_relabel(uint64_t handle, const char *label) {
    LB_ENTER_OR_RETURN();
    lb_lock();
    struct lb_request *request = lb_request_record(handle);
    if (request && label)
        request->label = lb_label_number(label);
    lb_unlock();
}

bool lb_is_open(uint64_t handle) {
    LB_ENTER_OR_RETURN(false);
    lb_lock();
    const struct lb_slot *slot = lb_slot_of(handle);
    bool is_open = slot && slot->record->outcome == LB_IN_FLIGHT;
    lb_unlock();
    return is_open;
}

/* Picks a request in flight at random, for a native pool thread that is working for one of them but
 * does not know which. */
uint64_t lb_request_guess(uint64_t random, uint8_t *flags) {
    LB_NEEDS_LOCK();
    if (!flying.count)
        return 0;
    *flags |= LB_ROW_GUESSED | (flying.count == 1 ? LB_ROW_ALONE : 0);
    return flying.handles[lb_mix(random, 0) % flying.count];
}
