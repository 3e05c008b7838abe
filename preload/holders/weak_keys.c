/* Searches the dicts whose keys are weak references, such as a WeakKeyDictionary's.
 *
 * An entry lives as long as its key's object, so it is put under that object: whatever keeps the
 * object is the holder. The mapping is the holder only where its values keep their own keys. */
#include "walk.h"

#define MOST_MAPPINGS (1 << 16)
#define MOST_ENTRIES (1 << 20)
enum { REFERENT = 16 };

struct entry {
    struct lb_range referent;
    lb_object *key, *value;
};
_Static_assert(sizeof(struct entry) <= sizeof(struct lb_target), "it can be sorted");

struct lb_set lb_keeps_its_keys;
static uint32_t *mappings, mapping_count;
static struct entry *entries;
static size_t entry_count;
bool lb_are_weak_mappings_closed;

bool lb_put_off_if_weakly_keyed(uint32_t index) {
    lb_object *dict = lb_object_of(&lb_found[index]), *key, *value;
    if (!lb_are_weak_mappings_closed || !(lb_type_of(dict)->flags & LB_IS_DICT) ||
        mapping_count == MOST_MAPPINGS ||
        !lb_python.PyDict_Next(dict, &(intptr_t){0}, &key, &value) ||
        lb_shape_of(key) != LB_SHAPE_WEAK)
        return false;
    mappings = mappings ?: lb_scratch(MOST_MAPPINGS * sizeof *mappings);
    mappings[mapping_count++] = index;
    return true;
}

/* Lists the entries whose key's object has been reached. Returns the number of the others. */
static size_t list_reached(lb_object *dict) {
    lb_object *key, *value;
    size_t unreached = 0;
    for (intptr_t at = 0; lb_python.PyDict_Next(dict, &at, &key, &value); lb_progress++) {
        uintptr_t referent =
            lb_shape_of(key) == LB_SHAPE_WEAK ? LB_AT(uintptr_t, key, REFERENT) : 0;
        if (!lb_set_has(&lb_reached, referent))
            unreached++;
        else if (entry_count < MOST_ENTRIES)
            entries[entry_count++] = (struct entry){{referent, referent + 1}, key, value};
    }
    return unreached;
}

static void reach_under_their_keys(void *referents) {
    entry_count = 0;
    for (uint32_t i = 0; i < mapping_count; i++)
        list_reached(lb_object_of(&lb_found[mappings[i]]));
    lb_sort_ranges(entries, entry_count, sizeof *entries);
    for (size_t i = 0; i < entry_count; i++)
        lb_set_add(referents, entries[i].referent.low);
    for (uint32_t index = 1, end = entry_count ? lb_found_count : 0; index < end;
         index++, lb_progress++) {
        uintptr_t address = lb_found[index].address;
        long at = lb_set_has(referents, address) && lb_found[index].kind == LB_FOUND_OBJECT
                      ? lb_search_ranges(entries, entry_count, sizeof *entries, address)
                      : -1;
        for (; at >= 0 && entries[at].referent.low == address; at--) {
            lb_reach_indirectly(entries[at].key, index);
            lb_reach_indirectly(entries[at].value, index);
        }
    }
    lb_follow_objects();
}

/* Follows the other entries. Their keys are kept by their values if that is how they are reached.
 */
static void reach_the_rest(void *index) {
    lb_object *dict = lb_object_of(&lb_found[*(uint32_t *)index]);
    if (lb_round && !lb_set_has(&lb_keeps_its_keys, (uintptr_t)dict))
        return;
    entry_count = 0;
    size_t unreached = list_reached(dict);
    lb_follow_references_of(*(uint32_t *)index);
    lb_follow_objects();
    if (2 * list_reached(dict) < unreached)
        lb_set_add(&lb_keeps_its_keys, (uintptr_t)dict);
}

void lb_open_weak_mappings(void) {
    static struct lb_set referents;
    entries = entries ?: lb_scratch(MOST_ENTRIES * sizeof *entries);
    lb_are_weak_mappings_closed = false;
    if (!lb_try(reach_under_their_keys, &referents))
        lb_note_incomplete();
    for (uint32_t i = 0; i < mapping_count; i++)
        if (!lb_try(reach_the_rest, &mappings[i]))
            lb_note_incomplete();
    mapping_count = 0;
}
