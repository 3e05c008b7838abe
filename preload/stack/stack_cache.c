/* Recognises a native stack that was seen before, without unwinding it again.
 *
 * The result of unwinding depends only on where it starts and on the stack words that it follows.
 * Those words are the stack's signature. If they are all unchanged, so is the stack. Checking them
 * is faster because the processor can load them in parallel, while the unwinder must load one after
 * another. */
#include "stack.h"

#define HEADS (1 << 14)
#define WORDS (1 << 18)
#define MOST_TRIES 8 /* signatures in one bucket are tried from the newest */
#define VALUE_BITS 48
#define VALUE_MASK ((1ull << VALUE_BITS) - 1)

struct kept {
    uint64_t key;
    uint32_t older, stack;
    uint32_t count, reach; /* in words */
    uint64_t
        marks[]; /* each has a word's distance from the base in its high bits, then its value */
};

static LB_PER_FILE struct {
    struct store {
        uint32_t heads[HEADS]; /* indexes into `words`, from 1 */
        uint64_t words[WORDS];
    } *store;
    uint32_t used;
} cache;

void lb_add_to_signature(struct lb_stack_signature *signature, uintptr_t address, uintptr_t value) {
    if (address < signature->base) /* the unwinder's own frames */
        return;
    uint64_t distance = (address - signature->base) / sizeof value;
    if (distance >> (64 - VALUE_BITS) || signature->count == LB_COUNT(signature->marks))
        signature->is_broken = true;
    else
        signature->marks[signature->count++] = distance << VALUE_BITS | (value & VALUE_MASK);
}

__attribute__((no_sanitize("thread"))) static bool stands(const struct kept *kept,
                                                          const uintptr_t *base) {
    if ((uintptr_t)(base + kept->reach) >= lb_thread.readable_high)
        return false;
    for (uint32_t i = 0; i < kept->count; i++)
        if ((base[kept->marks[i] >> VALUE_BITS] ^ kept->marks[i]) & VALUE_MASK)
            return false;
    return true;
}

uint32_t lb_cached_stack(uint64_t key, uintptr_t base) {
    LB_NEEDS_LOCK();
    /* The range that is known to be readable may belong to another fiber's stack. */
    uint32_t at =
        cache.store && base >= lb_thread.readable_low ? cache.store->heads[key % HEADS] : 0;
    for (int tries = 0; at && tries < MOST_TRIES; tries++) {
        const struct kept *kept = (void *)&cache.store->words[at];
        if (kept->key == key && stands(kept, (uintptr_t *)base))
            return kept->stack;
        at = kept->older;
    }
    return 0;
}

void lb_clear_stack_cache(void) {
    LB_NEEDS_LOCK();
    if (cache.store)
        memset(cache.store->heads, 0, sizeof cache.store->heads);
    cache.used = 0;
}

void lb_cache_stack(uint64_t key, const struct lb_stack_signature *signature, uint32_t stack) {
    LB_NEEDS_LOCK();
    if (!cache.store)
        cache.store = lb_private_memory(sizeof *cache.store);
    if (!cache.store || signature->is_broken || !stack)
        return;
    uint32_t words = sizeof(struct kept) / sizeof(uint64_t) + signature->count;
    if (1 + cache.used + words > WORDS)
        lb_clear_stack_cache();
    uint32_t at = 1 + cache.used, *head = &cache.store->heads[key % HEADS];
    struct kept *kept = (void *)&cache.store->words[at];
    *kept = (struct kept){key, *head, stack, signature->count, 0};
    for (uint32_t i = 0; i < signature->count; i++) {
        kept->marks[i] = signature->marks[i];
        kept->reach = LB_MAX(kept->reach, signature->marks[i] >> VALUE_BITS);
    }
    *head = at;
    cache.used += words;
}
