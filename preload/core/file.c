/* This process's capture file, which is handed out in chunks.
 *
 * The end of the file is spare space, reserved and mapped ahead of need, so that a chunk can be
 * taken under the lock with no system call. A thread that finds the spare space low grows the file
 * before it takes the lock, and other threads go on meanwhile. If growth fails it is tried again,
 * less and less often. If the spare space runs out first, there is a gap: frees are still recorded,
 * but nothing new gets a row until growth succeeds or the recorder has archived a chunk. */
#include <stdio.h>

#include "core.h"

/* What any one visit may use. */
#define VISIT_PAGES 4
/* Above that, a share of the file so far: a process that writes fast then has time to grow it. */
#define MARGIN_SHARE 8
#define LARGEST_MARGIN (4 << 20)
#define FIRST_RETRY (10 * LB_MS)
#define LAST_RETRY LB_SECOND
/* One may have been descheduled. More would only hold more requests up behind a slow disk. */
#define MOST_GROWERS 2
#define UNKNOWN_BYTES (1ull << 62)

static LB_PER_FILE struct {
    char name[48];
    uint64_t inode;
    pid_t owner;
    char *spare;
    uint64_t used, spare_bytes; /* together they are the file's length */
    uint64_t first_try, retry_at, retry_after;
    uint64_t missed_bytes;
    uint32_t serials[LB_TABLES];
    int growers;
} file;

static uint64_t whole_pages(uint64_t bytes) {
    return (bytes + lb_config.page - 1) & -lb_config.page;
}

static void unmap(void *memory, size_t bytes) {
    if (bytes)
        syscall(SYS_munmap, memory, bytes);
}

static bool may_try(void) {
    uint64_t retry_at = LB_LOAD(file.retry_at);
    return !retry_at || lb_now() >= retry_at;
}

/* Maps the file from `from` to its new end. A failure puts the next try off. */
static char *map_new_end(uint64_t from, uint64_t length) {
    int fd = lb_open_storage(file.name, length, &file.inode);
    char *memory = fd < 0 ? NULL : lb_map_shared(fd, from, length - from, PROT_READ | PROT_WRITE);
    if (fd >= 0)
        syscall(SYS_close, fd);
    uint64_t pause =
        memory ? 0 : LB_MIN(LB_MAX(2 * LB_LOAD(file.retry_after), FIRST_RETRY), LAST_RETRY);
    LB_STORE(file.retry_after, pause);
    LB_STORE(file.retry_at, memory ? 0 : lb_now() + pause);
    if (!memory && LB_ACQUIRE(lb_header))
        LB_STORE(lb_header->growth_error, fd < 0 ? -fd : ENOMEM);
    return memory;
}

/* A row, a request or an event found no room. */
void lb_note_missed(uint64_t bytes) {
    LB_NEEDS_LOCK();
    if (!lb_header->gap_since)
        lb_header->gap_since = lb_now();
    file.missed_bytes = LB_MIN(file.missed_bytes + bytes, UNKNOWN_BYTES);
}

static void end_gap(void) {
    struct lb_event gap = {.time = lb_now(),
                           .a = lb_header->gap_since,
                           .b = file.missed_bytes,
                           .c = LB_LOAD(lb_header->growth_error),
                           .type = LB_EVENT_GAP};
    if (gap.a && lb_append(LB_EVENTS, &gap, sizeof gap))
        lb_header->gap_since = file.missed_bytes = 0;
}

/* The new mapping overlaps the spare, which others go on taking from, and then takes its place. */
static void grow(size_t spare_wanted) {
    uint64_t from = LB_LOAD(file.used), length = from + whole_pages(spare_wanted);
    char *fresh = map_new_end(from, length);
    if (!fresh) {
        lb_lock();
        if (lb_has_archived_chunk())
            end_gap();
        lb_unlock();
        return;
    }
    char *old = NULL;
    size_t old_bytes = 0, taken = length - from;
    lb_lock();
    if (length > file.used + file.spare_bytes) { /* or another thread has grown it further */
        old = file.spare;
        old_bytes = file.spare_bytes;
        taken = file.used - from;
        file.spare = fresh + taken;
        LB_STORE(file.spare_bytes, length - file.used);
    }
    end_gap();
    lb_unlock();
    unmap(old, old_bytes);
    unmap(fresh, taken);
}

void lb_make_room(size_t extra_bytes) {
    LB_WITHOUT_LOCK();
    size_t needed = VISIT_PAGES * lb_config.page + extra_bytes, spare = LB_LOAD(file.spare_bytes);
    size_t margin = LB_MIN(LB_LOAD(file.used) / MARGIN_SHARE, LARGEST_MARGIN);
    if (LB_LIKELY(spare >= needed + margin) || !may_try())
        return;
    int others = __atomic_fetch_add(&file.growers, 1, __ATOMIC_RELAXED);
    bool is_urgent = spare < needed + margin / 2;
    if (!others || (is_urgent && (others < MOST_GROWERS || lb_config.exact)))
        grow(needed + VISIT_PAGES * lb_config.page + 2 * margin);
    __atomic_sub_fetch(&file.growers, 1, __ATOMIC_RELAXED);
}

bool lb_has_spare(size_t extra_bytes) {
    LB_NEEDS_LOCK();
    return file.spare_bytes >= VISIT_PAGES * lb_config.page + extra_bytes;
}

static struct lb_chunk *take_from_spare(size_t least, size_t wanted) {
    /* The other tables must find room too. */
    size_t bytes = whole_pages(LB_MAX(least, LB_MIN(wanted, file.spare_bytes / 4)));
    if (bytes > file.spare_bytes)
        return NULL;
    struct lb_chunk *chunk = (struct lb_chunk *)file.spare;
    file.spare += bytes;
    LB_STORE(file.spare_bytes, file.spare_bytes - bytes);
    LB_STORE(file.used, file.used + bytes);
    lb_own_memory(chunk, bytes);
    chunk->bytes = bytes;
    if (file.spare_bytes)
        ((struct lb_chunk *)file.spare)->end_mark = LB_END_MARK;
    return chunk;
}

struct lb_chunk *lb_add_chunk(enum lb_table table, size_t least, size_t wanted) {
    LB_NEEDS_LOCK();
    struct lb_chunk *chunk = lb_take_archived_chunk(least);
    if (chunk && (table < LB_DEAD_ROWS || table > LB_TEXTS)) /* slots must start empty */
        memset(chunk + 1, 0, chunk->bytes - sizeof *chunk);
    bool is_new = !chunk;
    if (is_new && !(chunk = take_from_spare(least, wanted))) {
        /* The first two can wait in their slots, and no leak is missed for want of the others. */
        if (table != LB_DEAD_ROWS && table != LB_ENDED_REQUESTS && table != LB_TICKS &&
            table < LB_PEAKS)
            lb_note_missed(0);
        return NULL;
    }
    LB_PUBLISH(chunk->table, table);
    LB_PUBLISH(chunk->serial, ++file.serials[table]);
    LB_PUBLISH(chunk->is_archived, 0); /* last, or the recorder might mark it again */
    if (is_new)
        LB_PUBLISH(lb_header->length, file.used + !!file.spare_bytes);
    return chunk;
}

/* A process that never takes a sample needs the header alone. */
static void create(void) {
    bool is_late = file.first_try;
    if (!is_late) {
        lb_find_clock_offsets();
        file.first_try = lb_now();
        file.owner = getpid();
        snprintf(file.name, sizeof file.name, "%d-%llu.lb", (int)lb_config.outer_pid ?: file.owner,
                 (unsigned long long)file.first_try);
    }
    struct lb_header *header = (struct lb_header *)map_new_end(0, lb_config.page);
    if (!header)
        return;
    file.used = lb_config.page;
    if (is_late) {
        header->gap_since = file.first_try;
        file.missed_bytes = UNKNOWN_BYTES;
    }
    lb_describe_process(header, file.first_try);
    LB_PUBLISH(lb_header, header);
}

bool lb_open_file(void) {
    static LB_PER_FILE bool creating;
    if (!LB_ACQUIRE(lb_header) && may_try() &&
        !__atomic_exchange_n(&creating, true, __ATOMIC_ACQUIRE)) {
        if (!lb_header)
            create();
        LB_PUBLISH(creating, false);
    }
    return LB_ACQUIRE(lb_header);
}

/* A vfork child shares its parent's. */
bool lb_is_own_file(void) {
    return file.owner == getpid();
}

const char *lb_file_name(void) {
    return file.name;
}

/* At a detach, when no thread is inside any more. */
void lb_release_spare(void) {
    unmap(file.spare, file.spare_bytes);
}
