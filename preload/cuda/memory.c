/* Rows for pinned and device memory, and for streams, events and graphs. All of them are recorded,
 * with no sampling. */
#include "cuda.h"
#include "rows/rows.h"
#include "stack/stack.h"

/* In foreign_mmap: the runtime's call of the driver, and the driver's mmap, are not counted again.
 */
#define INSIDE_CUDA (2 + LB_KINDS)
/* Some servers make an event for each kernel. */
#define ONE_EVENT_IN 8

static LB_PER_FILE struct {
    struct lb_map rows, contexts, registered; /* all by address. The last has sizes. */
    uint64_t events;
} table;

static void forget(uint64_t key) {
    lb_map_take(&table.contexts, key);
    lb_header->registered -= lb_map_take(&table.registered, key);
}

static void end_row(uint64_t key) {
    LB_NEEDS_LOCK();
    struct lb_row *row = (void *)lb_map_take(&table.rows, key);
    forget(key);
    if (row)
        lb_end_row(row);
}

static void forget_context(uint64_t context) {
    LB_ENTER_OR_RETURN();
    lb_lock();
    /* Taking an entry may move a later one into its place. */
    for (size_t at = 0; at < table.contexts.capacity; at++)
        while (table.contexts.entries[at].value == context)
            end_row(table.contexts.entries[at].key);
    lb_unlock();
}

struct properties {
    int type, handle_types, location_type, location;
};

/* The driver refuses a bad pointer, so we must not be the ones to crash on it. */
static const struct properties *on_device(const uint64_t *arguments) {
    enum { LOCATION_DEVICE = 1 };
    const struct properties *given = (void *)arguments[2];
    return lb_readable(arguments[2]) && given->location_type == LOCATION_DEVICE ? given : NULL;
}

static struct lb_row *begin_object(enum lb_cuda_action action) {
    if (action != LB_CUDA_EVENT || lb_config.exact)
        return lb_begin_row(LB_CUDA_OBJECT, 1, 1);
    uint64_t number = __atomic_add_fetch(&table.events, 1, __ATOMIC_RELAXED);
    return lb_mix(number, 0) % ONE_EVENT_IN ? NULL : lb_begin_row(LB_CUDA_OBJECT, 1, ONE_EVENT_IN);
}

static struct lb_row *begin_row(enum lb_cuda_action action, const uint64_t *arguments) {
    LB_ENTER_OR_RETURN(NULL);
    if (action >= LB_CUDA_STREAM)
        return begin_object(action);
    uint64_t size = action == LB_CUDA_PITCHED ? arguments[2] * arguments[3] : arguments[1];
    bool pinned = action <= LB_CUDA_REGISTER || (action == LB_CUDA_CREATE && !on_device(arguments));
    return size ? lb_begin_row(pinned ? LB_PINNED : LB_DEVICE, size, 1) : NULL;
}

static void settle_row(struct lb_row *row, enum lb_cuda_action action, const uint64_t *arguments,
                       int error) {
    bool has_context = !error && action != LB_CUDA_ASYNC && action != LB_CUDA_CREATE;
    uint64_t context = has_context ? lb_cuda_context() : 0, key = 0;
    int device = !error || error == LB_CUDA_OUT_OF_MEMORY ? lb_cuda_device() : 0;
    __attribute__((cleanup(lb_leave))) struct lb_visit visit = lb_enter_open_file();
    lb_count_users(-1);
    if (!visit.inside)
        return;
    if (!error)
        key = action == LB_CUDA_REGISTER ? arguments[0] : *(uint64_t *)arguments[0];
    if (action == LB_CUDA_CREATE) {
        device = on_device(arguments) ? on_device(arguments)->location : device;
        key |= error ? 0 : LB_CUDA_HANDLE;
    }
    if (row->kind == LB_DEVICE && !error)
        lb_note_gpu(device);
    if (row->kind == LB_DEVICE && error == LB_CUDA_OUT_OF_MEMORY)
        lb_note_gpu_room(device);
    bool is_of_a_cache =
        row->kind == LB_DEVICE && action != LB_CUDA_ASYNC && lb_is_called_by("libc10_cuda.so", 8);
    lb_lock();
    if (key)
        end_row(key);
    if (key && action == LB_CUDA_REGISTER && lb_map_put(&table.registered, key, row->size))
        lb_header->registered += row->size;
    if (key && action == LB_CUDA_CREATE)
        lb_hold_handle(key);
    if (!error && action == LB_CUDA_PITCHED)
        lb_resize_row(row, *(uint64_t *)arguments[1] * arguments[3]);
    row->address = error ? (uint32_t)error : key & ~LB_CUDA_HANDLE;
    row->device = device;
    row->resident = action >= LB_CUDA_STREAM ? action - LB_CUDA_STREAM : 0;
    if (is_of_a_cache && !error)
        row->resident = LB_OF_A_CACHE;
    lb_confirm_row(row, error);
    /* The cache frees what it can and tries again, and tells of its own failures. */
    if (row->kind == LB_DEVICE && error == LB_CUDA_OUT_OF_MEMORY && !is_of_a_cache)
        lb_mark_shortage(device);
    if (!key || !lb_map_put(&table.rows, key, (uintptr_t)row))
        lb_end_row(row);
    else if (context)
        lb_map_put(&table.contexts, key, context);
    lb_unlock();
}

/* Out of the index first: once the real free returns, another thread may be handed this address. */
static struct lb_row *begin_free(uint64_t key) {
    LB_ENTER_OR_RETURN(NULL);
    lb_lock();
    struct lb_row *row = key ? (void *)lb_map_take(&table.rows, key) : NULL;
    lb_unlock();
    lb_count_users(!!row);
    return row;
}

static void settle_free(struct lb_row *row, uint64_t key, int error) {
    __attribute__((cleanup(lb_leave))) struct lb_visit visit = lb_enter_open_file();
    lb_count_users(-1);
    if (!visit.inside)
        return;
    lb_lock();
    bool is_reused = lb_map_get(&table.rows, key);
    if (is_reused || !error || !lb_map_put(&table.rows, key, (uintptr_t)row)) {
        if (!is_reused)
            forget(key);
        lb_end_row(row);
    }
    lb_unlock();
}

/* Should another thread be handed the same handle before this, the count still comes out right. */
static void count_use(enum lb_cuda_action action, const uint64_t *arguments) {
    LB_ENTER_OR_RETURN();
    lb_lock();
    if (action == LB_CUDA_RELEASE)
        lb_let_go_of_handle(arguments[0], end_row);
    else if (action == LB_CUDA_RETAIN)
        lb_hold_handle(*(uint64_t *)arguments[0]);
    else if (action == LB_CUDA_MAP)
        lb_map_handle(arguments[0], arguments[1], arguments[3]);
    else
        lb_unmap_handles(arguments[0], arguments[1], end_row);
    lb_unlock();
}

struct lb_cuda_visit lb_cuda_before(enum lb_cuda_action action, const uint64_t *arguments) {
    struct lb_cuda_visit visit = {.outermost =
                                      !lb_thread.foreign_mmap && LB_LOAD(lb_config.recording)};
    if (action == LB_CUDA_FREE)
        visit.row = begin_free(arguments[0]);
    if (!visit.outermost)
        return visit;
    lb_thread.foreign_mmap = INSIDE_CUDA;
    if (action < LB_CUDA_FREE)
        visit.row = begin_row(action, arguments);
    else if (action == LB_CUDA_DESTROY)
        visit.context = arguments[0];
    else if (action == LB_CUDA_RESET_CURRENT)
        visit.context = lb_cuda_primary_context(lb_cuda_device());
    else if (action > LB_CUDA_DESTROY)
        visit.context = lb_cuda_primary_context(arguments[0]);
    return visit;
}

void lb_cuda_after(struct lb_cuda_visit visit, enum lb_cuda_action action,
                   const uint64_t *arguments, int error) {
    if (visit.row && action == LB_CUDA_FREE)
        settle_free(visit.row, arguments[0], error);
    else if (visit.row)
        settle_row(visit.row, action, arguments, error);
    if (visit.outermost && !error && action >= LB_CUDA_RELEASE && action <= LB_CUDA_UNMAP)
        count_use(action, arguments);
    if (visit.context && !error && (action != LB_CUDA_LET_GO || !lb_cuda_is_active(arguments[0])))
        forget_context(visit.context);
    if (visit.outermost)
        lb_thread.foreign_mmap = 0;
}
