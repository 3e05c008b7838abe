/* Finds the block that an address lies in.
 *
 * glibc's heaps and CPython's pools are parsed in place, and trusted only where their sizes are
 * consistent. Other allocators are asked for a block's size. Any other memory has no blocks, and
 * all of it counts as a root. So memory that we do not understand can hide a lost block, but never
 * makes a block seem lost. */
#include "walk.h"

#define GLIBC_HEAP (64ul << 20) /* the size and alignment of each heap but the main one */
#define CHUNK_HEAD 16
#define LEAST_CHUNK 32
#define LARGEST_ARENA_STATE 2400
/* Larger chunks are kept in a list. Smaller ones are found by searching back for their start. */
#define SMALL_CHUNK 4096
#define POOL_HEAD 48
#define MOST_LISTED (1 << 24)
#define LARGEST_ASKED (1ul << 30)
enum { PREVIOUS_IN_USE = 1, MAPPED_ALONE = 2, CHUNK_FLAGS = 7 };

struct pool {
    uint32_t used, unused[7], arena, size_class, next_offset, last_offset;
};

static struct lb_set chunks, heap_pages, pool_pages, asked_pages;
static struct lb_range *large, *small_block_areas;
static size_t large_count, area_count, pool_bytes;

/* A set has one bit for each 8 bytes, so this gives each page one bit. No page is under 4 KiB. */
static uintptr_t page_key(uintptr_t address) {
    return address / 4096 * 8;
}

static void add_pages(struct lb_set *set, struct lb_range range) {
    for (uintptr_t page = range.low; page < range.high; page += 4096)
        lb_set_add(set, page_key(page));
}

static void list(struct lb_range *ranges, size_t *count, struct lb_range range) {
    if (*count < MOST_LISTED)
        ranges[(*count)++] = range;
    else
        lb_note_incomplete();
}

static size_t chunk_bytes(uintptr_t chunk) {
    return LB_AT(size_t, chunk, 8) & ~(size_t)CHUNK_FLAGS;
}

/* Whether the chunks' sizes lead to the end of the heap. They may not, if another thread was
 * splitting a chunk when the copy was made. */
static bool chunks_add_up(struct lb_range heap) {
    uintptr_t chunk = heap.low;
    /* A full heap ends in two fenceposts, which are smaller than a chunk. */
    while (chunk + LEAST_CHUNK + CHUNK_HEAD <= heap.high) {
        size_t bytes = chunk_bytes(chunk);
        if (bytes < LEAST_CHUNK || bytes % 16 || bytes > heap.high - chunk)
            return false;
        chunk += bytes;
        lb_progress++;
    }
    return chunk > heap.low;
}

static void add_heap(struct lb_range heap) {
    for (uintptr_t chunk = heap.low, next; chunk + LEAST_CHUNK <= heap.high; chunk = next) {
        next = chunk + chunk_bytes(chunk);
        if (next < chunk + LEAST_CHUNK || next + CHUNK_HEAD > heap.high)
            break;
        lb_progress++;
        if (!(LB_AT(size_t, next, 8) & PREVIOUS_IN_USE))
            continue;
        lb_set_add(&chunks, chunk);
        if (next - chunk >= SMALL_CHUNK)
            list(large, &large_count, (struct lb_range){chunk + CHUNK_HEAD, next + 8});
    }
    add_pages(&heap_pages, (struct lb_range){heap.low & -4096ul, heap.high});
    list(small_block_areas, &area_count, heap);
}

/* Each try_ function returns the end of the structure that it recognises at `start`, or 0. */
static uintptr_t try_thread_heap(uintptr_t start, uintptr_t limit) {
    size_t bytes = LB_AT(size_t, start, 16), writable = LB_AT(size_t, start, 24);
    if (start % GLIBC_HEAP || !bytes || bytes % 4096 || bytes > writable ||
        writable > LB_MIN(GLIBC_HEAP, limit - start))
        return 0;
    /* The headers before the first chunk differ between releases. */
    for (uintptr_t first = start + 32; first < start + LARGEST_ARENA_STATE; first += 16)
        if (chunks_add_up((struct lb_range){first, start + bytes})) {
            add_heap((struct lb_range){first, start + bytes});
            return start + bytes;
        }
    return 0;
}

static uintptr_t try_mapped_chunk(uintptr_t start, uintptr_t limit) {
    size_t bytes = chunk_bytes(start);
    if (LB_AT(size_t, start, 0) || (LB_AT(size_t, start, 8) & CHUNK_FLAGS) != MAPPED_ALONE ||
        !bytes || bytes % lb_config.page || bytes > limit - start)
        return 0;
    list(large, &large_count, (struct lb_range){start + CHUNK_HEAD, start + bytes});
    add_pages(&heap_pages, (struct lb_range){start, start + bytes});
    return start + bytes;
}

static size_t block_bytes(const struct pool *pool) {
    return (pool->size_class + 1) * 16;
}

static uintptr_t try_pool(uintptr_t start, uintptr_t limit) {
    const struct pool *pool = (void *)start;
    if (!pool_bytes || start % pool_bytes || pool_bytes > limit - start || pool->size_class >= 32 ||
        pool->last_offset != pool_bytes - block_bytes(pool) || pool->next_offset > pool_bytes ||
        pool->next_offset < POOL_HEAD || (pool->next_offset - POOL_HEAD) % block_bytes(pool))
        return 0;
    add_pages(&pool_pages, (struct lb_range){start, start + pool_bytes});
    list(small_block_areas, &area_count, (struct lb_range){start, start + pool_bytes});
    return start + pool_bytes;
}

static void read_region(void *argument) {
    const struct lb_region *region = argument;
    uintptr_t at = region->range.low, limit = region->range.high;
    if (region->is_heap && chunks_add_up(region->range))
        return add_heap(region->range);
    if (region->is_heap && lb_job->usable_size && lb_job->pool_count < LB_MOST_POOLS)
        lb_job->pools[lb_job->pool_count++] = region->range; /* tcmalloc's */
    while (at < limit && lb_has_time()) {
        uintptr_t end = 0;
        if (lb_is_resident(at))
            end = try_pool(at, limit) ?: try_mapped_chunk(at, limit) ?: try_thread_heap(at, limit);
        at = end ?: at + 4096;
    }
}

/* Targets must not overlap, and a tensor tells more than the GPU segment around it, so the segment
 * is dropped. The targets must be sorted. */
static void drop_segments_of_tensors(void) {
    struct lb_target *targets = lb_job->targets;
    size_t kept = 0;
    for (size_t at = 0; at < lb_job->target_count; at++) {
        const struct lb_target *last = &targets[kept - !!kept];
        bool overlaps = kept && targets[at].range.low < last->range.high;
        if (overlaps && last->kind == LB_DEVICE && targets[at].kind == LB_POOLED)
            kept--;
        else if (overlaps && last->kind == LB_POOLED && targets[at].kind == LB_DEVICE)
            continue;
        targets[kept++] = targets[at];
    }
    lb_job->target_count = kept;
}

void lb_find_blocks(void) {
    large = lb_scratch(MOST_LISTED * sizeof *large);
    small_block_areas = lb_scratch(MOST_LISTED * sizeof *small_block_areas);
    pool_bytes = !lb_job->has_python ? 0 : lb_python.version == 0x0309 ? 4096 : 16384;
    for (struct lb_region *region = lb_regions; region < lb_regions + lb_region_count; region++)
        if (region->is_writable && region->is_anonymous && !lb_try(read_region, region))
            lb_note_incomplete();
    lb_sort_ranges(lb_job->targets, lb_job->target_count, sizeof *lb_job->targets);
    drop_segments_of_tensors();
    lb_sort_ranges(lb_job->pools, lb_job->pool_count, sizeof *lb_job->pools);
}

bool lb_is_in_known_heap(uintptr_t page) {
    return lb_set_has(&heap_pages, page_key(page)) || lb_set_has(&pool_pages, page_key(page));
}

bool lb_is_in_other_heap(uintptr_t page) {
    const struct lb_job *job = lb_job;
    return lb_search_ranges(job->pools, job->pool_count, sizeof *job->pools, page) >= 0 ||
           lb_search_ranges(job->targets, job->target_count, sizeof *job->targets, page) >= 0;
}

static bool in_pool(uintptr_t address, struct lb_range *block) {
    const struct pool *pool = (void *)(address & -pool_bytes);
    uint32_t offset = address % pool_bytes, bytes = block_bytes(pool);
    block->low = address - (offset - POOL_HEAD) % bytes;
    block->high = block->low + bytes;
    return pool->used && offset >= POOL_HEAD && offset < pool->next_offset;
}

/* A chunk's last word is also the first word of the next chunk's header, which is where malloc's
 * own lists point. So a pointer to that word does not keep the block. */
static bool in_glibc(uintptr_t address, struct lb_range *block) {
    uintptr_t chunk = lb_set_at_or_below(&chunks, address, SMALL_CHUNK);
    long at = chunk ? -1 : lb_search_ranges(large, large_count, sizeof *large, address);
    if (chunk)
        *block = (struct lb_range){chunk + CHUNK_HEAD, chunk + chunk_bytes(chunk) + 8};
    if (chunk && lb_within((struct lb_range){block->low, block->high - 8}, (void *)address))
        return true;
    /* The chunk that was found may be the last of a heap that lies just below an mmapped chunk. */
    if (at < 0)
        at = lb_search_ranges(large, large_count, sizeof *large, address);
    if (at >= 0)
        *block = large[at];
    return at >= 0 && address < (block->high & -16ul);
}

static void ask_allocator(void *argument) {
    struct lb_range *block = argument;
    block->high = block->low + lb_job->usable_size((void *)block->low);
}

/* The allocator tells a block's size but not its start, so the address is assumed to be the
 * start. */
static bool in_other_allocator(uintptr_t address, struct lb_range *block) {
    *block = (struct lb_range){address, address};
    if (address % 8 || !lb_job->usable_size || lb_set_has(&asked_pages, page_key(address)) ||
        lb_search_ranges(lb_job->pools, lb_job->pool_count, sizeof *lb_job->pools, address) < 0 ||
        !lb_try(ask_allocator, block))
        return false;
    size_t bytes = block->high - block->low;
    if (!bytes || bytes > LARGEST_ASKED || !lb_can_read(address, bytes))
        return false;
    /* Remember these pages, or each pointer into a large block would have the block scanned
     * again. */
    add_pages(&asked_pages, (struct lb_range){(address + 4096) & -4096ul, block->high & -4096ul});
    return true;
}

bool lb_block_at(uintptr_t address, struct lb_range *block) {
    if (lb_set_has(&pool_pages, page_key(address)))
        return in_pool(address, block);
    if (lb_set_has(&heap_pages, page_key(address)))
        return in_glibc(address, block);
    long at =
        lb_search_ranges(lb_job->targets, lb_job->target_count, sizeof *lb_job->targets, address);
    if (at >= 0)
        *block = lb_job->targets[at].range;
    return at >= 0 || in_other_allocator(address, block);
}

static void each_in_pool(const struct pool *pool, void (*visit)(struct lb_range)) {
    uintptr_t start = (uintptr_t)pool, bytes = block_bytes(pool);
    for (uintptr_t at = start + POOL_HEAD; pool->used && at < start + pool->next_offset;
         at += bytes)
        visit((struct lb_range){at, at + bytes});
}

static void each_in_heap(struct lb_range heap, void (*visit)(struct lb_range)) {
    for (uintptr_t chunk = heap.low; chunk + LEAST_CHUNK + CHUNK_HEAD <= heap.high;) {
        uintptr_t next = chunk + chunk_bytes(chunk);
        if (next - chunk < SMALL_CHUNK && lb_set_has(&chunks, chunk))
            visit((struct lb_range){chunk + CHUNK_HEAD, next + 8});
        chunk = next;
        lb_progress++;
    }
}

/* Visits every block of glibc and CPython, including some that are free but cached. */
void lb_each_block(void (*visit)(struct lb_range)) {
    for (size_t i = 0; i < area_count && lb_has_time(); i++, lb_progress++)
        if (lb_set_has(&pool_pages, page_key(small_block_areas[i].low)))
            each_in_pool((void *)small_block_areas[i].low, visit);
        else
            each_in_heap(small_block_areas[i], visit);
    for (size_t i = 0; i < large_count && lb_has_time(); i++, lb_progress++)
        visit(large[i]);
}
