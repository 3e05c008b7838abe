/* Anonymous mappings. Every one gets a row, with no sampling, and munmap may trim or split it. */
#include "lookup/lookup.h"
#include "rows.h"

/* Rows in descending order of address: the kernel hands out addresses downwards, so most are
 * appended. */
static LB_PER_FILE struct {
    struct lb_row **rows;
    size_t count, capacity;
    uint64_t recent[4];
    unsigned made;
} mapped;

/* The index of the first row that starts below `address`. */
static size_t first_below(uint64_t address) {
    LB_NEEDS_LOCK();
    size_t low = 0, high = mapped.count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (mapped.rows[middle]->address < address)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

static void insert(struct lb_row *row) {
    if (mapped.count == mapped.capacity) {
        size_t capacity = mapped.capacity ? mapped.capacity * 2 : 512;
        struct lb_row **rows = lb_private_memory(capacity * sizeof *rows);
        if (!rows) {
            lb_header->dropped++;
            lb_end_row(row);
            return;
        }
        if (mapped.count)
            memcpy(rows, mapped.rows, mapped.count * sizeof *rows);
        lb_release_private_memory(mapped.rows, mapped.capacity * sizeof *rows);
        mapped.rows = rows;
        mapped.capacity = capacity;
    }
    size_t at = first_below(row->address);
    memmove(mapped.rows + at + 1, mapped.rows + at, (mapped.count++ - at) * sizeof row);
    mapped.rows[at] = row;
}

static void unmap_rows(uint64_t low, uint64_t high) {
    for (size_t at; (at = first_below(high)) < mapped.count;) {
        struct lb_row *row = mapped.rows[at];
        uint64_t end = row->address + row->size;
        if (end <= low)
            break;
        struct lb_row *above = end > high ? lb_copy_row(row, high, end - high) : NULL;
        if (row->address < low) {
            lb_lower_level(row, low, LB_MIN(end, high) - low);
            lb_publish_level(row);
            lb_resize_row(row, low - row->address);
        } else {
            memmove(mapped.rows + at, mapped.rows + at + 1, (--mapped.count - at) * sizeof row);
            lb_resize_row(row, LB_MIN(end, high) - row->address);
            lb_end_row(row);
        }
        if (above)
            insert(above);
    }
}

static uint64_t whole_pages(uint64_t bytes) {
    return (bytes + lb_config.page - 1) & ~(lb_config.page - 1);
}

/* Mapped is not resident. By the time a few more have been made, a mapping has been touched if it
 * is going to be, so each new one measures an older one, at a few spots spread over it. */
static void probe_older_mapping(uint64_t newest) {
    uint64_t *slot = &mapped.recent[mapped.made++ % LB_COUNT(mapped.recent)], address = *slot;
    *slot = newest;
    size_t at = first_below(address + 1);
    if (at == mapped.count || mapped.rows[at]->address != address)
        return;
    struct lb_row *row = mapped.rows[at];
    unsigned char pages[256];
    size_t total = row->size / lb_config.page, run = LB_MIN(total, sizeof pages);
    size_t spots = total > 4 * run ? 4 : 1, resident = 0;
    for (size_t spot = 0; spot < spots; spot++) {
        if (mincore((void *)(address + total / spots * spot * lb_config.page), run * lb_config.page,
                    pages))
            return;
        for (size_t page = 0; page < run; page++)
            resident += pages[page] & 1;
    }
    row->resident = resident * 100 / (run * spots);
    row->flags |= LB_ROW_PROBED;
}

static enum lb_kind kind_of_mapping(const void *caller) {
    static struct lb_range jvm;
    struct lb_module module;
    if (lb_thread.foreign_mmap)
        return lb_thread.foreign_mmap - 1;
    if (lb_within(lb_config.allocator, caller))
        return LB_ALLOCATOR;
    if (!jvm.high && lb_find_module(caller, &module) && strstr(module.path, "/libjvm.so"))
        jvm = module.range;
    return lb_within(jvm, caller) ? LB_JVM : LB_MMAP;
}

struct lb_row *lb_begin_mapping(size_t length, const void *caller) {
    LB_ENTER_OR_RETURN(NULL);
    enum lb_kind kind = kind_of_mapping(caller);
    return kind < LB_KINDS ? lb_begin_row(kind, whole_pages(length), 1) : NULL;
}

/* The new mapping replaces whatever lay there. `row` may be NULL, and `address` MAP_FAILED. */
void lb_finish_mapping(struct lb_row *row, void *address, size_t length) {
    __attribute__((cleanup(lb_leave))) struct lb_visit visit = lb_enter_open_file();
    lb_count_users(row ? -1 : 0);
    if (!visit.inside)
        return;
    lb_lock();
    if (address != MAP_FAILED)
        unmap_rows((uintptr_t)address, (uintptr_t)address + whole_pages(length));
    if (row) {
        if (address == MAP_FAILED) {
            /* Probing for a free address fails routinely; only a lack of memory is news. */
            if (visit.error == ENOMEM)
                lb_confirm_row(row, true);
            lb_end_row(row);
        } else {
            row->address = (uintptr_t)address;
            lb_confirm_row(row, false);
            bool direct = row->kind == LB_MMAP;
            insert(row);
            if (direct && !LB_LOAD(lb_config.is_sandboxed))
                probe_older_mapping((uintptr_t)address);
        }
    }
    lb_unlock();
}

/* An allocator maps its first memory before the shim has started, so those calls wait here. */
static struct {
    struct early_call {
        void *address;
        size_t length;
        const void *caller; /* NULL for munmap */
    } calls[64];
    unsigned count;
    bool over;
} early;

void lb_note_early_mapping(void *address, size_t length, const void *caller) {
    if (LB_ATTACHED || LB_LOAD(early.over) || address == MAP_FAILED)
        return;
    unsigned at = __atomic_fetch_add(&early.count, 1, __ATOMIC_RELAXED);
    if (at < LB_COUNT(early.calls))
        early.calls[at] = (struct early_call){address, length, caller};
}

void lb_replay_early_mappings(void) {
    LB_STORE(early.over, true);
    unsigned count = LB_LOAD(early.count);
    if (count > LB_COUNT(early.calls))
        return; /* an munmap may be missing */
    for (struct early_call *call = early.calls; call < early.calls + count; call++) {
        if (!call->caller)
            lb_finish_mapping(NULL, call->address, call->length);
        else if (lb_within(lb_config.allocator, call->caller))
            lb_finish_mapping(lb_begin_mapping(call->length, call->caller), call->address,
                              call->length);
    }
}

static struct lb_row *row_holding(const void *address) {
    size_t at = first_below((uintptr_t)address + 1);
    struct lb_row *row = at < mapped.count ? mapped.rows[at] : NULL;
    return row && row->address + row->size > (uintptr_t)address ? row : NULL;
}

/* The mapping that this Python object lies in is the interpreter's own. */
void lb_mark_arena(const void *object) {
    LB_ENTER_OR_RETURN();
    lb_lock();
    struct lb_row *row = row_holding(object);
    if (row && row->kind == LB_MMAP) {
        lb_correct_level(row, -row->size);
        lb_header->live[LB_MMAP] -= row->size;
        lb_header->live[row->kind = LB_ARENA] += row->size;
    }
    lb_unlock();
}

/* Takes the rows of a recorded mapping away before it moves. */
bool lb_lift_mapping(void *address, size_t length) {
    LB_ENTER_OR_RETURN(false);
    lb_lock();
    bool recorded = row_holding(address);
    if (recorded)
        unmap_rows((uintptr_t)address, (uintptr_t)address + whole_pages(length));
    lb_unlock();
    return recorded;
}
