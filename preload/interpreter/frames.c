/* Reads this thread's Python frames and request, without the GIL.
 *
 * A thread's own frames and context cannot change while it is inside malloc. They can be freed,
 * though: finalization frees daemon threads' states. So every reader first passes a gate,
 * lb_python_enter, which closes when the interpreter exits. */
#include <dlfcn.h>
#include <link.h>
#include <sched.h>

#include "interpreter.h"
#include "lookup/lookup.h"

#define MOST_STEPS (4 * LB_MAX_PYTHON)

static bool gate_open;
static LB_PER_PROCESS int walkers;
static bool on_trial; /* the layout is not trusted yet, so every address is checked */
static struct lb_range interpreter_loop; /* offsets in its module; for 3.9 alone */

/* This thread's state, to be read until lb_python_leave; or NULL. */
const void *lb_python_enter(void) {
    if (!LB_LOAD(gate_open))
        return NULL;
    __atomic_add_fetch(&walkers, 1, __ATOMIC_SEQ_CST);
    bool open = __atomic_load_n(&gate_open, __ATOMIC_SEQ_CST) && !lb_python.is_finalizing();
    const void *thread = open ? lb_python.PyGILState_GetThisThreadState() : NULL;
    if (!thread)
        lb_python_leave();
    return thread;
}

bool lb_python_is_open(void) {
    return LB_LOAD(gate_open) && !lb_python.is_finalizing();
}

void lb_python_leave(void) {
    __atomic_sub_fetch(&walkers, 1, __ATOMIC_RELEASE);
}

/* The main thread will call it, with the GIL. Any thread may ask, as the gate holds the exit up. */
bool lb_python_call_later(int (*function)(void *)) {
    __atomic_add_fetch(&walkers, 1, __ATOMIC_SEQ_CST);
    bool is_queued = __atomic_load_n(&gate_open, __ATOMIC_SEQ_CST) && !lb_python.is_finalizing() &&
                     !lb_python.Py_AddPendingCall(function, NULL);
    lb_python_leave();
    return is_queued;
}

void lb_python_close(void) {
    __atomic_store_n(&gate_open, false, __ATOMIC_SEQ_CST);
    while (__atomic_load_n(&walkers, __ATOMIC_SEQ_CST))
        sched_yield();
}

/* As it changes nothing, what has been read need not be read again after it. */
static __attribute__((pure, cold, noinline)) bool is_readable(const char *at) {
    return lb_readable((uintptr_t)at);
}

#define FIELD(type, object, offset)                                                                \
    ({                                                                                             \
        const char *at_ = (const char *)(object) + (offset);                                       \
        type value_ = 0;                                                                           \
        if (LB_LIKELY(!on_trial) || is_readable(at_))                                              \
            memcpy(&value_, at_, sizeof value_);                                                   \
        value_;                                                                                    \
    })
#define POINTER(object, offset) FIELD(const void *, object, offset)

enum { TYPE = 8, LENGTH = 16, STRING_HASH = 24, TYPE_NAME = 24, OWNED_BY_C_STACK = 3 };

LB_INLINE const void *code_of(const void *frame) {
    /* From 3.14 the low bits are a tag. */
    const void *code = (void *)(FIELD(uintptr_t, frame, lb_python.layout->frame_code) & ~7ul);
    return code && POINTER(code, TYPE) == lb_python.PyCode_Type ? code : NULL;
}

/* The byte offset of the current instruction, or -1 in a frame that has yet to start. */
LB_INLINE int position_in(const void *frame, const void *code) {
    const struct lb_layout *layout = lb_python.layout;
    if (!layout->code_instructions)
        return FIELD(int, frame, layout->frame_position) * (layout->version == 0x0309 ? 1 : 2);
    uintptr_t offset = FIELD(uintptr_t, frame, layout->frame_position) - (uintptr_t)code -
                       layout->code_instructions;
    return offset < FIELD(uintptr_t, code, LENGTH) * 2 ? (int)offset : -1;
}

/* Code objects are freed and their addresses reused, so this takes in what they hold. */
LB_INLINE uint64_t identity_of(const void *code) {
    const struct lb_layout *layout = lb_python.layout;
    const void *file = POINTER(code, layout->code_file), *name = POINTER(code, layout->code_name);
    uint64_t key =
        (uintptr_t)code * 31 + FIELD(uintptr_t, code, layout->code_lines) + ((uintptr_t)file << 16);
    if (POINTER(file, TYPE) == lb_python.PyUnicode_Type)
        key += FIELD(uint64_t, file, layout->ascii_data + FIELD(size_t, file, LENGTH) - 8);
    return key ^ FIELD(uint64_t, name, STRING_HASH);
}

LB_INLINE uint64_t place_in(const void *frame, const void *code) {
    uint64_t first_line = FIELD(uint32_t, code, lb_python.layout->code_first_line);
    return first_line << 32 | (uint32_t)position_in(frame, code);
}

LB_INLINE const void *innermost_frame(const void *thread) {
    const struct lb_layout *layout = lb_python.layout;
    if (layout->thread_frame)
        return POINTER(thread, layout->thread_frame);
    const void *call = POINTER(thread, layout->thread_cframe);
    return call ? POINTER(call, layout->cframe_frame) : NULL;
}

/* From 3.12 a call of the interpreter loop begins with a frame that runs nothing. */
LB_INLINE bool is_entry(const void *frame) {
    uint16_t owner = lb_python.layout->frame_owner;
    return owner && FIELD(uint8_t, frame, owner) >= OWNED_BY_C_STACK;
}

/* Differs wherever lb_python_walk would, on one native stack, and costs much less. */
uint64_t lb_python_fingerprint(const void *thread) {
    const struct lb_layout *layout = lb_python.layout;
    const void *frame = innermost_frame(thread);
    uint64_t print = 0;
    for (int steps = 0; frame && steps < MOST_STEPS; steps++) {
        const void *code = is_entry(frame) ? NULL : code_of(frame);
        uint64_t begins_a_call =
            layout->frame_is_entry && FIELD(bool, frame, layout->frame_is_entry);
        uint64_t word = code ? identity_of(code) +
                                   (place_in(frame, code) * 2 + begins_a_call) * 0xa0761d6478bd642f
                             : 1;
        print = (print ^ print >> 32 ^ word) * 0xd1342543de82ef95;
        frame = POINTER(frame, layout->frame_previous);
    }
    return print;
}

static void anchor_by_name(struct lb_python_frame *frames, int count,
                           const struct lb_native_frame *native, int natives) {
    for (int i = 0, next = 0; i < natives && next < count; i++)
        if (lb_within(interpreter_loop, (void *)(native[i].frame & ((1ull << LB_OFFSET_BITS) - 1))))
            frames[next++].anchor = native[i].top - 1;
}

/* From 3.10 each call of the interpreter loop keeps a structure on the C stack, whose address says
 * which native frame runs which Python frames, whatever the loop was compiled or renamed into. */
int lb_python_walk(const void *thread, struct lb_python_frame *restrict frames,
                   const struct lb_native_frame *native, int natives) {
    const struct lb_layout *layout = lb_python.layout;
    const void *call = layout->thread_cframe ? POINTER(thread, layout->thread_cframe) : NULL;
    const void *frame = innermost_frame(thread);
    int count = 0, anchored = 0;
    for (int steps = 0; frame && count < LB_MAX_PYTHON && steps < MOST_STEPS; steps++) {
        bool entry = is_entry(frame);
        const void *code = entry ? NULL : code_of(frame);
        if (code)
            frames[count++] = (struct lb_python_frame){
                lb_mix(identity_of(code), place_in(frame, code)) | LB_PYTHON_FRAME,
                (uintptr_t)call ?: UINTPTR_MAX, frame};
        while (entry && anchored < count)
            frames[anchored++].anchor = (uintptr_t)frame;
        if (call && !layout->frame_owner &&
            (!layout->frame_is_entry || FIELD(bool, frame, layout->frame_is_entry)))
            call = POINTER(call, layout->cframe_previous);
        frame = POINTER(frame, layout->frame_previous);
    }
    /* A stack too deep to follow to its entry runs in the loop that is furthest in. */
    if (layout->frame_owner && anchored < count && frame && natives)
        while (anchored < count)
            frames[anchored++].anchor = native[natives - 1].top - 1;
    if (interpreter_loop.high)
        anchor_by_name(frames, count, native, natives);
    return count;
}

void lb_python_encode(const lb_object *string, char *out, size_t capacity) {
    const char *end = out + capacity - 5;
    for (intptr_t i = 0, length = lb_python.PyUnicode_GetLength(string); i < length && out < end;) {
        uint32_t point = lb_python.PyUnicode_ReadChar(string, i++);
        int more = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
        *out++ = more ? (0xff80 >> more & 0xff) | point >> 6 * more : point;
        while (more--)
            *out++ = 0x80 | (point >> 6 * more & 0x3f);
    }
    *out = 0;
}

static int line_of(const void *frame) {
    const void *code = code_of(frame);
    int position = position_in(frame, code);
    int line = position < 0 ? -1 : lb_python.PyCode_Addr2Line(code, position);
    return line > 0 ? line : FIELD(int, code, lb_python.layout->code_first_line);
}

/* The interpreter's functions called here only read: they take no lock and allocate nothing. */
bool lb_python_describe(const struct lb_python_frame *frame) {
    LB_NEEDS_LOCK();
    static LB_PER_PROCESS char name[256], file[1024];
    const void *code = code_of(frame->object);
    lb_python_encode(POINTER(code, lb_python.layout->code_name), name, sizeof name);
    lb_python_encode(POINTER(code, lb_python.layout->code_file), file, sizeof file);
    return lb_append_text(LB_TEXT_FRAME, frame->frame, line_of(frame->object), name, file);
}

/* Looks our variable up in the context, an immutable trie with 32 branches a level. */
static const lb_object *find_in_context(const void *context) {
    enum { ARRAY_BRANCHES = 16, BITMAP = 24, PAIRS = 32 };
    const void *variables = POINTER(context, lb_python.layout->context_variables);
    const void *node = variables ? POINTER(variables, lb_python.layout->hamt_root) : NULL;
    for (int shift = 0; node && shift < 32; shift += 5) {
        uint32_t branch = lb_python.request_hash >> shift & 31;
        char kind = FIELD(char, POINTER(POINTER(node, TYPE), TYPE_NAME), strlen("hamt_"));
        if (kind == 'a') { /* hamt_array_node */
            node = POINTER(node, ARRAY_BRANCHES + 8 * branch);
            continue;
        }
        uint32_t bitmap = kind == 'b' ? FIELD(uint32_t, node, BITMAP) : 0;
        if (!(bitmap >> branch & 1))
            break;
        size_t pair = PAIRS + 16 * __builtin_popcount(bitmap & ((1u << branch) - 1));
        const void *key = POINTER(node, pair);
        node = POINTER(node, pair + 8);
        if (key)
            return key == lb_python.request_variable ? node : NULL;
    }
    return NULL;
}

uint64_t lb_python_request(const void *thread) {
    const void *context = POINTER(thread, lb_python.layout->thread_context);
    const lb_object *value = context ? find_in_context(context) : NULL;
    return value && POINTER(value, TYPE) == lb_python.PyLong_Type
               ? lb_python.PyLong_AsUnsignedLongLongMask(value)
               : 0;
}

static void find_interpreter_loop(void) {
    void *loop = lb_real_dlsym(lb_python.handle, "_PyEval_EvalFrameDefault");
    Dl_info info;
    const ElfW(Sym) *symbol = NULL;
    if (loop && dladdr1(loop, &info, (void **)&symbol, RTLD_DL_SYMENT) && symbol)
        interpreter_loop = (struct lb_range){symbol->st_value, symbol->st_value + symbol->st_size};
}

/* Opens the gate if the layout reads back the caller's own line and request. */
bool lb_python_open(int line, uint64_t handle) {
    struct lb_python_frame frames[LB_MAX_PYTHON];
    const void *thread = lb_python.PyGILState_GetThisThreadState();
    on_trial = true;
    bool right = lb_python_walk(thread, frames, NULL, 0) >= 2 &&
                 lb_python_request(thread) == handle &&
                 POINTER(POINTER(code_of(frames[0].object), lb_python.layout->code_file), TYPE) ==
                     lb_python.PyUnicode_Type &&
                 line_of(frames[0].object) == line;
    on_trial = false;
    if (right && lb_python.version == 0x0309)
        find_interpreter_loop();
    __atomic_store_n(&gate_open, right, __ATOMIC_SEQ_CST);
    return right;
}
