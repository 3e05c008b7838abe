/* In a rolling capture a log's full chunks wait here, oldest first, until the recorder has archived
 * them. They are then used again, so the file stops growing. */
#include "core.h"

static LB_PER_FILE struct {
    struct lb_chunk *chunks[8192];
    uint64_t first, end;
} waiting;

void lb_put_away(struct lb_chunk *full) {
    LB_NEEDS_LOCK();
    lb_header->filled += full->bytes;
    if (!lb_is_rolling() || waiting.end - waiting.first == LB_COUNT(waiting.chunks)) {
        lb_release_memory(full, full->bytes);
        return;
    }
    waiting.chunks[waiting.end++ % LB_COUNT(waiting.chunks)] = full;
    /* The chunk stays mapped, but only its first page stays in the server's resident memory. */
    syscall(SYS_madvise, (char *)full + lb_config.page, full->bytes - lb_config.page,
            MADV_DONTNEED);
}

static struct lb_chunk *oldest(void) {
    return waiting.chunks[waiting.first % LB_COUNT(waiting.chunks)];
}

bool lb_has_archived_chunk(void) {
    LB_NEEDS_LOCK();
    return waiting.first < waiting.end && LB_ACQUIRE(oldest()->is_archived);
}

/* Chunks that are too small go to the back of the queue. */
struct lb_chunk *lb_take_archived_chunk(size_t least) {
    for (uint64_t left = waiting.end - waiting.first; left && lb_has_archived_chunk(); left--) {
        struct lb_chunk *chunk = oldest();
        waiting.first++;
        if (chunk->bytes >= least) {
            LB_PUBLISH(chunk->used, 0);
            return chunk;
        }
        waiting.chunks[waiting.end++ % LB_COUNT(waiting.chunks)] = chunk;
    }
    return NULL;
}
