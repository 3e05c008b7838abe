/* Triton's requests, followed through the C API that its frontends and backends call.
 *
 * A request lasts from its creation to its final response. Nothing that Triton passes is changed.
 * Its pointers are reused at once, so each is forgotten before the call that frees it. */
#include "hooks/hooks.h"
#include "lookup/lookup.h"
#include "requests/requests.h"

enum { FINAL = 1, CANCELLED = 7 /* TRITONSERVER_Error_Code */ };
/* Added to a pointer, to say what it is. */
enum role { WAITING, EXECUTING, ANSWERER };

static LB_PER_FILE struct {
    struct lb_map handles;
    uint64_t executing, steps; /* the batches being executed: their count, and their handles' sum */
} table;

#define API(name, caller)                                                                          \
    ({                                                                                             \
        static void *(*found_)(uint64_t, void *);                                                  \
        if (!LB_LOAD(found_))                                                                      \
            LB_STORE(found_, lb_next_from(name, caller));                                          \
        LB_LOAD(found_);                                                                           \
    })

static void remember(uint64_t pointer, enum role role, uint64_t handle) {
    LB_ENTER_OR_RETURN();
    lb_lock();
    if (handle && pointer)
        lb_map_put(&table.handles, pointer + role, handle);
    lb_unlock();
}

static uint64_t recall(uint64_t pointer, enum role role, bool forget) {
    LB_ENTER_OR_RETURN(0);
    lb_lock();
    uint64_t handle = forget ? lb_map_take(&table.handles, pointer + role)
                             : lb_map_get(&table.handles, pointer + role);
    lb_unlock();
    return handle;
}

/* A model's call of another (BLS) has no ID, and comes on a thread of its own. Its caller must be
 * executing, so if only one batch is, that is the caller. */
static void name_after_caller(uint64_t handle) {
    LB_ENTER_OR_RETURN();
    lb_lock();
    struct lb_request *request = lb_request_record(handle);
    struct lb_request *caller =
        table.executing == 1 ? lb_request_record(lb_only_member(table.steps)) : NULL;
    if (request && caller && !*request->id)
        memcpy(request->id, caller->id, sizeof request->id);
    lb_unlock();
}

static uint64_t request_new(struct lb_call *call) {
    uint64_t handle = lb_thread.request = lb_request_begin(NULL, (char *)call->arguments[2]);
    uint64_t error = lb_pass_on(call);
    if (error) {
        /* Clients can ask for any name, and labels are limited. */
        lb_request_end(handle, "(no such model)", LB_ERROR);
        lb_thread.request = 0;
    } else {
        remember(*(uint64_t *)call->arguments[0], WAITING, handle);
    }
    return error;
}

static uint64_t set_id(struct lb_call *call) {
    lb_request_rename(recall(call->arguments[0], WAITING, false), (char *)call->arguments[1]);
    return lb_pass_on(call);
}

static uint64_t infer(struct lb_call *call) {
    uint64_t handle = recall(call->arguments[1], WAITING, false);
    struct lb_module module;
    if (lb_find_module(call->caller, &module) && strstr(module.path, "libtriton_python"))
        name_after_caller(handle);
    uint64_t error = lb_pass_on(call);
    if (error)
        lb_request_end(handle, NULL, LB_ERROR);
    lb_thread.request = 0;
    return error;
}

/* One that no backend took, such as an ensemble, a cache hit or one that was malformed, ends here.
 */
static uint64_t request_delete(struct lb_call *call) {
    uint64_t handle = recall(call->arguments[0], WAITING, true);
    recall(call->arguments[0], EXECUTING, true);
    bool never_sent = handle && handle == lb_thread.request;
    lb_request_end(handle, NULL, never_sent ? LB_ERROR : LB_OK);
    lb_thread.request = never_sent ? 0 : lb_thread.request;
    return lb_pass_on(call);
}

static uint64_t request_release(struct lb_call *call) {
    recall(call->arguments[0], EXECUTING, true);
    return lb_pass_on(call);
}

/* An ensemble's steps are made inside the core, and are first seen when they are executed. */
static uint64_t begin_inner_request(uint64_t instance, uint64_t request, const void *backend) {
    __auto_type id_of = API("TRITONBACKEND_RequestId", backend);
    __auto_type model_of = API("TRITONBACKEND_ModelInstanceModel", backend);
    __auto_type name_of = API("TRITONBACKEND_ModelName", backend);
    const char *id = NULL, *name = NULL;
    uint64_t model = 0;
    if (!id_of || !model_of || !name_of || id_of(request, &id) || model_of(instance, &model) ||
        name_of(model, &name))
        return 0;
    return lb_request_begin(id, name);
}

static void count_executing(uint64_t step, int change) {
    LB_ENTER_OR_RETURN();
    lb_lock();
    table.executing += change;
    table.steps += change * step;
    lb_unlock();
}

static uint64_t execute(struct lb_call *call) {
    const uint64_t *requests = (void *)call->arguments[1];
    uint32_t count = LB_LOAD(lb_config.recording) ? (uint32_t)call->arguments[2] : 0;
    uint64_t step = lb_step_begin(count), outer = lb_thread.request;
    for (uint32_t i = 0; i < count; i++) {
        uint64_t handle = recall(requests[i], WAITING, true)
                              ?: begin_inner_request(call->arguments[0], requests[i], call->real);
        remember(requests[i], EXECUTING, handle);
        lb_step_add(step, handle);
    }
    count_executing(lb_thread.request = step, 1);
    uint64_t error = lb_pass_on(call);
    count_executing(step, -1);
    lb_step_end(step);
    lb_thread.request = outer;
    /* The core answers for a backend that refuses the whole batch. */
    for (uint32_t i = 0; error && i < count; i++)
        lb_request_end(recall(requests[i], EXECUTING, true), NULL, LB_ERROR);
    return error;
}

/* A response, or a factory of them, made from a request or from a factory. */
static uint64_t answerer_new(struct lb_call *call) {
    uint64_t source = call->arguments[1], error = lb_pass_on(call);
    /* After an attach, executing is not seen. */
    uint64_t waiting = call->hook->detail == EXECUTING ? recall(source, WAITING, true) : 0;
    remember(source, EXECUTING, waiting);
    if (!error)
        remember(*(uint64_t *)call->arguments[0], ANSWERER,
                 recall(source, call->hook->detail, false));
    return error;
}

static uint64_t answerer_delete(struct lb_call *call) {
    recall(call->arguments[0], ANSWERER, true);
    return lb_pass_on(call);
}

static enum lb_outcome outcome_of(uint64_t error, const void *caller) {
    if (!error)
        return LB_OK;
    __auto_type code_of = API("TRITONSERVER_ErrorCode", caller);
    return code_of && (int)(intptr_t)code_of(error, NULL) == CANCELLED ? LB_ABORTED : LB_ERROR;
}

/* The outcome is taken from here: Triton's statistics count an error response as a success. */
static uint64_t send(struct lb_call *call) {
    bool is_response = call->hook->detail;
    enum lb_outcome outcome = outcome_of(is_response ? call->arguments[2] : 0, call->caller);
    uint64_t handle = recall(call->arguments[0], ANSWERER, is_response);
    uint64_t error = lb_pass_on(call);
    if (call->arguments[1] & FINAL || outcome != LB_OK)
        lb_request_end(handle, NULL, outcome);
    return error;
}

/* A frontend calls this when its client has gone. */
static uint64_t cancel(struct lb_call *call) {
    uint64_t request = call->arguments[0];
    lb_request_end(recall(request, WAITING, false) ?: recall(request, EXECUTING, false), NULL,
                   LB_ABORTED);
    return lb_pass_on(call);
}

LB_HOOK(TRITONBACKEND_ModelInstanceExecute, execute, 0)
LB_EXPORTED_HOOK(TRITONSERVER_InferenceRequestNew, request_new, 0, 0)
LB_EXPORTED_HOOK(TRITONSERVER_InferenceRequestSetId, set_id, 0, 0)
LB_EXPORTED_HOOK(TRITONSERVER_InferenceRequestCancel, cancel, 0, 0)
LB_EXPORTED_HOOK(TRITONSERVER_ServerInferAsync, infer, 0, 0)
LB_EXPORTED_HOOK(TRITONSERVER_InferenceRequestDelete, request_delete, 0, 0)
LB_EXPORTED_HOOK(TRITONBACKEND_RequestRelease, request_release, 0, 0)
LB_EXPORTED_HOOK(TRITONBACKEND_ResponseNew, answerer_new, EXECUTING, 0)
LB_EXPORTED_HOOK(TRITONBACKEND_ResponseFactoryNew, answerer_new, EXECUTING, 0)
LB_EXPORTED_HOOK(TRITONBACKEND_ResponseNewFromFactory, answerer_new, ANSWERER, 0)
LB_EXPORTED_HOOK(TRITONBACKEND_ResponseDelete, answerer_delete, 0, 0)
LB_EXPORTED_HOOK(TRITONBACKEND_ResponseFactoryDelete, answerer_delete, 0, 0)
LB_EXPORTED_HOOK(TRITONBACKEND_ResponseSend, send, true, 0)
LB_EXPORTED_HOOK(TRITONBACKEND_ResponseFactorySendFlags, send, false, 0)
