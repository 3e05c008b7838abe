/* Works out which rows are of objects that CPython's free lists may reuse.
 *
 * Free lists pass dead dicts, lists, tuples and floats to their next user without telling the
 * allocator. The request and line in such a row may then be those of an innocent first user. A
 * block's type is known only after it has been filled in, so rows wait here until then, and are
 * presumed recyclable meanwhile. */
#include "interpreter.h"
#include "lookup/lookup.h"

static const lb_object *recycled_types[16];

void lb_python_find_recycled_types(void) {
    static const struct {
        const char *name;
        uint32_t from, to;
    } types[] = {{"PyDict_Type", 0, 0xffff},           {"PyList_Type", 0, 0xffff},
                 {"PyTuple_Type", 0, 0xffff},          {"PySlice_Type", 0, 0xffff},
                 {"PyContext_Type", 0, 0xffff},        {"PyFrame_Type", 0, 0x030a},
                 {"PyLong_Type", 0x030e, 0xffff},      {"PyRange_Type", 0x030e, 0xffff},
                 {"PyMethod_Type", 0x030e, 0xffff},    {"PyCFunction_Type", 0x030e, 0xffff},
                 {"PyCMethod_Type", 0x030e, 0xffff},   {"PyListIter_Type", 0x030e, 0xffff},
                 {"PyTupleIter_Type", 0x030e, 0xffff}, {"PyRangeIter_Type", 0x030e, 0xffff},
                 {"PyComplex_Type", 0x030f, 0xffff}};
    size_t count = 0;
    for (size_t i = 0; i < LB_COUNT(types); i++)
        if (types[i].from <= lb_python.version && lb_python.version <= types[i].to)
            count += !!(recycled_types[count] = lb_real_dlsym(lb_python.handle, types[i].name));
}

static LB_PER_FILE struct {
    struct waiting {
        struct lb_row *row;
        uint32_t id;
    } rows[16];
    unsigned next, count;
} ungraded;

__attribute__((no_sanitize("thread"))) static bool is_recyclable(const struct lb_row *row) {
    enum { FLOAT_BYTES = 24 };
    const lb_object *plain = (void *)row->address, *collected = plain + 1; /* after a GC header */
    if (row->size < FLOAT_BYTES || plain->type == lb_python.PyUnicode_Type ||
        plain->type == lb_python.PyBytes_Type)
        return false;
    if (row->size == FLOAT_BYTES || row->size == lb_python.layout->small_keys_bytes)
        return true;
    for (const lb_object **type = recycled_types; *type; type++)
        if (plain->type == *type || (row->size >= 32 && collected->type == *type))
            return true;
    return false;
}

static void grade(struct waiting *waiting) {
    struct lb_row *row = waiting->row;
    if (row && row->id == waiting->id && !row->died && !is_recyclable(row))
        row->flags &= ~LB_ROW_RECYCLABLE;
    waiting->row = NULL;
}

void lb_python_grade_later(struct lb_row *row) {
    LB_NEEDS_LOCK();
    struct waiting *oldest = &ungraded.rows[ungraded.next++ % LB_COUNT(ungraded.rows)];
    grade(oldest);
    row->flags |= LB_ROW_RECYCLABLE;
    *oldest = (struct waiting){row, row->id};
    ungraded.count++;
}

void lb_python_grade_now(void) {
    LB_NEEDS_LOCK();
    for (size_t i = 0; ungraded.count && i < LB_COUNT(ungraded.rows); i++)
        grade(&ungraded.rows[i]);
    ungraded.count = 0;
}
