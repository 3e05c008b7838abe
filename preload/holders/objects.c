/* Recognises and reads CPython's objects. It runs no Python code and changes no reference count. */
#include "walk.h"

#define CACHED_TYPES (1 << 14)
#define MOST_KEYS 4096 /* a larger dict is data, and is not searched */
#define COLLECTOR_HEAD 16
/* A free block starts with a pointer where an object has its reference count, so a larger value is
 * not a count. */
#define MOST_REFERENCES (1l << 33)
#define LOWEST_PROGRAM (4 << 20)
#define DEBUG_PADDING 0xfdfdfdfd /* ends the 16 bytes that the debug allocator puts first */
enum { HAS_PREHEADER = 3 << 3, IS_READY = 1 << 12 };
#define IS_TYPE (1ul << 31)
/* These offsets have not changed since CPython 3.9. */
enum { SIZE = 16, SET_USED = 24 };
enum { DEQUE_LIMIT = 64, LRU_DICT = 72, LRU_LIMIT = 96 };

lb_object *lb_modules;
struct lb_set lb_cache_keys;
static lb_object *collector[LB_COLLECTOR_FUNCTIONS];

/* A full collection that waits for this many new objects never comes. */
#define NEVER 1e9

void lb_remember_interpreter(lb_object *modules, lb_object *const *functions) {
    /* The copy calls these, so they must not have been replaced by the server's own code. */
    for (size_t i = 0; i < LB_COLLECTOR_FUNCTIONS; i++)
        if (strcmp(lb_type_of(functions[i])->name, "builtin_function_or_method"))
            return;
    for (size_t i = 0; i < LB_COLLECTOR_FUNCTIONS; i++)
        lb_python.Py_IncRef(collector[i] = functions[i]);
    lb_python.Py_IncRef(lb_modules = modules);
}

static lb_object *ask_collector(enum lb_collector_function function) {
    return lb_python.PyObject_CallFunctionObjArgs(collector[function], NULL);
}

/* Disables the collector in the copy. Naming hops creates a few dicts, which could start a
 * collection and so run the server's finalizers. */
void lb_quiet_collector(void) {
    lb_object *was_on = ask_collector(LB_GC_IS_ENABLED);
    ask_collector(LB_GC_DISABLE);
    lb_object *thresholds = ask_collector(LB_GC_THRESHOLDS);
    double wait = 1;
    for (int generation = 0; generation < 3; generation++) {
        long threshold = lb_python.PyLong_AsLong(lb_python.PyTuple_GetItem(thresholds, generation));
        wait *= generation ? LB_MAX(threshold, 1) : threshold;
    }
    if (lb_python.PyObject_IsTrue(was_on) > 0 && wait > 0 && wait < NEVER)
        lb_job->answer->flags |= LB_WALK_COLLECTOR_IS_ON;
    lb_job->answer->frozen = lb_python.PyLong_AsLong(ask_collector(LB_GC_FREEZE_COUNT));
}

/* Asks Arrow how many bytes it has in use, since its allocator's blocks have no rows. The function
 * that is called only reads a counter. */
void lb_ask_arrow(void *globals) {
    lb_object *function = lb_lookup(globals, "total_allocated_bytes");
    const char *kind = function ? lb_type_of(function)->name : "";
    lb_object *bytes = strstr(kind, "_function_or_method")
                           ? lb_python.PyObject_CallFunctionObjArgs(function, NULL)
                           : NULL;
    if (lb_is_a(bytes, LB_IS_INT))
        lb_job->answer->arrow_bytes = lb_python.PyLong_AsUnsignedLongLongMask(bytes);
}

static bool is_named(const struct lb_type *type, const char *name) {
    return !strcmp(type->name, name);
}

static bool is_from(const struct lb_type *type, const char *package) {
    char name[32];
    lb_object *module = type->flags & LB_HEAP_TYPE ? lb_lookup(type->dict, "__module__") : NULL;
    if (!lb_is_a(module, LB_IS_STR))
        return false;
    lb_python_encode(module, name, sizeof name);
    return !strncmp(name, package, strlen(package));
}

static enum lb_shape find_shape(const struct lb_type *type) {
    static const struct {
        const char *name, *package;
        enum lb_shape shape;
    } known[] = {
        {"list", NULL, LB_SHAPE_CONTAINER},
        {"tuple", NULL, LB_SHAPE_CONTAINER},
        {"dict", NULL, LB_SHAPE_CONTAINER},
        {"bytearray", NULL, LB_SHAPE_BUFFER},
        {"bytes", NULL, LB_SHAPE_BUFFER},
        {"str", NULL, LB_SHAPE_BUFFER},
        {"array.array", NULL, LB_SHAPE_BUFFER},
        {"numpy.ndarray", NULL, LB_SHAPE_ARRAY},
        {"set", NULL, LB_SHAPE_SET},
        {"frozenset", NULL, LB_SHAPE_SET},
        {"collections.deque", NULL, LB_SHAPE_DEQUE},
        {"functools._lru_cache_wrapper", NULL, LB_SHAPE_LRU_CACHE},
        {"Cache", "cachetools", LB_SHAPE_CACHETOOLS},
        {"type", NULL, LB_SHAPE_CLASS},
        {"function", NULL, LB_SHAPE_FUNCTION},
        {"method", NULL, LB_SHAPE_METHOD},
        {"cell", NULL, LB_SHAPE_CELL},
        {"frame", NULL, LB_SHAPE_FRAME},
        {"generator", NULL, LB_SHAPE_COROUTINE},
        {"coroutine", NULL, LB_SHAPE_COROUTINE},
        {"async_generator", NULL, LB_SHAPE_COROUTINE},
        {"_asyncio.Task", NULL, LB_SHAPE_TASK},
        {"Thread", "threading", LB_SHAPE_THREAD},
        {"_thread._local", NULL, LB_SHAPE_THREAD_LOCAL},
        {"weakref", NULL, LB_SHAPE_WEAK},
        {"weakproxy", NULL, LB_SHAPE_WEAK},
        {"weakcallableproxy", NULL, LB_SHAPE_WEAK},
        {"weakref.ReferenceType", NULL, LB_SHAPE_WEAK},
        {"weakref.ProxyType", NULL, LB_SHAPE_WEAK},
        {"weakref.CallableProxyType", NULL, LB_SHAPE_WEAK},
    };
    for (; type; type = type->base)
        for (size_t i = 0; i < LB_COUNT(known); i++) {
            /* A class written in Python may have any name, so its `__module__` must match too. */
            if (is_named(type, known[i].name) &&
                (known[i].package ? is_from(type, known[i].package)
                                  : strchr(type->name, '.') || !(type->flags & LB_HEAP_TYPE)))
                return known[i].shape;
        }
    return LB_SHAPE_OTHER;
}

static struct known_type {
    const struct lb_type *type;
    uint8_t shape;
    bool has_shape;
} *known_types;

static struct known_type *cell_for(const struct lb_type *type) {
    known_types = known_types ?: lb_scratch(CACHED_TYPES * sizeof *known_types);
    return &known_types[(uintptr_t)type / 16 % CACHED_TYPES];
}

static bool is_type(const struct lb_type *type) {
    if (!type || (uintptr_t)type % 8)
        return false;
    if (cell_for(type)->type == type)
        return true;
    const struct lb_type *at = type;
    for (int level = 0; (void *)at != lb_python.PyType_Type; level++) {
        if (level == 4 || !lb_can_read((uintptr_t)at, sizeof *at) || !(at->flags & IS_READY) ||
            !at->object.references || (level && !(at->flags & IS_TYPE)))
            return false;
        at = lb_type_of(&at->object);
    }
    *cell_for(type) = (struct known_type){.type = type};
    return true;
}

enum lb_shape lb_shape_of(const lb_object *object) {
    const struct lb_type *type = lb_type_of(object);
    struct known_type *known = cell_for(type);
    if (known->type != type || !known->has_shape) {
        enum lb_shape shape = find_shape(type);
        *known = (struct known_type){type, shape, true};
    }
    return known->shape;
}

bool lb_is_object(const void *address) {
    const lb_object *object = address;
    return !((uintptr_t)address % 8) &&
           (lb_is_in_known_heap((uintptr_t)address) ||
            lb_can_read((uintptr_t)address, sizeof *object)) &&
           object->references && is_type(lb_type_of(object));
}

bool lb_is_a(const void *address, unsigned long flag) {
    return lb_is_object(address) && lb_type_of(address)->flags & flag;
}

size_t lb_header_bytes(const struct lb_type *type) {
    bool has_preheader = lb_python.version >= 0x030b && type->flags & HAS_PREHEADER;
    return (type->flags & LB_HAS_COLLECTOR ? COLLECTOR_HEAD : 0) + (has_preheader ? 16 : 0);
}

/* Whether the word can be a reference count. An array of pointers to types looks like an object,
 * except that it has an address here. */
static bool is_a_count(intptr_t word) {
    return word > 0 && word < MOST_REFERENCES && (word < LOWEST_PROGRAM || !lb_can_read(word, 1));
}

/* A real object is either in none of the collector's lists, or the next object in its list points
 * back at it. */
static bool has_sound_links(const lb_object *object) {
    uintptr_t head = (uintptr_t)object - COLLECTOR_HEAD, next = LB_AT(uintptr_t, head, 0) & ~3ul;
    if (!next)
        return !(LB_AT(uintptr_t, head, 8) & ~3ul);
    return lb_can_read(next, COLLECTOR_HEAD) && (LB_AT(uintptr_t, next, 8) & ~3ul) == head;
}

/* Whether the object fits in its block. A str is exempt, as it is allocated shorter than its type's
 * basic size. */
static bool fits_in(const lb_object *object, size_t room) {
    const struct lb_type *type = lb_type_of(object);
    if (type->flags & LB_IS_STR || type->basic_size > room)
        return type->flags & LB_IS_STR;
    return !(type->flags & LB_IS_TUPLE) || LB_AT(size_t, object, SIZE) <= room / 8;
}

lb_object *lb_object_in(struct lb_range block) {
    if (!lb_job->has_python || !(lb_is_in_known_heap(block.low) || lb_can_read(block.low, 64)))
        return NULL;
    if (block.low + 16 <= block.high && LB_AT(uint32_t, block.low, 12) == DEBUG_PADDING)
        block.low += 16;
    for (size_t offset = 0; offset <= 32 && block.low + offset + 16 <= block.high; offset += 16) {
        lb_object *object = (lb_object *)(block.low + offset);
        const struct lb_type *type = lb_type_of(object);
        if (!is_type(type) || offset != lb_header_bytes(type))
            continue;
        /* Stop at the first type pointer: if this object is dead, a later offset is not an object
         * either. */
        bool is_sound = is_a_count(object->references) &&
                        fits_in(object, block.high - (uintptr_t)object) &&
                        (!(type->flags & LB_HAS_COLLECTOR) || has_sound_links(object));
        return is_sound ? object : NULL;
    }
    return NULL;
}

/* A tuple in CPython's free list keeps its type. Its reference count is 0 or, from 3.14, the link
 * to the next. The other free lists are too short to be taken for a leak. */
bool lb_is_dead_tuple(struct lb_range block) {
    const lb_object *object = (lb_object *)(block.low + COLLECTOR_HEAD);
    return lb_job->has_python && lb_can_read((uintptr_t)object, SIZE + 8) &&
           object->type == lb_python.PyTuple_Type && !is_a_count(object->references) &&
           (uintptr_t)object + lb_type_of(object)->basic_size + 8 * LB_AT(size_t, object, SIZE) ==
               block.high;
}

/* CPython 3.12.0 to 3.12.6 never free an interned string. Later versions do that only to names. */
bool lb_is_immortal_string(const lb_object *object) {
    enum { STRING_STATE = 32, INTERNED = 3, IMMORTAL = 2 };
    return object->type == lb_python.PyUnicode_Type &&
           (LB_AT(uint8_t, object, STRING_STATE) & INTERNED) == IMMORTAL;
}

bool lb_is_module(const lb_object *object) {
    const struct lb_type *type = lb_type_of(object);
    while (type && &type->object != lb_python.PyModule_Type)
        type = type->base;
    return type;
}

bool lb_is_collected(lb_object *object) {
    const struct lb_type *type = lb_type_of(object);
    return type->flags & LB_HAS_COLLECTOR && type->traverse &&
           (!type->is_collected || type->is_collected(object));
}

intptr_t lb_tuple_length(const lb_object *tuple) {
    return lb_is_a(tuple, LB_IS_TUPLE) ? LB_AT(intptr_t, tuple, SIZE) : 0;
}

lb_object *lb_tuple_item(const lb_object *tuple, intptr_t index) {
    bool is_there = index >= 0 && index < lb_tuple_length(tuple);
    return is_there ? lb_python.PyTuple_GetItem((lb_object *)tuple, index) : NULL;
}

/* Finds a key by a linear search. Hashing would allocate, and comparing could call the server's
 * code. */
static lb_object *search(lb_object *dict, const char *wanted) {
    lb_object *key, *value;
    intptr_t at = 0, length = strlen(wanted);
    char text[64];
    while (lb_python.PyDict_Next(dict, &at, &key, &value))
        if (key->type == lb_python.PyUnicode_Type && LB_AT(intptr_t, key, SIZE) == length) {
            lb_python_encode(key, text, sizeof text);
            if (!strcmp(text, wanted))
                return value;
        }
    return NULL;
}

lb_object *lb_lookup(lb_object *dict, const char *wanted) {
    bool is_small = lb_is_a(dict, LB_IS_DICT) && LB_AT(intptr_t, dict, SIZE) <= MOST_KEYS;
    return is_small ? search(dict, wanted) : NULL;
}

lb_object *lb_module_named(const char *name) {
    lb_object *module = search(lb_modules, name);
    return module && lb_is_module(module) ? module : NULL;
}

/* From 3.11 an instance may have no dict until it is asked for one, so this may allocate. */
lb_object *lb_attributes_of(lb_object *object) {
    if (lb_type_of(object)->flags & IS_TYPE)
        return ((struct lb_type *)object)->dict;
    lb_object **dict = lb_python._PyObject_GetDictPtr(object);
    return dict && lb_is_a(*dict, LB_IS_DICT) ? *dict : NULL;
}

static int64_t integer_attribute(lb_object *object, const char *name) {
    lb_object *value = lb_lookup(lb_attributes_of(object), name);
    return lb_is_a(value, LB_IS_INT) ? (int64_t)lb_python.PyLong_AsUnsignedLongLongMask(value) : -1;
}

static int64_t elements_of(const struct lb_array *array) {
    int64_t count = 1;
    for (int axis = 0; axis < array->axes; axis++)
        count *= array->lengths[axis];
    return count;
}

/* Returns the number of items, or -1 if the object is not a container. */
int64_t lb_items_in(lb_object *object) {
    switch (lb_shape_of(object)) {
    case LB_SHAPE_CONTAINER:
    case LB_SHAPE_BUFFER:
    case LB_SHAPE_DEQUE:
        return LB_AT(intptr_t, object, SIZE);
    case LB_SHAPE_ARRAY:
        return elements_of((void *)object);
    case LB_SHAPE_SET:
        return LB_AT(intptr_t, object, SET_USED);
    case LB_SHAPE_LRU_CACHE:
        object = LB_AT(lb_object *, object, LRU_DICT);
        return lb_is_a(object, LB_IS_DICT) ? LB_AT(intptr_t, object, SIZE) : -1;
    case LB_SHAPE_CACHETOOLS:
        return integer_attribute(object, "_Cache__currsize");
    default:
        return -1;
    }
}

int64_t lb_limit_of(lb_object *object) {
    switch (lb_shape_of(object)) {
    case LB_SHAPE_DEQUE:
        return LB_AT(intptr_t, object, DEQUE_LIMIT);
    case LB_SHAPE_LRU_CACHE:
        return lb_items_in(object) < 0 ? -1 : LB_AT(intptr_t, object, LRU_LIMIT);
    case LB_SHAPE_CACHETOOLS:
        return integer_attribute(object, "_Cache__maxsize");
    default:
        return -1;
    }
}

static bool has_a_length(const struct lb_type *type) {
    while (type && type->flags & LB_HEAP_TYPE && !lb_lookup(type->dict, "__len__"))
        type = type->base;
    return type && type->flags & LB_HEAP_TYPE;
}

/* A container that is written in Python keeps its limit in an attribute, under one of a few usual
 * names. On an object with no length, such a number is about something else, like a batch. */
int64_t lb_stated_limit_of(lb_object *object) {
    static const char *const names[] = {"maxlen",   "max_len",   "max_length",  "maxsize",
                                        "max_size", "max_items", "max_entries", "capacity"};
    enum lb_shape shape = lb_shape_of(object);
    if (!(lb_type_of(object)->flags & LB_HEAP_TYPE) ||
        !(shape == LB_SHAPE_CONTAINER || shape == LB_SHAPE_SET ||
          (shape == LB_SHAPE_OTHER && has_a_length(lb_type_of(object)))))
        return -1;
    int64_t limit = -1;
    for (size_t i = 0; limit < 0 && i < 2 * LB_COUNT(names); i++) {
        char name[16] = "_";
        lb_copy_text(name + i % 2, sizeof name - 1, names[i / 2]);
        limit = integer_attribute(object, name);
    }
    return limit == INTPTR_MAX ? -1 : LB_MAX(limit, -1);
}

/* Notes a cache's keys. A cache refers to each key several times, so a key's reference count does
 * not show whether anything else refers to it. */
void lb_note_keys_of(lb_object *cache) {
    lb_object *key, *value, *dict = NULL;
    if (lb_shape_of(cache) == LB_SHAPE_LRU_CACHE)
        dict = LB_AT(lb_object *, cache, LRU_DICT);
    if (lb_shape_of(cache) == LB_SHAPE_CACHETOOLS)
        dict = lb_lookup(lb_attributes_of(cache), "_Cache__data");
    for (intptr_t at = 0;
         lb_is_a(dict, LB_IS_DICT) && lb_python.PyDict_Next(dict, &at, &key, &value); lb_progress++)
        lb_set_add(&lb_cache_keys, (uintptr_t)key);
}

/* From 3.14 the low bits of a frame's references are a tag. */
static lb_object *untagged(const void *frame, size_t offset) {
    lb_object *object = (lb_object *)(LB_AT(uintptr_t, frame, offset) & ~3ul);
    return lb_is_object(object) ? object : NULL;
}

const void *lb_code_of_frame(const void *frame) {
    lb_object *code = untagged(frame, lb_python.layout->frame_code);
    return code && code->type == lb_python.PyCode_Type ? code : NULL;
}

bool lb_variable(const void *frame, intptr_t index, lb_object **name, lb_object **value) {
    const struct lb_layout *layout = lb_python.layout;
    const uint16_t lists[] = {layout->code_variables, layout->code_cells, layout->code_free};
    const void *code = lb_code_of_frame(frame);
    for (intptr_t list = 0, at = index; code && list < 3 && lists[list]; list++) {
        const lb_object *names = LB_AT(lb_object *, code, lists[list]);
        if ((*name = lb_tuple_item(names, at))) {
            *value = untagged(frame, layout->frame_variables + 8 * index);
            return true;
        }
        at -= lb_tuple_length(names);
    }
    return false;
}
