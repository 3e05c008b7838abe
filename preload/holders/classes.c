/* The C++ classes of the native blocks on a path, from their own run-time type information. */
#include "walk.h"

#define MOST_HOPS 12
#define MOST_CLASSES 4
#define LONGEST_NAME 120
#define ROOM_LEFT_FOR_NAMES (32 << 10)

static bool is_in_a_file(uintptr_t address, size_t bytes) {
    const struct lb_region *region = lb_region_at(address);
    return region && !region->is_anonymous && lb_can_read(address, bytes);
}

/* Returns the mangled class name of a C++ object, or NULL. The two words before a vtable are an
 * offset of 0 and a pointer to the class's std::type_info. */
static const char *class_of(uintptr_t block) {
    uintptr_t table = lb_can_read(block, 8) ? LB_AT(uintptr_t, block, 0) : 0;
    if (table % 8 || !is_in_a_file(table - 16, 16) || LB_AT(uintptr_t, table, -16))
        return NULL;
    uintptr_t type = LB_AT(uintptr_t, table, -8);
    uintptr_t name = type % 8 || !is_in_a_file(type, 16) ? 0 : LB_AT(uintptr_t, type, 8);
    /* Accept a name only from a library's read-only data, so that the server's data is never
     * recorded. */
    struct lb_module module;
    bool is_constant = is_in_a_file(name, LONGEST_NAME) && !lb_region_at(name)->is_writable;
    return is_constant && lb_module_at(name, &module) ? (const char *)name : NULL;
}

/* Stores the names of the classes nearest to the block, innermost first and separated by spaces.
 * Returns the offset of that text, or 0. */
uint32_t lb_classes_leading_to(uint32_t index) {
    char text[MOST_CLASSES * (LONGEST_NAME + 1) + 1], *end = text;
    const char *last = NULL;
    for (int hop = 0, count = 0; hop < MOST_HOPS && count < MOST_CLASSES; hop++) {
        const char *name = class_of(lb_found[index].address);
        if (name && name != last) {
            end = mempcpy(end, last = name, strnlen(name, LONGEST_NAME));
            *end++ = ' ';
            count++;
        }
        index = lb_found[index].is_indirect ? lb_block_before[index] : 0;
        if (!index || lb_found[index].kind != LB_FOUND_BLOCK)
            break;
    }
    *end = 0;
    return end == text || lb_text_room() < ROOM_LEFT_FOR_NAMES ? 0 : lb_keep_text(text);
}
