/* Sees CUDA's memory calls through CUPTI. This is needed when the CUDA runtime cached its pointers
 * to the driver's functions before the attach.
 *
 * CUPTI allows only one subscriber, so this is done only when the user asks for it. */
#include <dlfcn.h>

#include "attach.h"
#include "cuda/cuda.h"
#include "lookup/lookup.h"

enum { DRIVER_DOMAIN = 1, ON_ENTRY = 0 };

struct callback_data {
    int site;
    const char *function;
    const uint64_t *arguments;
    const int *result;
    const char *symbol;
    void *context;
    uint32_t context_number;
    uint64_t *carried; /* ours, from the entry to the exit */
};

static const struct {
    uint32_t id;
    enum lb_cuda_action action;
} calls[] = {
#define X(name, action, id) {id, LB_CUDA_##action},
    LB_CUDA_DRIVER(X)
#undef X
};

static void *library, *subscriber;

/* What is carried is a row or a context, which are aligned, plus 1 if the call was the outermost.
 */
static void on_call(void *unused, int domain, uint32_t id, const struct callback_data *data) {
    (void)unused;
    for (size_t i = 0; i < LB_COUNT(calls) && domain == DRIVER_DOMAIN; i++) {
        enum lb_cuda_action action = calls[i].action;
        if (calls[i].id != id)
            continue;
        if (data->site == ON_ENTRY) {
            struct lb_cuda_visit visit = lb_cuda_before(action, data->arguments);
            *data->carried = (uintptr_t)visit.row | visit.context | visit.outermost;
        } else {
            uint64_t held = *data->carried & ~1ull;
            struct lb_cuda_visit visit = {*data->carried & 1,
                                          lb_cuda_carries_a_row(action) ? (void *)held : NULL,
                                          lb_cuda_carries_a_row(action) ? 0 : held};
            lb_cuda_after(visit, action, data->arguments, *data->result);
        }
    }
}

const char *lb_cupti_subscribe(void) {
    static const char *const names[] = {"libcupti.so.13", "libcupti.so.12", "libcupti.so"};
    Dl_info loaded;
    if (!library && dladdr(lb_find_anywhere("cuptiSubscribe"), &loaded))
        library = LB_NEXT(dlopen)(loaded.dli_fname, RTLD_LAZY);
    for (size_t i = 0; i < LB_COUNT(names) && !library; i++)
        library = LB_NEXT(dlopen)(names[i], RTLD_LAZY);
    int (*subscribe)(void **, void *, void *) =
        library ? lb_real_dlsym(library, "cuptiSubscribe") : NULL;
    int (*enable)(uint32_t, void *, int, uint32_t) =
        library ? lb_real_dlsym(library, "cuptiEnableCallback") : NULL;
    if (!subscribe || !enable)
        return "--cupti had no effect: the target has no libcupti on its library path.";
    if (subscribe(&subscriber, on_call, NULL)) {
        subscriber = NULL;
        return "--cupti had no effect: CUPTI refused, as it does while another profiler uses it.";
    }
    for (size_t i = 0; i < LB_COUNT(calls); i++)
        enable(1, subscriber, DRIVER_DOMAIN, calls[i].id);
    return NULL;
}

void lb_cupti_unsubscribe(void) {
    int (*unsubscribe)(void *) = subscriber ? lb_real_dlsym(library, "cuptiUnsubscribe") : NULL;
    if (unsubscribe)
        unsubscribe(subscriber);
    subscriber = NULL;
}
