/* Searches from the interpreter's roots: modules, threads and exit handlers. The first path to a
 * block is the one reported, so the roots that a programmer would recognise come first. */
#include "walk.h"

#define MOST_THREADS 16384
enum { LIST_ITEMS = 24, MODULE_STATE = 32 };

/* Libraries' modules are searched before the script, so that a shared object is named where it was
 * defined. The runtime's modules come last: their lists of threads, tasks and handlers lead to most
 * things, by paths that say little. */
enum turn { LIBRARY, SCRIPT, RUNTIME };

static enum turn turn_of(const char *package) {
    static const char *const runtime[] = {"sys",        "_asyncio",  "asyncio", "threading",
                                          "_thread",    "signal",    "_signal", "atexit",
                                          "concurrent", "_leakblame"};
    for (size_t i = 0; i < LB_COUNT(runtime); i++)
        if (!strcmp(package, runtime[i]))
            return RUNTIME;
    return !strcmp(package, "__main__") || !strcmp(package, "__mp_main__") ? SCRIPT : LIBRARY;
}

/* Adds the modules whose turn it is as roots. The others are only marked as reached, so that no
 * path goes through them. */
static void reach_modules(void *wanted) {
    lb_object *name, *module;
    for (intptr_t at = 0; lb_python.PyDict_Next(lb_modules, &at, &name, &module);) {
        char package[24] = "";
        if (!lb_is_module(module))
            continue;
        if (lb_is_a(name, LB_IS_STR))
            lb_python_encode(name, package, sizeof package);
        package[strcspn(package, ".")] = 0;
        uintptr_t globals = (uintptr_t)lb_python.PyModule_GetDict(module);
        /* Its list of threads is no second holder, and would cost a round to rule out. */
        bool is_left_out = lb_round && !strcmp(package, "threading");
        if (turn_of(package) == (uintptr_t)wanted && !is_left_out)
            lb_add_found(LB_FOUND_OBJECT, globals, 0);
        lb_set_add(&lb_reached, globals);
        if (!strcmp(package, "atexit")) /* in 3.9 it refers to the callbacks */
            lb_set_add(&lb_reached, (uintptr_t)module);
    }
}

static struct group {
    struct lb_threads threads;
    uint32_t root; /* in this round */
} *groups;
static size_t group_count;

static struct group *group_for(const void *code) {
    struct group *group = groups;
    while (group < groups + group_count && group->threads.code != code)
        group++;
    group_count += group == groups + group_count;
    group->threads.code = code;
    group->threads.count += !lb_round;
    group->root = group->root ?: lb_add_found(LB_FOUND_THREADS, (uintptr_t)group, 0);
    return group;
}

static uint32_t reach_frame(const void *frame, uint32_t stack) {
    lb_object *name, *value;
    uint32_t index = lb_add_found(LB_FOUND_FRAME, (uintptr_t)frame, stack);
    lb_reach_object((lb_object *)lb_code_of_frame(frame), index);
    for (intptr_t i = 0; lb_variable(frame, i, &name, &value); i++)
        lb_reach_object(value, index);
    lb_follow_references();
    return index;
}

/* Whether the frame only starts a thread, or is one of our wrappers. */
static bool is_a_go_between(const void *frame) {
    const void *code = lb_code_of_frame(frame);
    return !code || lb_file_has(code, "/threading.py") || lb_file_has(code, "<leakblame>");
}

/* Frames are searched from the outermost, so that an object is named by the variable that lives
 * longest, and not by a parameter that it was passed to. Go-betweens come after all the others. */
static void reach_frames(void *thread) {
    struct lb_python_frame frames[LB_MAX_PYTHON];
    int count = lb_python_walk(thread, frames, NULL, 0), first = count - 1;
    if (!count)
        return;
    while (first && is_a_go_between(frames[first].object))
        first--;
    struct group *group = group_for(lb_code_of_frame(frames[first].object));
    if (!lb_may_follow((uintptr_t)group, (uintptr_t)thread))
        return;
    uint32_t stack = lb_add_found(LB_FOUND_STACK, (uintptr_t)thread, group->root);
    uint32_t found[LB_MAX_PYTHON];
    for (int go_betweens = 0; go_betweens < 2; go_betweens++)
        for (int at = count; at--;)
            if (is_a_go_between(frames[at].object) == go_betweens)
                found[at] = reach_frame(frames[at].object, stack);
    /* Until 3.11 a frame is an object, whose own memory is the thread's too. */
    for (int at = 0; at < count && lb_python.version < 0x030b; at++)
        lb_reach_object((lb_object *)frames[at].object, found[at]);
}

/* Searches the threads, starting with the oldest. Those that run one function share a root. */
static void reach_threads(void *unused) {
    static void **threads;
    void *thread = lb_python.PyInterpreterState_ThreadHead(lb_python.PyInterpreterState_Main());
    size_t count = 0;
    (void)unused;
    threads = threads ?: lb_scratch(MOST_THREADS * sizeof *threads);
    groups = groups ?: lb_scratch(MOST_THREADS * sizeof *groups);
    for (size_t i = 0; i < group_count; i++)
        groups[i].root = 0;
    for (; thread && count < MOST_THREADS; thread = lb_python.PyThreadState_Next(thread))
        threads[count++] = thread;
    while (count)
        lb_try(reach_frames, threads[--count]);
}

/* From 3.14 the callbacks are a list of tuples of three. Patch releases move it by a few words. */
static lb_object *list_of_callbacks(lb_object **expected) {
    enum { FARTHEST = 8 };
    for (lb_object **at = expected - FARTHEST; at <= expected + FARTHEST; at++)
        if (lb_is_object(*at) && !strcmp(lb_type_of(*at)->name, "list") && lb_items_in(*at) > 0 &&
            lb_tuple_length(*LB_AT(lb_object **, *at, LIST_ITEMS)) == 3)
            return *at;
    return NULL;
}

/* Each callback is a function, its arguments and its keywords. Before 3.14 those are in a native
 * array, whose length follows the pointer to it. */
static void reach_exit_handlers(void *unused) {
    static int64_t count;
    (void)unused;
    uint16_t offset = lb_python.layout->interpreter_atexit;
    void **state = offset ? (void **)((char *)lb_python.PyInterpreterState_Main() + offset)
                          : LB_AT(void **, lb_module_named("atexit"), MODULE_STATE);
    lb_object *list = lb_python.version >= 0x030e ? list_of_callbacks((void *)state) : NULL;
    void **table = list ? (void **)((char *)list + LIST_ITEMS) : state, **callbacks = *table;
    if (lb_python.version >= 0x030e && !list)
        return;
    count = list ? lb_items_in(list) : *(int *)(state + 1);
    if (count < 0 || !lb_can_read((uintptr_t)callbacks, count * sizeof *callbacks))
        return;
    uint32_t root = lb_add_found(LB_FOUND_ATEXIT, (uintptr_t)&count, 0);
    lb_set_add(&lb_reached, (uintptr_t)list);
    for (int64_t i = 0; i < count; i++, lb_progress++)
        for (int part = 0; callbacks[i] && part < 3; part++) {
            lb_object *object =
                list ? lb_tuple_item(callbacks[i], part) : ((lb_object **)callbacks[i])[part];
            if (lb_may_follow((uintptr_t)&count, (uintptr_t)object))
                lb_reach_indirectly(object, root);
        }
    if (!lb_round)
        lb_scan((struct lb_range){(uintptr_t)table, (uintptr_t)(table + 1)}, root);
    lb_follow_references();
}

void lb_reach_threads_and_exit_handlers(void) {
    lb_try(reach_threads, NULL);
    lb_try(reach_exit_handlers, NULL);
}

void lb_reach_from_python(void) {
    lb_are_weak_mappings_closed = true;
    lb_try(reach_modules, (void *)LIBRARY);
    lb_try(reach_modules, (void *)SCRIPT);
    lb_follow_references();
    lb_reach_threads_and_exit_handlers();
    lb_try(reach_modules, (void *)RUNTIME);
    lb_open_limited_containers();
    lb_open_weak_mappings();
}

static void reach_temporaries_of(void *index) {
    const char *frame = (void *)lb_found[(uintptr_t)index].address;
    const void *code = lb_code_of_frame(frame);
    lb_object *name, *value;
    intptr_t variables = 0;
    while (lb_variable(frame, variables, &name, &value))
        variables++;
    uintptr_t first = (uintptr_t)frame + lb_python.layout->frame_variables + 8 * variables;
    int room = code ? LB_AT(int, code, lb_python.layout->code_stack_size) : 0;
    lb_scan((struct lb_range){first, first + 8 * room}, (uintptr_t)index);
}

/* Reaches what running frames are working with, such as a loop's iterator. A frame does not record
 * how much of its stack is in use, so the rest may be stale, and this comes after the named roots.
 */
void lb_reach_temporaries(void) {
    for (uint32_t index = 1, end = lb_found_count; index < end; index++, lb_progress++)
        if (lb_found[index].kind == LB_FOUND_FRAME)
            lb_try(reach_temporaries_of, (void *)(uintptr_t)index);
    lb_follow_objects();
}
