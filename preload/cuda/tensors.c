/* Rows for the tensors inside PyTorch's GPU cache.
 *
 * The cache tells PyTorch's profiler of every block that it hands out or takes back, by calls from
 * libc10_cuda into libc10. These calls are made with the cache's lock held, so an address is never
 * in use twice. A tensor of s bytes is sampled with chance 1 - exp(-s / R), as a block of the heap
 * is. Unlike in the heap, there is no size above which all are recorded, because most tensors would
 * be over it. */
#include <math.h>

#include "cuda.h"
#include "rows/rows.h"

#define TOTALS_EVERY (250 * LB_MS)

/* c10::Device is passed as one word: its type, then its index. */
static bool is_a_gpu(uint64_t device) {
    return (uint8_t)device == 1;
}

static LB_PER_FILE struct {
    uint64_t tensors, totals_due[256], reserved[256];
} cache;

static void note_totals(uint8_t device, uint64_t used, uint64_t reserved) {
    uint64_t interval = lb_config.exact ? 0 : lb_current_interval(LB_POOLED);
    lb_note_gpu(device);
    lb_lock();
    lb_append_event(LB_EVENT_CACHE, interval << 8 | device, used, reserved, 0, 0);
    lb_unlock();
}

/* Returns 1 / p if this tensor is sampled, else 0. */
static float decide(uint64_t size) {
    uint64_t number = __atomic_add_fetch(&cache.tensors, 1, __ATOMIC_RELAXED);
    double uniform = (lb_mix(lb_config.seed ?: lb_header->started, number) >> 11) * 0x1p-53;
    double chance = lb_config.exact ? 1 : -expm1(-(double)size / lb_next_interval(LB_POOLED));
    return uniform < chance ? 1 / chance : 0;
}

static struct lb_row *sample(uint8_t device, int64_t change, uint64_t used, uint64_t reserved) {
    LB_ENTER_OR_RETURN(NULL);
    LB_STORE(lb_sees_tensors, true);
    uint64_t now = lb_now();
    /* The ledger takes what is reserved from the driver's rows, so that must never be stale. */
    if (now >= LB_LOAD(cache.totals_due[device]) || reserved != LB_LOAD(cache.reserved[device])) {
        LB_STORE(cache.reserved[device], reserved);
        LB_STORE(cache.totals_due[device], now + TOTALS_EVERY);
        note_totals(device, used, reserved);
    }
    float scale = change > 0 ? decide(change) : 0;
    struct lb_row *row = scale > 0 ? lb_begin_row(LB_POOLED, change, scale) : NULL;
    if (row)
        row->device = device;
    return row;
}

/* (address, size or minus it, bytes in use, bytes reserved, device) */
static uint64_t on_tensor(struct lb_call *call) {
    const uint64_t *word = call->arguments;
    const void *address = (void *)word[0];
    if (is_a_gpu(word[4]) && address) {
        if (lb_maybe_recorded(address))
            lb_forget(address);
        struct lb_row *row = sample(word[4] >> 8, word[1], word[2], word[3]);
        if (row)
            lb_settle(row, address);
        lb_note_tensor_bytes((uint8_t)(word[4] >> 8), word[2]);
    }
    return lb_pass_on(call);
}

static void note_failure(uint8_t device, uint64_t size, uint64_t used, uint64_t reserved) {
    LB_ENTER_OR_RETURN();
    struct lb_row *row = lb_begin_row(LB_POOLED, size, 1);
    note_totals(device, used, reserved);
    lb_note_gpu_room(device);
    if (!row)
        return;
    lb_lock();
    row->device = device;
    row->address = LB_CUDA_OUT_OF_MEMORY;
    lb_confirm_row(row, true);
    lb_mark_shortage(device);
    lb_end_row(row);
    lb_unlock();
    lb_count_users(-1);
}

/* (size, bytes in use, bytes reserved, device), just before the error is raised */
static uint64_t on_out_of_memory(struct lb_call *call) {
    const uint64_t *word = call->arguments;
    if (is_a_gpu(word[3]))
        note_failure(word[3] >> 8, word[0], word[1], word[2]);
    return lb_pass_on(call);
}

LB_EXPORTED_HOOK(_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE, on_tensor, 0, 0)
LB_EXPORTED_HOOK(_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE, on_out_of_memory, 0, 0)
