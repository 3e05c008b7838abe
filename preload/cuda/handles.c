/* Counts the uses of cuMemCreate's memory: each handle on it, and each mapping of it. */
#include "cuda.h"

static LB_PER_FILE struct {
    struct lb_map uses;           /* by handle */
    struct lb_map handles, sizes; /* by the address of a mapping */
} table;

void lb_hold_handle(uint64_t handle) {
    LB_NEEDS_LOCK();
    uint64_t key = handle | LB_CUDA_HANDLE;
    lb_map_put(&table.uses, key, lb_map_get(&table.uses, key) + 1);
}

void lb_let_go_of_handle(uint64_t handle, void (*end)(uint64_t key)) {
    LB_NEEDS_LOCK();
    uint64_t key = handle | LB_CUDA_HANDLE, uses = lb_map_take(&table.uses, key);
    if (uses > 1)
        lb_map_put(&table.uses, key, uses - 1);
    else
        end(key);
}

void lb_map_handle(uint64_t address, uint64_t size, uint64_t handle) {
    LB_NEEDS_LOCK();
    if (address && size && lb_map_put(&table.sizes, address, size) &&
        lb_map_put(&table.handles, address, handle | LB_CUDA_HANDLE))
        lb_hold_handle(handle);
}

/* The range may have several mappings. After an attach, some of them are unknown. */
void lb_unmap_handles(uint64_t address, uint64_t size, void (*end)(uint64_t key)) {
    enum { LEAST_MAPPING = 2 << 20 };
    LB_NEEDS_LOCK();
    for (uint64_t at = address; at && at - address < size && table.sizes.count;) {
        uint64_t handle = lb_map_take(&table.handles, at);
        if (handle)
            lb_let_go_of_handle(handle, end);
        at += lb_map_take(&table.sizes, at) ?: LEAST_MAPPING;
    }
}
