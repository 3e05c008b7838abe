/* A set of addresses, as a bitmap with one bit for every 8 bytes of the address space. Only the
 * pages that have a bit set take memory. */
#include "walk.h"

#define ADDRESS_BITS 48
#define LEAF_BITS 30
#define WORD_BYTES 512 /* the bytes of address space that one word of the bitmap covers */

static uint64_t *word_for(const struct lb_set *set, uintptr_t address) {
    uint64_t *leaf =
        set->leaves && !(address >> ADDRESS_BITS) ? set->leaves[address >> LEAF_BITS] : NULL;
    return leaf ? &leaf[address % (1 << LEAF_BITS) / WORD_BYTES] : NULL;
}

static uint64_t bit_for(uintptr_t address) {
    return 1ull << (address % WORD_BYTES / 8);
}

bool lb_set_add(struct lb_set *set, uintptr_t address) {
    if (address >> ADDRESS_BITS)
        return false;
    if (!set->leaves)
        set->leaves = lb_scratch(sizeof *set->leaves << (ADDRESS_BITS - LEAF_BITS));
    if (!set->leaves[address >> LEAF_BITS])
        set->leaves[address >> LEAF_BITS] = lb_scratch((1 << LEAF_BITS) / 64);
    uint64_t *word = word_for(set, address), before = *word;
    *word |= bit_for(address);
    return *word != before;
}

bool lb_set_has(const struct lb_set *set, uintptr_t address) {
    const uint64_t *word = word_for(set, address);
    return word && *word & bit_for(address);
}

void lb_set_remove(struct lb_set *set, uintptr_t address) {
    if (lb_set_has(set, address))
        *word_for(set, address) &= ~bit_for(address);
}

void lb_set_clear(struct lb_set *set) {
    for (size_t i = 0; set->leaves && i < 1 << (ADDRESS_BITS - LEAF_BITS); i++)
        if (set->leaves[i])
            syscall(SYS_madvise, set->leaves[i], (1 << LEAF_BITS) / 64, MADV_DONTNEED);
}

/* Returns the highest member at or below `address`, or 0 if none is within about `reach` bytes. */
uintptr_t lb_set_at_or_below(const struct lb_set *set, uintptr_t address, size_t reach) {
    uint64_t wanted = bit_for(address) * 2 - 1;
    uintptr_t start = address & -(uintptr_t)WORD_BYTES;
    for (size_t hop = 0; hop <= reach / WORD_BYTES; hop++, start -= WORD_BYTES, wanted = ~0ull) {
        const uint64_t *word = word_for(set, start);
        if (word && *word & wanted)
            return start + 8 * (63 - __builtin_clzll(*word & wanted));
    }
    return 0;
}
