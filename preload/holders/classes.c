/* The C++ classes of the native blocks on a path, from their own run-time type information. */
#include "walk.h"

#define MOST_STEPS 12
#define MOST_CLASSES 4
#define LONGEST_NAME 120
#define ROOM_LEFT_FOR_NAMES (32 << 10)

/* Only a file's constant data is taken for a name, so none of the server's data can be. */
static bool is_constant(uintptr_t address, size_t bytes) {
    const struct lb_region *region = lb_region_at(address);
    return region && !region->is_writable && !region->is_anonymous && lb_can_read(address, bytes);
}

/* Before a table of virtual functions lie an offset of 0 and the class's std::type_info. */
static const char *class_of(uintptr_t block) {
    uintptr_t table = lb_can_read(block, 8) ? LB_AT(uintptr_t, block, 0) : 0;
    if (table % 8 || !is_constant(table - 16, 16) || LB_AT(uintptr_t, table, -16))
        return NULL;
    uintptr_t type = LB_AT(uintptr_t, table, -8);
    if (type % 8 || !is_constant(type, 16) || !is_constant(LB_AT(uintptr_t, type, 8), LONGEST_NAME))
        return NULL;
    return LB_AT(const char *, type, 8);
}

/* Those nearest to the block, innermost first, with spaces between. */
uint32_t lb_classes_leading_to(uint32_t index) {
    char text[MOST_CLASSES * (LONGEST_NAME + 1) + 1], *end = text;
    const char *last = NULL;
    for (int step = 0, count = 0; step < MOST_STEPS && count < MOST_CLASSES; step++) {
        const char *name = class_of(lb_found[index].address);
        if (name && name != last) {
            end = mempcpy(end, last = name, strnlen(name, LONGEST_NAME));
            *end++ = ' ';
            count++;
        }
        index = lb_block_before[index];
        if (!index || lb_found[index].kind != LB_FOUND_BLOCK)
            break;
    }
    *end = 0;
    return end == text || lb_text_room() < ROOM_LEFT_FOR_NAMES ? 0 : lb_keep_text(text);
}
