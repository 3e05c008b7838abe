/* The module `_leakblame.native`, typed in leakblame/inside/native.pyi. Only our own code calls it,
 * and its functions raise no errors of their own. */
#include "holders/holders.h"
#include "interpreter/interpreter.h"
#include "python.h"
#include "requests/requests.h"
#include "requests/template.h"
#include "rows/rows.h"
#include "stack/stack.h"

#define FUNCTION(name)                                                                             \
    static lb_object *name(__attribute__((unused)) lb_object *module,                              \
                           __attribute__((unused)) lb_object *const *arguments,                    \
                           __attribute__((unused)) intptr_t count)
#define FAST_CALL 0x80

static uint64_t number(lb_object *object) {
    return lb_python.PyLong_AsUnsignedLongLongMask(object);
}

FUNCTION(begin) {
    return lb_python.PyLong_FromUnsignedLongLong(
        lb_request_begin(lb_python_text(arguments[0]), lb_python_text(arguments[1])));
}

FUNCTION(begin_call) {
    return lb_python.PyLong_FromUnsignedLongLong(lb_request_begin_route(
        lb_python_text(arguments[0]), "", lb_python_text(arguments[1]), 0, &(bool){0}));
}

static void keep_fixed_segments(char *route, bool has_succeeded) {
    LB_ENTER_OR_RETURN((void)(*route = 0));
    lb_lock();
    lb_keep_fixed_segments(route, has_succeeded);
    lb_unlock();
}

FUNCTION(guess_route) {
    char route[LB_ROUTE_BYTES];
    const char *method = lb_python_text(arguments[0]) ?: "";
    char *path = stpcpy(stpcpy(route, lb_http_method(method, strlen(method))), " ");
    lb_http_template(path, route + sizeof route - path, lb_python_text(arguments[1]) ?: "", false);
    keep_fixed_segments(route, lb_python.PyObject_IsTrue(arguments[2]) > 0);
    return lb_python.PyUnicode_FromString(route);
}

FUNCTION(begin_asgi) {
    return lb_python_begin_asgi(arguments[0], arguments[1]);
}

FUNCTION(note_sent) {
    lb_python_note_sent(arguments[0], arguments[1], arguments[2]);
    return lb_python_none();
}

static uint64_t member(lb_object *given) {
    if (given->type == lb_python.PyLong_Type)
        return number(given);
    return lb_request_named(lb_python_text(given));
}

FUNCTION(begin_step) {
    uint64_t step = lb_step_begin(count);
    for (intptr_t i = 0; step && i < count; i++)
        lb_step_add(step, member(arguments[i]));
    return lb_python.PyLong_FromUnsignedLongLong(step);
}

FUNCTION(add_to_step) {
    for (intptr_t i = 1; i < count; i++)
        lb_step_add(number(arguments[0]), member(arguments[i]));
    return lb_python_none();
}

FUNCTION(end_step) {
    lb_step_end(number(arguments[0]));
    lb_end_absent_remote_requests();
    lb_walk_if_asked(LB_BETWEEN_CALLS);
    return lb_python_none();
}

FUNCTION(post_alias) {
    lb_post_alias(number(arguments[0]), lb_python_text(arguments[1]));
    return lb_python_none();
}

FUNCTION(find_alias) {
    char id[LB_ID_BYTES];
    return lb_find_alias(lb_python_text(arguments[0]), id) ? lb_python.PyBytes_FromString(id)
                                                           : lb_python_none();
}

FUNCTION(set_id) {
    lb_request_rename(number(arguments[0]), lb_python_text(arguments[1]));
    return lb_python_none();
}

FUNCTION(set_body) {
    uint64_t handle = number(arguments[0]), bytes = number(arguments[1]);
    LB_ENTER_OR_RETURN(lb_python_none());
    lb_lock();
    lb_note_body(handle, bytes);
    lb_unlock();
    return lb_python_none();
}

FUNCTION(offer_id) {
    lb_request_offer_id(number(arguments[0]), lb_python_text(arguments[1]));
    return lb_python_none();
}

FUNCTION(set_label) {
    lb_request_relabel(number(arguments[0]), lb_python_text(arguments[1]));
    return lb_python_none();
}

FUNCTION(is_open) {
    return lb_python.PyLong_FromUnsignedLongLong(lb_is_open(number(arguments[0])));
}

FUNCTION(discard) {
    uint64_t handle = number(arguments[0]);
    LB_ENTER_OR_RETURN(lb_python_none());
    lb_lock();
    lb_discard_request(handle);
    lb_unlock();
    return lb_python_none();
}

FUNCTION(observe_requests) {
    lb_python_observe_requests(arguments[0]);
    return lb_python_none();
}

FUNCTION(spare_errors) {
    lb_python_spare_errors(arguments[0]);
    return lb_python_none();
}

static uint32_t count_in_flight(void) {
    LB_ENTER_OR_RETURN(0);
    lb_lock();
    uint32_t flying = lb_requests_in_flight();
    lb_unlock();
    return flying;
}

FUNCTION(end) {
    return lb_python_end_request(arguments[0], lb_python_text(arguments[1]), number(arguments[2]));
}

FUNCTION(in_flight) {
    return lb_python.PyLong_FromUnsignedLongLong(count_in_flight());
}

FUNCTION(gauge) {
    struct lb_row model = {.kind = number(arguments[0]),
                           .address = number(arguments[1]),
                           .request = number(arguments[3])};
    uint64_t level = number(arguments[2]), line = number(arguments[6]);
    const char *function = lb_python_text(arguments[4]), *file = lb_python_text(arguments[5]);
    LB_ENTER_OR_RETURN(lb_python_none());
    lb_lock();
    model.stack = lb_named_stack(function ?: "", file ?: "", line);
    if (model.kind == LB_SHM_POOL || model.kind == LB_TENSORS)
        lb_gauge(&model, level);
    lb_unlock();
    return lb_python_none();
}

FUNCTION(sees_tensors) {
    return lb_python.PyLong_FromUnsignedLongLong(LB_LOAD(lb_sees_tensors));
}

FUNCTION(gpu_bytes) {
    const struct lb_header *header = LB_ACQUIRE(lb_header);
    return lb_python.PyLong_FromUnsignedLongLong(header ? LB_LOAD(header->allocated[LB_DEVICE])
                                                        : 0);
}

FUNCTION(event) {
    uint64_t type = number(arguments[0]), a = number(arguments[1]), b = number(arguments[2]),
             c = number(arguments[3]);
    LB_ENTER_OR_RETURN(lb_python_none());
    lb_lock();
    lb_append_event(type, a, b, c, 0, 0);
    lb_unlock();
    return lb_python_none();
}

FUNCTION(bracket) {
    return lb_python_bracket(arguments[0], arguments[1], arguments[2]);
}

FUNCTION(intercept) {
    return lb_python.PyLong_FromUnsignedLongLong(
        lb_python_intercept(arguments[0], arguments[1], arguments[2]));
}

FUNCTION(end_interceptions) {
    lb_python_end_interceptions();
    return lb_python_none();
}

FUNCTION(directory) {
    return lb_python.PyBytes_FromString(lb_config.directory);
}

FUNCTION(attached) {
    return lb_python.PyLong_FromUnsignedLongLong(LB_ATTACHED);
}

FUNCTION(warn) {
    const char *message = lb_python_text(arguments[0]);
    LB_ENTER_OR_RETURN(lb_python_none());
    lb_lock();
    lb_append_text(LB_TEXT_WARNING, 0, 0, message ?: "", "");
    lb_unlock();
    return lb_python_none();
}

FUNCTION(source) {
    const char *found = lb_embedded_source(lb_python_text(arguments[0]) ?: "");
    return found ? lb_python.PyUnicode_FromString(found) : lb_python_none();
}

FUNCTION(open_frames) {
    return lb_python.PyLong_FromUnsignedLongLong(
        lb_python.layout && lb_python_open(number(arguments[0]), number(arguments[1])));
}

FUNCTION(hook_allocators) {
    lb_python_hook_allocators();
    return lb_python_none();
}

FUNCTION(find_collector) {
    lb_python_find_collector(arguments[0], number(arguments[1]));
    return lb_python_none();
}

FUNCTION(note_collections) {
    LB_ENTER_OR_RETURN(lb_python_none());
    lb_lock();
    lb_python_observe();
    lb_unlock();
    return lb_python_none();
}

FUNCTION(remember_interpreter) {
    lb_remember_interpreter(arguments[0], arguments + 1);
    return lb_python_none();
}

FUNCTION(note_modules) {
    LB_ENTER_OR_RETURN(lb_python_none());
    LB_STORE(lb_header->walks.modules, number(arguments[0]));
    return lb_python_none();
}

FUNCTION(walk_at_the_end) {
    lb_walk_at_the_end();
    return lb_python_none();
}

FUNCTION(closing) {
    struct lb_header *header = LB_ACQUIRE(lb_header);
    if (header && !LB_LOAD(header->stopping))
        LB_STORE(header->stopping, lb_now());
    lb_walk_at_the_end();
    lb_python_last_collection(lb_python.PyObject_IsTrue(arguments[0]) > 0);
    lb_python_close();
    return lb_python_none();
}

lb_object *lb_python_make_module(void) {
#define ENTRY(name) {#name, name, FAST_CALL, NULL}
    static struct {
        const char *name;
        __typeof__(&begin) function;
        int flags;
        const char *documentation;
    } functions[] = {ENTRY(begin),
                     ENTRY(end),
                     ENTRY(begin_call),
                     ENTRY(guess_route),
                     ENTRY(begin_asgi),
                     ENTRY(note_sent),
                     ENTRY(warn),
                     ENTRY(source),
                     ENTRY(open_frames),
                     ENTRY(hook_allocators),
                     ENTRY(find_collector),
                     ENTRY(note_collections),
                     ENTRY(remember_interpreter),
                     ENTRY(note_modules),
                     ENTRY(walk_at_the_end),
                     ENTRY(closing),
                     ENTRY(begin_step),
                     ENTRY(add_to_step),
                     ENTRY(end_step),
                     ENTRY(post_alias),
                     ENTRY(find_alias),
                     ENTRY(offer_id),
                     ENTRY(set_label),
                     ENTRY(is_open),
                     ENTRY(discard),
                     ENTRY(set_id),
                     ENTRY(set_body),
                     ENTRY(observe_requests),
                     ENTRY(in_flight),
                     ENTRY(gauge),
                     ENTRY(sees_tensors),
                     ENTRY(gpu_bytes),
                     ENTRY(event),
                     ENTRY(bracket),
                     ENTRY(intercept),
                     ENTRY(end_interceptions),
                     ENTRY(spare_errors),
                     ENTRY(directory),
                     ENTRY(attached),
                     {0}};
    struct lb_python *py = &lb_python;
    lb_object *module = py->PyImport_AddModule("_leakblame.native");
    py->request_variable = module ? py->PyContextVar_New("leakblame_request", NULL) : NULL;
    if (!py->request_variable || py->PyModule_AddFunctions(module, functions) ||
        py->PyDict_SetItemString(py->PyModule_GetDict(module), "current", py->request_variable) ||
        !lb_python_prepare_asgi() || !lb_python_add_exchange(py->PyModule_GetDict(module)))
        return NULL;
    /* Folded to 32 bits as the context's own table folds it. */
    uint64_t hash = py->PyObject_Hash(py->request_variable);
    py->request_hash = hash ^ hash >> 32;
    py->request_hash -= py->request_hash == UINT32_MAX;
    return module;
}

/* Names and contents in turn, each ended by NUL; the build writes it from leakblame/inside. */
extern const char lb_embedded[];

const char *lb_embedded_source(const char *name) {
    for (const char *at = lb_embedded; *at;) {
        const char *contents = at + strlen(at) + 1;
        if (!strcmp(at, name))
            return contents;
        at = contents + strlen(contents) + 1;
    }
    return NULL;
}
