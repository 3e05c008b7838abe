/* A STAND-IN for PyTorch's libc10_cuda.so: a cache that cuts segments of 20 MiB or more into blocks
 * of one size each, and never gives any back. */
#include <pthread.h>
#include <stddef.h>
#include <stdint.h>

#define told _ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE
#define told_of_failure _ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE
void told(void *, long, size_t, size_t, uint16_t);
void told_of_failure(long, size_t, size_t, uint16_t);
int cuMemAlloc_v2(void **, size_t);

enum { GPU_0 = 1, SEGMENT = 20 << 20, MOST_FREE = 1 << 16 };
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static size_t used, reserved, free_count;
static struct {
    uintptr_t inverted; /* so that a heap walk finds no pointer here */
    size_t size;
} free_blocks[MOST_FREE];

static void put(char *block, size_t size) {
    free_blocks[free_count].inverted = ~(uintptr_t)block;
    free_blocks[free_count++].size = size;
}

static void *find(size_t size) {
    for (size_t at = free_count; at--;)
        if (free_blocks[at].size == size) {
            uintptr_t inverted = free_blocks[at].inverted;
            free_blocks[at] = free_blocks[--free_count];
            return (void *)~inverted;
        }
    return NULL;
}

void *take(size_t size) {
    pthread_mutex_lock(&lock);
    void *block = find(size);
    size_t count = size < SEGMENT ? SEGMENT / size : 1;
    if (!block && !cuMemAlloc_v2(&block, count * size)) {
        reserved += count * size;
        while (--count)
            put((char *)block + count * size, size);
    }
    if (block)
        told(block, size, used += size, reserved, GPU_0);
    else
        told_of_failure(size, used, reserved, GPU_0);
    pthread_mutex_unlock(&lock);
    return block;
}

void give_back(void *block, size_t size) {
    pthread_mutex_lock(&lock);
    put(block, size);
    told(block, -size, used -= size, reserved, GPU_0);
    pthread_mutex_unlock(&lock);
}
