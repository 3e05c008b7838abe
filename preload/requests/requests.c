/* Requests in flight, and those lately ended.
 *
 * A handle is a serial number above a slot number, so a stale one is recognized. An ended request
 * keeps its slot for a while, since most of its rows die soon after it. Only if one has outlived
 * that wait, or reached the log, does the request reach the log too. */
#include "requests.h"
#include "interpreter/interpreter.h"

#define SLOT_BITS 16
#define PER_CHUNK 127
#define CHUNKS ((1 << SLOT_BITS) / PER_CHUNK)
#define CHUNK_BYTES (sizeof(struct lb_chunk) + PER_CHUNK * sizeof(struct lb_request))
#define LINGERING 500

struct slot {
    struct lb_request *request;
    uint64_t next_in_batch;
    uint32_t rows, next_free, place; /* its place among those in flight */
    bool logged_rows;
};

static LB_PER_FILE struct {
    struct slot *slots;
    uint32_t count, first_free; /* first_free is a slot number plus one */
    uint64_t serial, ended;
    uint16_t lingering[LINGERING], in_flight[1 << SLOT_BITS];
    uint32_t flying;
} table;

static struct slot *slot_of(uint64_t handle) {
    LB_NEEDS_LOCK();
    uint32_t number = handle & ((1 << SLOT_BITS) - 1);
    return handle && number < table.count && table.slots[number].request->handle == handle
               ? &table.slots[number]
               : NULL;
}

static bool add_slots(void) {
    if (!table.slots)
        table.slots = lb_private_memory(sizeof(struct slot) << SLOT_BITS);
    if (!table.slots || table.count == CHUNKS * PER_CHUNK) {
        lb_header->dropped++;
        return false;
    }
    struct lb_chunk *chunk = lb_add_chunk(LB_LIVE_REQUESTS, CHUNK_BYTES, CHUNK_BYTES);
    for (int i = 0; chunk && i < PER_CHUNK; i++) {
        table.slots[table.count] = (struct slot){.request = (struct lb_request *)(chunk + 1) + i,
                                                 .next_free = table.first_free};
        table.first_free = ++table.count;
    }
    return chunk;
}

static void retire(uint32_t number) {
    struct slot *slot = &table.slots[number];
    if ((slot->rows || slot->logged_rows) &&
        !lb_append(LB_ENDED_REQUESTS, slot->request, sizeof *slot->request))
        return;
    LB_PUBLISH(slot->request->handle, 0);
    *slot = (struct slot){.request = slot->request, .next_free = table.first_free};
    table.first_free = number + 1;
}

struct lb_request *lb_request_record(uint64_t handle) {
    return lb_request_in_flight(handle) ? slot_of(handle)->request : NULL;
}

uint32_t lb_requests_in_flight(void) {
    LB_NEEDS_LOCK();
    return table.flying;
}

void lb_request_join(uint64_t handle, uint64_t batch) {
    struct slot *slot = slot_of(handle), *leader = slot_of(batch);
    if (!slot || !leader || slot == leader || slot->request->batch)
        return;
    slot->request->batch = leader->request->batch = batch;
    slot->next_in_batch = leader->next_in_batch;
    slot->rows += leader->rows;
    leader->next_in_batch = handle;
}

/* `batch` is the handle of the request that this one is served together with, or 0. */
uint64_t lb_request_begin(const char *id, const char *label, uint64_t batch) {
    LB_ENTER_OR_RETURN(0);
    lb_make_room(CHUNK_BYTES);
    uint64_t handle = 0, now = lb_now();
    lb_lock();
    if (table.first_free || add_slots()) {
        uint32_t number = table.first_free - 1;
        struct slot *slot = &table.slots[number];
        struct lb_request *request = slot->request;
        table.first_free = slot->next_free;
        /* Serials start from the clock, so that a handle inherited by fork matches nothing here. */
        table.serial = (table.serial ?: lb_header->started >> 10) + 1;
        handle = table.serial << SLOT_BITS | number;
        *request = (struct lb_request){.began = now, .label = lb_label_number(label)};
        lb_copy_text(request->id, sizeof request->id, id);
        LB_PUBLISH(request->handle, handle);
        lb_request_join(handle, batch);
        table.in_flight[slot->place = table.flying++] = number;
        lb_header->first_request = lb_header->first_request ?: now;
        lb_tick_after_pause(now);
    }
    lb_unlock();
    return handle;
}

/* `label`, if given, replaces the one that the request began with. */
void lb_request_end(uint64_t handle, const char *label, bool failed) {
    LB_ENTER_OR_RETURN();
    uint64_t now = lb_now();
    lb_lock();
    if (lb_request_in_flight(handle)) {
        struct slot *slot = slot_of(handle);
        struct lb_request *request = slot->request;
        if (label)
            request->label = lb_label_number(label);
        request->ended = now;
        uint16_t moved = table.in_flight[slot->place] = table.in_flight[--table.flying];
        table.slots[moved].place = slot->place;
        LB_PUBLISH(request->outcome, failed ? LB_ERROR : LB_OK);
        lb_count_request(request->label, failed, now);
        uint16_t *oldest = &table.lingering[table.ended % LINGERING];
        if (table.ended++ >= LINGERING)
            retire(*oldest);
        *oldest = slot - table.slots;
        lb_python_grade_now();
    }
    lb_unlock();
}

void lb_request_rename(uint64_t handle, const char *id) {
    LB_ENTER_OR_RETURN();
    lb_lock();
    struct lb_request *request = lb_request_record(handle);
    if (request)
        lb_copy_text(request->id, sizeof request->id, id);
    lb_unlock();
}

bool lb_request_in_flight(uint64_t handle) {
    struct slot *slot = slot_of(handle);
    return slot && slot->request->outcome == LB_IN_FLIGHT;
}

/* A pool's thread works for one of the requests in flight. This picks one, at random. */
uint64_t lb_request_guess(uint64_t random, uint8_t *flags) {
    LB_NEEDS_LOCK();
    if (!table.flying)
        return 0;
    *flags |= LB_ROW_GUESSED | (table.flying == 1 ? LB_ROW_ALONE : 0);
    return table.slots[table.in_flight[lb_mix(random, 0) % table.flying]].request->handle;
}

/* A row is about to name this request. Returns the handle that it should store. */
uint64_t lb_request_hold(uint64_t handle, uint8_t *flags) {
    struct slot *slot = slot_of(handle);
    if (!slot)
        return 0;
    if (slot->request->outcome != LB_IN_FLIGHT)
        *flags |= LB_ROW_INFERRED;
    for (; slot; slot = slot_of(slot->next_in_batch))
        slot->rows++;
    return handle;
}

void lb_request_release(uint64_t handle, bool logged) {
    for (struct slot *slot = slot_of(handle); slot; slot = slot_of(slot->next_in_batch)) {
        slot->rows -= slot->rows > 0;
        slot->logged_rows |= logged;
    }
}

LB_EXPORT void leakblame_request_end(void) {
    if (lb_thread.request)
        lb_request_end(lb_thread.request, NULL, lb_thread.request_failed);
    lb_thread.request = 0;
    lb_thread.request_failed = false;
}

LB_EXPORT void leakblame_request_begin(const char *id, const char *label) {
    leakblame_request_end();
    lb_thread.request = lb_request_begin(id, label, 0);
}

LB_EXPORT void leakblame_request_fail(void) {
    lb_thread.request_failed = true;
}
