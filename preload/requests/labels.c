/* Counts requests by label and outcome. A table has the running totals, and "ticks" in the log
 * record what the totals were at each time. */
#include <stdio.h>

#include "tables.h"

#define PER_CHUNK 28
#define MOST_LABELS 992
#define OVERFLOW_LABEL "(too many labels)"
/* A tick is logged once the total has grown by one part in this many, or after a second. */
#define TICK_SHARE 128

static LB_PER_FILE struct {
    struct lb_map numbers;
    struct lb_label *labels[MOST_LABELS + 1]; /* from 1 */
    uint16_t changed[MOST_LABELS];
    bool is_changed[MOST_LABELS + 1];
    uint32_t count, changes;
    uint64_t ticked_at, ticked_requests;
} table;

/* A name that is too long is cut, and ends in part of its key so that it differs from other names
 * with the same start. */
static void give_name(struct lb_label *label, const char *name) {
    enum { SUFFIX = sizeof "…123456" };
    lb_copy_text(label->name, sizeof label->name, name);
    if (strnlen(name, sizeof label->name) < sizeof label->name)
        return;
    size_t cut = sizeof label->name - SUFFIX;
    while (cut && (name[cut] & 0xc0) == 0x80) /* do not cut inside a UTF-8 character */
        cut--;
    memset(label->name + cut, 0, sizeof label->name - cut);
    snprintf(label->name + cut, SUFFIX, "…%06x", (unsigned)label->key & 0xffffff);
}

static uint32_t find_or_add(uint64_t key, const char *name) {
    LB_NEEDS_LOCK();
    uint32_t number = lb_map_get(&table.numbers, key);
    if (number && *name && !*table.labels[number]->name)
        give_name(table.labels[number], name);
    if (number)
        return number;
    if (table.count >= MOST_LABELS - 1 && strcmp(name, OVERFLOW_LABEL))
        return lb_label_number(OVERFLOW_LABEL);
    struct lb_label *label;
    if (table.count % PER_CHUNK) {
        label = table.labels[table.count] + 1;
    } else {
        size_t bytes = sizeof(struct lb_chunk) + PER_CHUNK * sizeof *label;
        struct lb_chunk *chunk = lb_add_chunk(LB_LABELS, bytes, bytes);
        if (!chunk)
            return 0;
        label = (struct lb_label *)(chunk + 1);
    }
    struct lb_chunk *chunk = (struct lb_chunk *)(label - table.count % PER_CHUNK) - 1;
    label->key = key;
    give_name(label, name);
    LB_PUBLISH(chunk->used, chunk->used + sizeof *label);
    table.labels[++table.count] = label;
    lb_map_put(&table.numbers, key, table.count);
    return table.count;
}

uint32_t lb_label_number(const char *name) {
    return find_or_add(lb_hash_text(name ?: ""), name ?: "");
}

bool lb_is_label(const char *name) {
    LB_NEEDS_LOCK();
    return lb_map_get(&table.numbers, lb_hash_text(name));
}

uint32_t lb_label_count(void) {
    LB_NEEDS_LOCK();
    return table.count;
}

const char *lb_label_name(uint32_t number) {
    return table.labels[number]->name;
}

void lb_rename_label(uint32_t number, const char *name) {
    give_name(table.labels[number], name);
}

bool lb_serves_label(uint64_t key) {
    LB_NEEDS_LOCK();
    uint32_t number = key ? lb_map_get(&table.numbers, key) : 0;
    return number && *table.labels[number]->name;
}

uint32_t lb_label_with_key(uint64_t key) {
    return key ? find_or_add(key, "") : 0;
}

uint64_t lb_key_of_label(uint32_t number) {
    return number ? table.labels[number]->key : 0;
}

static void tick(uint64_t time) {
    while (table.changes) {
        uint32_t number = table.changed[--table.changes];
        const struct lb_label *label = table.labels[number];
        struct lb_tick tick = {time, label->ok, label->error, number, label->aborted};
        table.is_changed[number] = false;
        lb_append(LB_TICKS, &tick, sizeof tick);
    }
    table.ticked_at = time;
    table.ticked_requests = lb_header->requests;
}

/* Logs a tick at both ends of an idle period, so that a reader does not spread the next burst of
 * requests over it. A tick for label 0 says only that nothing has changed. */
void lb_tick_after_pause(uint64_t now) {
    LB_NEEDS_LOCK();
    uint64_t last = lb_header->last_request;
    if (!last || now < last + 100 * LB_MS || table.ticked_at > last)
        return;
    tick(last);
    struct lb_tick unchanged = {.time = now};
    lb_append(LB_TICKS, &unchanged, sizeof unchanged);
    table.ticked_at = now;
}

void lb_count_request(uint32_t number, enum lb_outcome outcome, uint64_t now) {
    LB_NEEDS_LOCK();
    lb_header->requests++;
    lb_header->last_request = now;
    if (!number)
        return;
    struct lb_label *label = table.labels[number];
    label->ok += outcome == LB_OK;
    label->error += outcome == LB_ERROR;
    label->aborted += outcome == LB_ABORTED;
    if (!table.is_changed[number]) {
        table.is_changed[number] = true;
        table.changed[table.changes++] = number;
    }
    if (lb_header->requests - table.ticked_requests > lb_header->requests / TICK_SHARE ||
        now > table.ticked_at + LB_SECOND)
        tick(now);
}
