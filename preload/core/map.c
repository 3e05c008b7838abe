/* A hash map from word to word, with linear probing, in memory taken straight from the kernel. */
#include "core.h"

static size_t home(const struct lb_map *map, uint64_t key) {
    return (key * 0x9e3779b97f4a7c15 >> 32) & (map->capacity - 1);
}

static struct lb_entry *find(const struct lb_map *map, uint64_t key) {
    size_t at = home(map, key);
    while (map->entries[at].key && map->entries[at].key != key)
        at = (at + 1) & (map->capacity - 1);
    return &map->entries[at];
}

static bool grow(struct lb_map *map) {
    struct lb_map larger = {NULL, map->capacity ? map->capacity * 2 : 256, map->count};
    larger.entries = lb_private_memory(larger.capacity * sizeof *larger.entries);
    if (!larger.entries)
        return false;
    for (size_t at = 0; at < map->capacity; at++)
        if (map->entries[at].key)
            *find(&larger, map->entries[at].key) = map->entries[at];
    lb_map_clear(map);
    *map = larger;
    return true;
}

uint64_t lb_map_get(const struct lb_map *map, uint64_t key) {
    LB_NEEDS_LOCK();
    return map->count ? find(map, key)->value : 0;
}

bool lb_map_put(struct lb_map *map, uint64_t key, uint64_t value) {
    LB_NEEDS_LOCK();
    if (map->count * 8 >= map->capacity * 5 && !grow(map))
        return false;
    struct lb_entry *entry = find(map, key);
    map->count += !entry->key;
    *entry = (struct lb_entry){key, value};
    return true;
}

uint64_t lb_map_take(struct lb_map *map, uint64_t key) {
    LB_NEEDS_LOCK();
    if (!map->count)
        return 0;
    struct lb_entry *entry = find(map, key);
    uint64_t value = entry->value;
    if (!value)
        return 0;
    /* Pull later entries of the run into the hole, unless that would put them before their home. */
    size_t mask = map->capacity - 1, hole = entry - map->entries;
    for (size_t at = (hole + 1) & mask; map->entries[at].key; at = (at + 1) & mask) {
        if (((at - home(map, map->entries[at].key)) & mask) >= ((at - hole) & mask)) {
            map->entries[hole] = map->entries[at];
            hole = at;
        }
    }
    map->entries[hole] = (struct lb_entry){0, 0};
    map->count--;
    return value;
}

void lb_map_clear(struct lb_map *map) {
    LB_NEEDS_LOCK();
    lb_release_private_memory(map->entries, map->capacity * sizeof *map->entries);
    *map = (struct lb_map){0};
}
