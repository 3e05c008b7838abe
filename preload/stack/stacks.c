/* Merges the native and Python stacks, and gives each distinct stack a number. */
#include <stdlib.h>

#include "interpreter/interpreter.h"
#include "stack.h"

/* When more nodes than this are remembered, all are forgotten. Stacks are then logged a second
 * time, which is harmless. */
#define MOST_REMEMBERED (lb_config.exact ? 1 << 22 : 80000)
#define USUAL_FRAME_TEXT 256
#define MOST_FRAMES (LB_MAX_NATIVE + LB_MAX_PYTHON)

static LB_PER_FILE struct {
    struct lb_map nodes; /* by the hash of the path from the root */
    struct lb_map described;
    uint32_t last;
} known;

struct stack {
    struct lb_native_frame native[LB_MAX_NATIVE];
    struct lb_python_frame python[LB_MAX_PYTHON];
    uint16_t order[MOST_FRAMES]; /* innermost first; LB_MAX_NATIVE and up are Python's */
};

/* Python frames take the place of the interpreter call whose native frame holds their anchor. */
static int merge(struct stack *stack, int natives, int pythons) {
    int count = 0, python = 0;
    for (int native = 0; native < natives; native++) {
        int before = count;
        while (python < pythons && stack->python[python].anchor < stack->native[native].top)
            stack->order[count++] = LB_MAX_NATIVE + python++;
        if (count == before)
            stack->order[count++] = native;
    }
    while (python < pythons)
        stack->order[count++] = LB_MAX_NATIVE + python++;
    return count;
}

LB_INLINE uint64_t frame_at(const struct stack *stack, int position) {
    int index = stack->order[position];
    return index < LB_MAX_NATIVE ? stack->native[index].frame
                                 : stack->python[index - LB_MAX_NATIVE].frame;
}

/* The hash of a path grows by one frame with `extend`, and `retract` undoes that. */
#define MULTIPLIER 0xd1342543de82ef95ull
#define INVERSE 0x572b5ee77a54e3bdull
_Static_assert(MULTIPLIER *INVERSE == 1, "retract must undo extend");

LB_INLINE uint64_t extend(uint64_t hash, uint64_t frame) {
    hash = (hash + frame) * MULTIPLIER;
    return hash ^ hash >> 32;
}

LB_INLINE uint64_t retract(uint64_t hash, uint64_t frame) {
    return (hash ^ hash >> 32) * INVERSE - frame;
}

static LB_COLD uint32_t add_nodes(const struct stack *stack, int count, uint64_t hash) {
    if (known.nodes.count > MOST_REMEMBERED) {
        lb_map_clear(&known.nodes);
        lb_map_clear(&known.described);
        lb_clear_stack_cache();
        lb_header->forgotten = known.last;
    }
    int position = 0;
    uint32_t parent = 0;
    while (position < count && !(parent = lb_map_get(&known.nodes, hash | 1)))
        hash = retract(hash, frame_at(stack, position++));
    while (position--) {
        struct lb_node node = {known.last + 1, parent, frame_at(stack, position)};
        if (node.frame & LB_PYTHON_FRAME && !lb_map_get(&known.described, node.frame)) {
            if (!lb_python_describe(&stack->python[stack->order[position] - LB_MAX_NATIVE]))
                return 0;
            lb_map_put(&known.described, node.frame, 1);
        }
        if (!lb_append(LB_NODES, &node, sizeof node))
            return 0;
        hash = extend(hash, node.frame);
        parent = ++known.last;
        lb_map_put(&known.nodes, hash | 1, parent);
    }
    return parent;
}

/* Unwinds the stack and returns its number. It takes the lock, and the caller must release it. */
static LB_COLD uint32_t unwound(const void *thread, struct lb_stack_signature *signature) {
    struct stack stack;
    int natives = lb_unwind(stack.native, signature);
    int pythons = thread ? lb_python_walk(thread, stack.python, stack.native, natives) : 0;
    int count = merge(&stack, natives, pythons);
    uint64_t hash = 0;
    for (int position = count; position--;)
        hash = extend(hash, frame_at(&stack, position));
    lb_make_room(count * sizeof(struct lb_node) + pythons * USUAL_FRAME_TEXT);
    lb_lock();
    return lb_map_get(&known.nodes, hash | 1) ?: add_nodes(&stack, count, hash);
}

static void check_now_and_then(const void *thread, uint32_t stack) {
    static LB_PER_FILE unsigned calls;
    if (++calls % 64)
        return;
    lb_unlock();
    uint32_t right = unwound(thread, NULL);
    if (right && right != stack && stack > lb_header->forgotten)
        abort();
}

/* Like `unwound`, but tries the stack cache first. That is faster only when stacks are taken so
 * often that their signatures stay in the processor's cache. */
static LB_COLD uint32_t retraced(const void *thread) {
    uintptr_t base = (uintptr_t)__builtin_frame_address(0);
    /* The key covers everything that a stack depends on, apart from its signature. */
    uint64_t key =
        extend(base + (LB_LOAD(lb_unloads) << 48), thread ? lb_python_fingerprint(thread) : 0);
    lb_lock();
    uint32_t stack = lb_cached_stack(key, base);
    if (LB_CHECKED && stack)
        check_now_and_then(thread, stack);
    if (stack)
        return stack;
    lb_unlock();
    struct lb_stack_signature signature;
    signature.base = base;
    signature.count = signature.is_broken = 0;
    stack = unwound(thread, &signature);
    lb_cache_stack(key, &signature, stack);
    return stack;
}

struct lb_origin lb_lock_at_origin(void) {
    const void *thread = lb_python_enter();
    struct lb_origin origin = {.in_python = thread, .request = lb_thread.request};
    if (thread && !origin.request)
        origin.request = lb_python_request(thread);
    origin.stack = lb_config.exact ? retraced(thread) : unwound(thread, NULL);
    if (thread) {
        lb_python_observe();
        lb_python_leave();
    }
    return origin;
}

/* A stack of one Python frame, for memory that is measured rather than seen being allocated. */
uint32_t lb_named_stack(const char *function, const char *file, int line) {
    LB_NEEDS_LOCK();
    uint64_t frame = lb_mix(lb_hash_text(function), lb_hash_text(file) + line) | LB_PYTHON_FRAME;
    struct lb_node node = {lb_map_get(&known.nodes, extend(0, frame) | 1), 0, frame};
    if (node.id)
        return node.id;
    node.id = known.last + 1;
    if (!lb_append_text(LB_TEXT_FRAME, frame, line, function, file) ||
        !lb_append(LB_NODES, &node, sizeof node))
        return 0;
    lb_map_put(&known.nodes, extend(0, frame) | 1, ++known.last);
    return node.id;
}
