/* The logs, which are the tables that only grow. Only the newest chunk of each stays mapped. */
#include "core.h"

/* A chunk is archived only once it is full. */
#define LARGEST_CHUNK (lb_is_rolling() ? 32u << 10 : 256u << 10)

static LB_PER_FILE struct lb_chunk *newest[LB_TABLES];

static void *room_for(enum lb_table table, size_t bytes) {
    LB_NEEDS_LOCK();
    struct lb_chunk *chunk = newest[table];
    if (!chunk || sizeof *chunk + chunk->used + bytes > chunk->bytes) {
        size_t size = chunk ? LB_MIN(chunk->bytes * 2, LARGEST_CHUNK) : 4096;
        struct lb_chunk *fresh = lb_add_chunk(table, sizeof *chunk + bytes, size);
        if (!fresh)
            return NULL;
        if (chunk)
            lb_put_away(chunk);
        chunk = newest[table] = fresh;
    }
    return (char *)(chunk + 1) + chunk->used;
}

bool lb_append(enum lb_table table, const void *record, size_t bytes) {
    void *room = room_for(table, bytes);
    if (!room)
        return false;
    memcpy(room, record, bytes);
    LB_PUBLISH(newest[table]->used, newest[table]->used + bytes);
    return true;
}

bool lb_append_text(int type, uint64_t key, int number, const char *first, const char *second) {
    size_t first_bytes = strnlen(first, 1500) + 1, second_bytes = strnlen(second, 1500) + 1;
    size_t bytes = (sizeof(struct lb_text) + first_bytes + second_bytes + 7) & ~7ul;
    struct lb_text *text = room_for(LB_TEXTS, bytes);
    if (!text)
        return false;
    *text = (struct lb_text){key, number, type, bytes};
    lb_copy_text((char *)(text + 1), first_bytes, first);
    lb_copy_text((char *)(text + 1) + first_bytes, second_bytes, second);
    LB_PUBLISH(newest[LB_TEXTS]->used, newest[LB_TEXTS]->used + bytes);
    return true;
}

void lb_append_event(int type, uint64_t a, uint64_t b, uint64_t c, uint32_t stack,
                     uint64_t request) {
    struct lb_event event = {lb_now(), a, b, c, request, type, stack};
    lb_append(LB_EVENTS, &event, sizeof event);
}
