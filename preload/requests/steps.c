/* A step is work that several requests share. Its rows name the step, and its records list its
 * members. The report works out which request is to blame by comparing the steps' members. */
#include "interpreter/interpreter.h"
#include "tables.h"

static struct lb_slot *open_step(uint64_t handle) {
    struct lb_slot *slot = lb_slot_of(handle);
    bool is_step = slot && slot->record->flags & LB_IS_STEP;
    return is_step && slot->record->outcome == LB_IN_FLIGHT ? slot : NULL;
}

uint64_t lb_open_step(void) {
    struct lb_slot *slot =
        lb_take_slot((struct lb_request){.began = lb_now(), .flags = LB_IS_STEP});
    lb_header->steps += !!slot;
    return slot ? slot->record->handle : 0;
}

static struct lb_slot *record_with_room(struct lb_slot *step) {
    struct lb_slot *newest = lb_slot_of(step->more) ?: step;
    if (newest->place < LB_MEMBERS_A_RECORD)
        return newest;
    newest = lb_take_slot((struct lb_request){.step = step->record->handle, .flags = LB_IS_STEP});
    if (newest) {
        newest->more = step->more;
        step->more = newest->record->handle;
    }
    return newest;
}

void lb_add_member(uint64_t step_handle, uint64_t request_handle) {
    struct lb_slot *step = open_step(step_handle), *member = lb_slot_of(request_handle);
    if (!step || !member || member->record->flags & LB_IS_STEP ||
        member->record->step == step_handle)
        return;
    struct lb_slot *list = step->members < LB_MOST_MEMBERS ? record_with_room(step) : NULL;
    if (!list) {
        step->record->flags |= LB_IS_GUESSED;
        return;
    }
    struct lb_request *request = member->record;
    list->record->newcomers |= !request->steps << list->place;
    list->record->members[list->place++] = request_handle;
    step->members++;
    request->step = step_handle;
    request->steps += request->steps < UINT16_MAX;
    member->rows += !!step->rows;
    member->logged_rows |= step->logged_rows;
}

uint64_t lb_only_member(uint64_t handle) {
    struct lb_slot *step = open_step(handle);
    return step && step->members == 1 ? step->record->members[0] : 0;
}

void lb_close_step(uint64_t handle, bool is_guessed) {
    struct lb_slot *step = open_step(handle);
    if (!step)
        return;
    step->record->ended = lb_now();
    step->record->flags |= is_guessed ? LB_IS_GUESSED : 0;
    LB_PUBLISH(step->record->outcome, LB_OK);
    struct lb_slot *first = lb_slot_of(step->record->members[0]);
    if (first)
        lb_count_own_peaks(step, first->record->label, step->members);
    lb_linger(step);
    lb_python_grade_now();
}

uint64_t lb_step_begin(size_t members) {
    LB_ENTER_OR_RETURN(0);
    lb_prepare_requests(false, LB_MIN(members, LB_MOST_MEMBERS));
    lb_lock();
    uint64_t handle = lb_open_step();
    lb_unlock();
    return handle;
}

void lb_step_add(uint64_t step, uint64_t request) {
    LB_ENTER_OR_RETURN();
    lb_lock();
    lb_add_member(step, request);
    lb_unlock();
}

void lb_step_end(uint64_t step) {
    LB_ENTER_OR_RETURN();
    lb_lock();
    lb_close_step(step, false);
    lb_unlock();
}
