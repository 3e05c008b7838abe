/* Describes each hop on a path: what it is, and the name by which its parent refers to it.
 *
 * A dict's keys are the server's data. A key is recorded only if it is the very string that
 * compiled code has: as a name, if the dict holds variables or attributes, or else as a literal. */
#include "stack/stack.h"
#include "walk.h"

#define MOST_KEYS 4096
enum { SIZE = 16, STRING_STATE = 32, INTERNED = 3, OBJECT = 6, OBJECT_OR_ERROR = 16 };
enum { METHOD_FUNCTION = 16, IS_COROUTINE = 0x80 };

struct lb_member {
    const char *name;
    int type;
    intptr_t offset;
    int flags;
    const char *documentation;
};

struct lb_getter {
    const char *name;
    lb_object *(*get)(lb_object *, void *);
    void *set;
    const char *documentation;
    void *closure;
};

static uint32_t text_of(const lb_object *string) {
    char text[512];
    if (!lb_is_a(string, LB_IS_STR))
        return 0;
    lb_python_encode(string, text, sizeof text);
    return lb_keep_text(text);
}

static lb_object *key_for(lb_object *dict, const lb_object *wanted) {
    lb_object *key, *value;
    if (!dict || LB_AT(intptr_t, dict, SIZE) > MOST_KEYS)
        return NULL;
    for (intptr_t at = 0; lb_python.PyDict_Next(dict, &at, &key, &value);)
        if (value == wanted && key->type == lb_python.PyUnicode_Type)
            return key;
    return NULL;
}

/* A module's top-level code is freed once it has run, so its names are not in lb_names_in_code.
 * They do stay interned. A keyword argument's name is only a literal. */
static bool looks_like_a_name(const lb_object *key) {
    char text[512];
    lb_python_encode(key, text, sizeof text);
    const char *letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789";
    return LB_AT(uint8_t, key, STRING_STATE) & INTERNED && !text[strspn(text, letters)];
}

static bool name_as_attribute(struct lb_hop *hop, const lb_object *key, bool is_a_global) {
    bool is_a_name =
        key &&
        (lb_set_has(&lb_names_in_code, (uintptr_t)key) ||
         ((is_a_global || lb_set_has(&lb_literals, (uintptr_t)key)) && looks_like_a_name(key)));
    hop->link = is_a_name ? LB_LINK_ATTRIBUTE : LB_LINK_ITEM;
    hop->name = is_a_name ? text_of(key) : 0;
    return key;
}

static bool link_as(struct lb_hop *hop, enum lb_link link, uint32_t name) {
    hop->link = link;
    hop->name = name;
    return true;
}

static bool name_as_member(struct lb_hop *hop, lb_object *parent, const lb_object *child) {
    for (const struct lb_type *type = lb_type_of(parent); type; type = type->base)
        for (const struct lb_member *member = type->members; member && member->name; member++)
            if ((member->type == OBJECT || member->type == OBJECT_OR_ERROR) &&
                LB_AT(lb_object *, parent, member->offset) == child)
                return link_as(hop, LB_LINK_ATTRIBUTE, lb_keep_text(member->name));
    return false;
}

/* These getters only return a field, so they are safe to call. Others may compute, or call the
 * server's audit hooks. */
static bool is_plain_getter(const struct lb_type *type, const char *name) {
    static const char *const plain[][2] = {
        {"BaseException", "args"},        {"BaseException", "__traceback__"},
        {"BaseException", "__context__"}, {"BaseException", "__cause__"},
        {"traceback", "tb_next"},         {"numpy.ndarray", "base"},
        {"_asyncio.Future", "_result"},   {"_asyncio.Future", "_exception"},
    };
    for (size_t i = 0; i < LB_COUNT(plain); i++)
        if (!strcmp(type->name, plain[i][0]) && !strcmp(name, plain[i][1]))
            return true;
    return false;
}

static bool name_by_getter(struct lb_hop *hop, lb_object *parent, const lb_object *child) {
    for (const struct lb_type *type = lb_type_of(parent); type; type = type->base)
        for (const struct lb_getter *getter = type->getters; getter && getter->name; getter++)
            if (is_plain_getter(type, getter->name) &&
                getter->get(parent, getter->closure) == child)
                return link_as(hop, LB_LINK_ATTRIBUTE, lb_keep_text(getter->name));
    return false;
}

/* The interpreter's own frame, inside a frame object, a generator or a coroutine. */
static const void *frame_in(const lb_object *object, enum lb_shape shape) {
    const struct lb_layout *layout = lb_python.layout;
    if (shape == LB_SHAPE_FRAME)
        return layout->frame_data ? LB_AT(void *, object, layout->frame_data) : object;
    if (shape == LB_SHAPE_COROUTINE && layout->generator_frame)
        return (char *)object + layout->generator_frame;
    return NULL;
}

static bool name_as_variable(struct lb_hop *hop, const void *frame, const lb_object *child) {
    lb_object *name, *value;
    for (intptr_t i = 0; frame && lb_variable(frame, i, &name, &value); i++)
        if (value == child)
            return link_as(hop, LB_LINK_VARIABLE, text_of(name));
    return false;
}

/* `parent` is a function's tuple of cells or of defaults, or its dict of keyword defaults. */
static bool name_in_function(struct lb_hop *hop, const lb_object *function, lb_object *parent,
                             const lb_object *child) {
    const struct lb_layout *layout = lb_python.layout;
    const void *code = LB_AT(void *, function, layout->function_code);
    if (parent == LB_AT(lb_object *, function, layout->function_keyword_defaults))
        return link_as(hop, LB_LINK_DEFAULT, text_of(key_for(parent, child)));
    bool is_default = parent == LB_AT(lb_object *, function, layout->function_defaults);
    if (!is_default && parent != LB_AT(lb_object *, function, layout->function_closure))
        return false;
    uint16_t list = !is_default && layout->code_free ? layout->code_free : layout->code_variables;
    const lb_object *names = LB_AT(lb_object *, code, list);
    intptr_t end = is_default ? LB_AT(int, code, layout->code_arguments) : lb_tuple_length(names);
    for (intptr_t count = lb_tuple_length(parent), i = 0; i < count; i++)
        if (lb_tuple_item(parent, i) == child)
            return link_as(hop, is_default ? LB_LINK_DEFAULT : LB_LINK_CLOSURE,
                           text_of(lb_tuple_item(names, end - count + i)));
    return false;
}

/* An object with its own `__getattr__` may keep its attributes in another dict, as Starlette's
 * State and PyTorch's Module do. */
static bool has_own_getattr(const lb_object *object) {
    for (const struct lb_type *type = lb_type_of(object); type; type = type->base)
        if (type->flags & LB_HEAP_TYPE && lb_lookup(type->dict, "__getattr__"))
            return true;
    return false;
}

static const struct lb_found *parent_of(const struct lb_found *path) {
    return &lb_paths[path->parent];
}

/* Whether this dict holds attributes without being a `__dict__`: either for an object's own
 * `__getattr__`, or for one thread of a threading.local. */
static bool has_attributes_at_second_hand(const struct lb_found *dict, const struct lb_hop *hop,
                                          const struct lb_hop *above) {
    bool is_via_dict = above->link == LB_LINK_ATTRIBUTES;
    lb_object *owner = lb_object_of(is_via_dict ? parent_of(parent_of(dict)) : parent_of(dict));
    lb_object *local = lb_object_of(parent_of(parent_of(dict)));
    if (local && lb_shape_of(local) == LB_SHAPE_THREAD_LOCAL)
        return true;
    return hop->link == LB_LINK_ATTRIBUTE && owner && has_own_getattr(owner);
}

static void name_in_dict(const struct lb_found *found, struct lb_hop *hop,
                         const struct lb_hop *parent, const struct lb_hop *grandparent) {
    lb_object *dict = lb_object_of(parent_of(found)), *child = lb_object_of(found);
    hop->link = LB_LINK_ITEM;
    if (parent->shape == LB_SHAPE_MODULE || parent->link == LB_LINK_ATTRIBUTES) {
        name_as_attribute(hop, key_for(dict, child), parent->shape == LB_SHAPE_MODULE);
    } else if (has_attributes_at_second_hand(parent_of(found), parent, grandparent)) {
        name_as_attribute(hop, key_for(dict, child), false);
        hop->link = hop->name ? LB_LINK_KEPT_ATTRIBUTE : hop->link;
    }
    const lb_object *key = !hop->name && lb_is_record(dict) ? key_for(dict, child) : NULL;
    if (key && lb_set_has(&lb_literals, (uintptr_t)key))
        link_as(hop, LB_LINK_KEY, text_of(key));
}

static void name_link(const struct lb_found *found, struct lb_hop *hop, const struct lb_hop *parent,
                      const struct lb_hop *grandparent) {
    lb_object *above = lb_object_of(parent_of(found)), *child = lb_object_of(found);
    hop->link = LB_LINK_UNNAMED;
    if (parent_of(found)->kind == LB_FOUND_FRAME)
        name_as_variable(hop, (void *)parent_of(found)->address, child);
    if (parent->shape == LB_SHAPE_ATEXIT)
        hop->link = LB_LINK_ITEM;
    if (!above)
        return;
    if (grandparent->shape == LB_SHAPE_FUNCTION &&
        name_in_function(hop, lb_object_of(parent_of(parent_of(found))), above, child))
        return;
    if (name_as_variable(hop, frame_in(above, parent->shape), child))
        return;
    lb_object *attributes = lb_attributes_of(above);
    if (attributes == child)
        hop->link = LB_LINK_ATTRIBUTES;
    else if (name_as_member(hop, above, child) || name_by_getter(hop, above, child) ||
             name_as_attribute(hop, key_for(attributes, child), false))
        return;
    else if (lb_type_of(above)->flags & LB_IS_DICT)
        name_in_dict(found, hop, parent, grandparent);
    else
        hop->link =
            parent->items >= 0 && parent->shape != LB_SHAPE_ARRAY ? LB_LINK_ITEM : LB_LINK_UNNAMED;
}

static void describe_code(const void *code, struct lb_hop *hop) {
    if (code) {
        hop->scope = text_of(LB_AT(lb_object *, code, lb_python.layout->code_name));
        hop->file = text_of(LB_AT(lb_object *, code, lb_python.layout->code_file));
    }
}

/* Names a callback or a thread's function with its class, where the interpreter has that. */
static void describe_callable(const void *code, struct lb_hop *hop) {
    describe_code(code, hop);
    if (code && lb_python.layout->code_qualified_name)
        hop->scope = text_of(LB_AT(lb_object *, code, lb_python.layout->code_qualified_name));
}

/* A task that has finished waits for nothing, and is an ordinary object. */
static bool has_finished(lb_object *task) {
    char state[16] = "PENDING";
    for (const struct lb_type *type = lb_type_of(task); type; type = type->base)
        for (const struct lb_getter *getter = type->getters; getter && getter->name; getter++)
            if (!strcmp(type->name, "_asyncio.Future") && !strcmp(getter->name, "_state"))
                lb_python_encode(getter->get(task, getter->closure), state, sizeof state);
    return strcmp(state, "PENDING");
}

/* A class's file is taken from its first method. A class with no methods assigns no attributes, so
 * it needs none. */
static void describe_class(const struct lb_type *type, struct lb_hop *hop) {
    lb_object *key, *value;
    if (!(type->flags & LB_HEAP_TYPE) || !type->dict)
        return;
    for (intptr_t at = 0; !hop->file && lb_python.PyDict_Next(type->dict, &at, &key, &value);)
        if (lb_shape_of(value) == LB_SHAPE_FUNCTION)
            describe_code(LB_AT(void *, value, lb_python.layout->function_code), hop);
    hop->scope = lb_keep_text(type->name);
}

/* Recognises the globals of a module that is not in sys.modules. The server's data may have a
 * `__builtins__` key too, but not with the real builtins as its value. */
static bool is_a_modules_globals(lb_object *object) {
    lb_object *builtins = lb_lookup(object, "__builtins__");
    if (builtins && builtins->type == lb_python.PyModule_Type)
        builtins = lb_python.PyModule_GetDict(builtins);
    lb_object *function = lb_lookup(builtins, "__build_class__");
    return function && !strcmp(lb_type_of(function)->name, "builtin_function_or_method");
}

/* A script's `__file__` is deleted once it has run, so fall back on its loader's path. */
static lb_object *file_of_module(lb_object *globals) {
    lb_object *file = lb_lookup(globals, "__file__"), *loader = lb_lookup(globals, "__loader__");
    return file || !loader ? file : lb_lookup(lb_attributes_of(loader), "path");
}

static void describe_object(lb_object *object, bool is_root, struct lb_hop *hop) {
    hop->type = lb_keep_text(lb_type_of(object)->name);
    hop->shape = lb_shape_of(object);
    hop->is_shared = object->references != 1 && !lb_set_has(&lb_cache_keys, (uintptr_t)object);
    hop->items = lb_items_in(object);
    hop->limit = lb_limit_of(object);
    if (hop->limit < 0)
        hop->limit = lb_stated_limit_of(object);
    hop->roles |= lb_set_has(&lb_keeps_its_keys, (uintptr_t)object) ? LB_ROLE_KEEPS_KEYS : 0;
    if (hop->shape == LB_SHAPE_TASK && has_finished(object))
        hop->shape = LB_SHAPE_OTHER;
    const void *frame = frame_in(object, hop->shape);
    const lb_object *function =
        hop->shape == LB_SHAPE_METHOD ? LB_AT(void *, object, METHOD_FUNCTION) : NULL;
    if (is_root || is_a_modules_globals(object)) {
        hop->shape = LB_SHAPE_MODULE;
        hop->scope = text_of(lb_lookup(object, "__name__"));
        hop->file = text_of(file_of_module(object));
    } else if (frame) {
        describe_code(lb_code_of_frame(frame), hop);
    } else if (hop->shape == LB_SHAPE_FUNCTION) {
        describe_code(LB_AT(void *, object, lb_python.layout->function_code), hop);
    } else if (function && lb_shape_of(function) == LB_SHAPE_FUNCTION) {
        describe_callable(LB_AT(void *, function, lb_python.layout->function_code), hop);
    } else {
        describe_class(hop->shape == LB_SHAPE_CLASS ? (void *)object : lb_type_of(object), hop);
    }
}

static void describe_global(uintptr_t address, struct lb_hop *hop) {
    struct lb_module module;
    char path[1500] = "", build_id[132];
    if (!lb_module_at(address, &module))
        return;
    if (*module.path)
        lb_copy_text(path, sizeof path, module.path);
    else
        syscall(SYS_readlinkat, -1, "/proc/self/exe", path, sizeof path - 1);
    lb_read_build_id(&module, build_id, sizeof build_id);
    hop->shape = LB_SHAPE_GLOBAL;
    hop->file = lb_keep_text(path);
    hop->scope = lb_keep_text(build_id);
    hop->items = address - module.bias;
}

/* A coroutine is described alike whether it is running or waiting, so that its path is the same. */
static void describe_running_frame(const void *frame, struct lb_hop *hop) {
    const void *code = lb_code_of_frame(frame);
    bool is_coroutine = code && LB_AT(int, code, lb_python.layout->code_flags) & IS_COROUTINE;
    hop->shape = is_coroutine ? LB_SHAPE_COROUTINE : LB_SHAPE_FRAME;
    hop->link = LB_LINK_ITEM;
    describe_code(code, hop);
}

void lb_describe_hop(const struct lb_found *found, struct lb_hop *hop, const struct lb_hop *parent,
                     const struct lb_hop *grandparent) {
    switch (found->kind) {
    case LB_FOUND_OBJECT:
        /* From 3.15 a bytearray's buffer is a bytes object. */
        if (parent->shape == LB_SHAPE_BUFFER &&
            lb_object_of(found)->type == lb_python.PyBytes_Type) {
            hop->shape = LB_SHAPE_BLOCK;
            hop->link = LB_LINK_UNNAMED;
            break;
        }
        describe_object(lb_object_of(found), !found->parent, hop);
        if (found->parent && !found->is_indirect)
            name_link(found, hop, parent, grandparent);
        break;
    case LB_FOUND_BLOCK:
        hop->shape = LB_SHAPE_BLOCK;
        hop->link = found->is_indirect ? LB_LINK_INDIRECT : LB_LINK_UNNAMED;
        hop->scope = lb_path_classes[found - lb_paths];
        break;
    case LB_FOUND_FRAME:
        describe_running_frame((void *)found->address, hop);
        break;
    case LB_FOUND_STACK:
        hop->shape = LB_SHAPE_STACK;
        hop->link = LB_LINK_ITEM;
        break;
    case LB_FOUND_THREADS:
        hop->shape = LB_SHAPE_THREADS;
        hop->items = ((struct lb_threads *)found->address)->count;
        describe_callable(((struct lb_threads *)found->address)->code, hop);
        break;
    case LB_FOUND_ATEXIT:
        hop->shape = LB_SHAPE_ATEXIT;
        hop->items = *(int64_t *)found->address;
        break;
    case LB_FOUND_GLOBAL:
        hop->shape = LB_SHAPE_UNNAMED;
        describe_global(found->address, hop);
        break;
    default:
        hop->shape = found->kind == LB_FOUND_GARBAGE     ? LB_SHAPE_GARBAGE
                     : found->kind == LB_FOUND_LOST      ? LB_SHAPE_LOST
                     : found->kind == LB_FOUND_FREE_LIST ? LB_SHAPE_FREE_LIST
                     : found->kind == LB_FOUND_INTERNED  ? LB_SHAPE_INTERNED
                                                         : LB_SHAPE_UNNAMED;
    }
}
