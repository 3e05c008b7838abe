/* Rows for pinned and device memory. None is sampled away. */
#include <dlfcn.h>

#include "cuda.h"
#include "lookup/lookup.h"
#include "rows/rows.h"

/* In foreign_mmap: the runtime's call of the driver, and the driver's mmap, are not counted again.
 */
#define INSIDE_CUDA (2 + LB_KINDS)
#define HANDLE (1ull << 63) /* keeps cuMemCreate's handles apart from addresses */

static LB_PER_FILE struct {
    struct lb_map rows, contexts; /* both by address */
} table;

/* Asks the driver, if it has been loaded. Nonzero is an error. */
#define DRIVER(name, ...)                                                                          \
    ({                                                                                             \
        static int (*found_)(uint64_t, void *, void *);                                            \
        if (!LB_LOAD(found_))                                                                      \
            LB_STORE(found_, in_driver(name));                                                     \
        LB_LOAD(found_) ? LB_LOAD(found_)(__VA_ARGS__) : -1;                                       \
    })

static void *in_driver(const char *name) {
    void *driver = LB_NEXT(dlopen)("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    if (!driver)
        lb_clear_loader_error();
    return driver ? lb_real_dlsym(driver, name) : NULL;
}

static uint64_t current_context(void) {
    uint64_t context = 0;
    return DRIVER("cuCtxGetCurrent", (uintptr_t)&context, NULL, NULL) ? 0 : context;
}

static int current_device(void) {
    int device = 0;
    return DRIVER("cuCtxGetDevice", (uintptr_t)&device, NULL, NULL) ? 0 : device;
}

static bool is_active(int device) {
    int flags, active = 0;
    return !DRIVER("cuDevicePrimaryCtxGetState", device, &flags, &active) && active;
}

/* Retaining one that is not active would create it. */
static uint64_t primary_context(int device) {
    uint64_t context = 0;
    if (!is_active(device) ||
        DRIVER("cuDevicePrimaryCtxRetain", (uintptr_t)&context, (void *)(intptr_t)device, NULL))
        return 0;
    DRIVER("cuDevicePrimaryCtxRelease_v2", device, NULL, NULL);
    return context;
}

static void end_row(uint64_t key) {
    LB_NEEDS_LOCK();
    struct lb_row *row = (void *)lb_map_take(&table.rows, key);
    lb_map_take(&table.contexts, key);
    if (row)
        lb_end_row(row);
}

static void forget(uint64_t key) {
    LB_ENTER_OR_RETURN();
    lb_lock();
    end_row(key);
    lb_unlock();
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

static struct lb_row *begin_row(enum lb_cuda_action action, const uint64_t *arguments) {
    LB_ENTER_OR_RETURN(NULL);
    uint64_t size = action == LB_CUDA_PITCHED ? arguments[2] * arguments[3] : arguments[1];
    bool pinned = action <= LB_CUDA_REGISTER || (action == LB_CUDA_CREATE && !on_device(arguments));
    return size ? lb_begin_row(pinned ? LB_PINNED : LB_DEVICE, size, 1) : NULL;
}

static void settle_row(struct lb_row *row, enum lb_cuda_action action, const uint64_t *arguments,
                       int error) {
    uint64_t context =
        error || action == LB_CUDA_ASYNC || action == LB_CUDA_CREATE ? 0 : current_context();
    int device = error ? 0 : current_device();
    __attribute__((cleanup(lb_leave))) struct lb_visit visit = lb_enter_open_file();
    lb_count_users(-1);
    if (!visit.inside)
        return;
    uint64_t key = error                        ? 0
                   : action == LB_CUDA_REGISTER ? arguments[0]
                                                : *(uint64_t *)arguments[0];
    if (!error && action == LB_CUDA_CREATE) {
        device = on_device(arguments) ? on_device(arguments)->location : device;
        key |= HANDLE;
    }
    lb_lock();
    if (key)
        end_row(key);
    if (!error && action == LB_CUDA_PITCHED)
        lb_resize_row(row, *(uint64_t *)arguments[1] * arguments[3]);
    row->address = key & ~HANDLE;
    row->device = device;
    row->resident = LB_MIN(error, 255);
    row->flags = (row->flags & ~LB_ROW_PENDING) | (error ? LB_ROW_FAILED : 0);
    if (!key || !lb_map_put(&table.rows, key, (uintptr_t)row))
        lb_end_row(row);
    else if (context)
        lb_map_put(&table.contexts, key, context);
    lb_unlock();
}

struct lb_cuda_visit lb_cuda_before(enum lb_cuda_action action, const uint64_t *arguments) {
    struct lb_cuda_visit visit = {.outermost =
                                      !lb_thread.foreign_mmap && LB_LOAD(lb_config.recording)};
    /* Rows go first, as with free. */
    if ((action == LB_CUDA_FREE || action == LB_CUDA_RELEASE) && arguments[0])
        forget(arguments[0] | (action == LB_CUDA_RELEASE ? HANDLE : 0));
    if (!visit.outermost)
        return visit;
    lb_thread.foreign_mmap = INSIDE_CUDA;
    if (action <= LB_CUDA_CREATE)
        visit.row = begin_row(action, arguments);
    else if (action == LB_CUDA_DESTROY)
        visit.context = arguments[0];
    else if (action > LB_CUDA_DESTROY)
        visit.context =
            primary_context(action == LB_CUDA_RESET_CURRENT ? current_device() : (int)arguments[0]);
    return visit;
}

void lb_cuda_after(struct lb_cuda_visit visit, enum lb_cuda_action action,
                   const uint64_t *arguments, int error) {
    if (visit.row)
        settle_row(visit.row, action, arguments, error);
    if (visit.context && !error && (action != LB_CUDA_LET_GO || !is_active(arguments[0])))
        forget_context(visit.context);
    if (visit.outermost)
        lb_thread.foreign_mmap = 0;
}
