/* The records of requests and steps that are in flight or have recently ended.
 *
 * A handle is a serial number in the high bits and a slot number in the low bits, so a stale handle
 * is recognized. An ended request or step keeps its slot for a while, since most of its rows die
 * soon after it. It is then logged only if one of its rows is still live, or has been logged. */
#include "tables.h"

#define PER_CHUNK 127
#define CHUNKS ((1 << LB_SLOT_BITS) / PER_CHUNK)
#define CHUNK_BYTES (sizeof(struct lb_chunk) + PER_CHUNK * sizeof(struct lb_request))
#define LINGERING_REQUESTS 500
#define LINGERING_STEPS 100

struct ring {
    uint16_t numbers[LINGERING_REQUESTS];
    uint64_t count;
};

static LB_PER_FILE struct {
    struct lb_slot *slots;
    uint32_t count, first_free; /* first_free is a slot number plus one */
    uint64_t serial;
    struct ring requests, steps;
    struct lb_map by_id;
    struct lb_map stranded; /* retired slots that found no room in the log, numbered from 1 */
} table;

struct lb_slot *lb_slot_of(uint64_t handle) {
    LB_NEEDS_LOCK();
    uint32_t number = handle & ((1 << LB_SLOT_BITS) - 1);
    return handle && number < table.count && table.slots[number].record->handle == handle
               ? &table.slots[number]
               : NULL;
}

void lb_make_room_for_slots(size_t count) {
    lb_make_room((1 + count / PER_CHUNK) * CHUNK_BYTES);
}

static bool add_slots(void) {
    if (!table.slots)
        table.slots = lb_private_memory(sizeof(struct lb_slot) << LB_SLOT_BITS);
    if (!table.slots || table.count == CHUNKS * PER_CHUNK) {
        lb_header->dropped++;
        return false;
    }
    struct lb_chunk *chunk = lb_add_chunk(LB_LIVE_REQUESTS, CHUNK_BYTES, CHUNK_BYTES);
    for (int i = 0; chunk && i < PER_CHUNK; i++) {
        table.slots[table.count] = (struct lb_slot){.record = (struct lb_request *)(chunk + 1) + i,
                                                    .next_free = table.first_free};
        table.first_free = ++table.count;
    }
    return chunk;
}

struct lb_slot *lb_take_slot(struct lb_request model) {
    LB_NEEDS_LOCK();
    if (!table.first_free && !add_slots())
        return NULL;
    uint32_t number = table.first_free - 1;
    struct lb_slot *slot = &table.slots[number];
    table.first_free = slot->next_free;
    /* Serials start from the clock, so that a handle inherited by fork matches nothing here. */
    table.serial = (table.serial ?: lb_header->started >> 10) + 1;
    *slot->record = model;
    LB_PUBLISH(slot->record->handle, table.serial << LB_SLOT_BITS | number);
    return slot;
}

static void forget_name(struct lb_slot *slot) {
    if (slot->key && lb_slot_named(slot->key) == slot)
        lb_map_take(&table.by_id, slot->key);
}

void lb_name_slot(struct lb_slot *slot, const char *id) {
    forget_name(slot);
    lb_copy_text(slot->record->id, sizeof slot->record->id, id);
    slot->key = id && *id ? lb_hash_text(id) : 0;
    if (slot->key)
        lb_map_put(&table.by_id, slot->key, (uintptr_t)slot);
}

struct lb_slot *lb_slot_named(uint64_t key) {
    return (struct lb_slot *)lb_map_get(&table.by_id, key);
}

/* If the log has no room, the record keeps its slot until there is. */
static bool log_and_free(struct lb_slot *slot, bool is_wanted) {
    for (struct lb_slot *next; slot; slot = next) {
        next = lb_slot_of(slot->more);
        if (is_wanted && !lb_append(LB_ENDED_REQUESTS, slot->record, sizeof *slot->record)) {
            lb_map_put(&table.stranded, table.stranded.count + 1, (uintptr_t)slot);
            return false;
        }
        LB_PUBLISH(slot->record->handle, 0);
        *slot = (struct lb_slot){.record = slot->record, .next_free = table.first_free};
        table.first_free = slot - table.slots + 1;
    }
    return true;
}

static void retire(struct lb_slot *slot) {
    forget_name(slot);
    if (log_and_free(slot, slot->rows || slot->logged_rows) && table.stranded.count)
        log_and_free((struct lb_slot *)lb_map_take(&table.stranded, table.stranded.count), true);
}

void lb_linger(struct lb_slot *slot) {
    bool is_step = slot->record->flags & LB_IS_STEP;
    struct ring *ring = is_step ? &table.steps : &table.requests;
    uint32_t length = is_step ? LINGERING_STEPS : LINGERING_REQUESTS;
    uint16_t *oldest = &ring->numbers[ring->count % length];
    if (ring->count++ >= length)
        retire(&table.slots[*oldest]);
    *oldest = slot - table.slots;
}

/* While a step has any rows, it counts as one row for each of its members, so that their records
 * are kept too. */
static void change_members(struct lb_slot *step, int change, bool logged) {
    for (; step && step->record->flags & LB_IS_STEP; step = lb_slot_of(step->more)) {
        for (uint32_t i = 0; i < step->place; i++) {
            struct lb_slot *member = lb_slot_of(step->record->members[i]);
            if (!member)
                continue;
            member->rows += member->rows || change > 0 ? change : 0;
            member->logged_rows |= logged;
        }
    }
}

/* A row is about to name this request. Returns the handle that it should store. */
uint64_t lb_request_hold(uint64_t handle, uint8_t *flags) {
    struct lb_slot *slot = lb_slot_of(handle);
    if (!slot)
        return 0;
    if (slot->record->outcome != LB_IN_FLIGHT)
        *flags |= LB_ROW_INFERRED;
    if (!slot->rows++)
        change_members(slot, 1, false);
    return handle;
}

uint64_t lb_request_for_event(uint64_t handle) {
    uint8_t flags = 0;
    handle = lb_request_hold(handle, &flags);
    lb_request_release(handle, true);
    return flags ? 0 : handle;
}

void lb_request_release(uint64_t handle, bool logged) {
    struct lb_slot *slot = lb_slot_of(handle);
    if (!slot || !slot->rows)
        return;
    slot->logged_rows |= logged;
    if (!--slot->rows)
        change_members(slot, -1, slot->logged_rows);
}

static bool had_ended(const struct lb_request *record, uint64_t time) {
    return record->outcome != LB_IN_FLIGHT && record->ended < time;
}

bool lb_had_ended(uint64_t handle, uint64_t time) {
    struct lb_slot *slot = lb_slot_of(handle);
    return !slot || had_ended(slot->record, time);
}

uint32_t lb_in_flight_at(uint64_t recent_time) {
    LB_NEEDS_LOCK();
    uint32_t count = 0;
    for (uint32_t i = 0; i < table.count; i++) {
        const struct lb_request *record = table.slots[i].record;
        count += record->handle && !(record->flags & LB_IS_STEP) && record->began <= recent_time &&
                 !had_ended(record, recent_time);
    }
    return count;
}
