/* The type `native.Exchange`: one HTTP request, whichever server or framework marks it.
 *
 * This runs for every request. Python is asked for a label only if the path is no known route. */
#include <stdlib.h>

#include "python.h"
#include "requests/requests.h"
#include "requests/template.h"

/* From CPython's stable ABI. */
enum { DEALLOCATE = 52, INITIALIZE = 60, METHODS = 64, MEMBERS = 72, FREE = 74 };
enum { OBJECT = 6, BOOLEAN = 14, NO_ARGUMENTS = 4, BASE_TYPE = 1 << 10, VERSIONED = 1 << 18 };
enum { EQUAL = 2 };
#define LARGEST_BODY (1ull << 40)

static lb_object *in_flight; /* by handle */

/* NULL if it has never been set. */
static lb_object *current_handle(void) {
    lb_object *handle = NULL;
    lb_python.PyContextVar_Get(lb_python.request_variable, NULL, &handle);
    return handle;
}

static bool make_current(lb_object *handle) {
    lb_object *token = lb_python.PyContextVar_Set(lb_python.request_variable, handle);
    lb_python.Py_DecRef(token);
    return token;
}

/* A client may send anything as its Content-Length. */
static uint64_t body_bytes(const char *length) {
    uint64_t bytes = length ? strtoull(length, NULL, 10) : 0;
    return bytes < LARGEST_BODY ? bytes : 0;
}

static uint64_t begin_request(struct lb_exchange *self, const char *id, const char *length) {
    const char *given = lb_python_text(self->method) ?: "", *path = lb_python_text(self->path);
    const char *method = lb_http_method(given, strlen(given));
    char route[512] = "";
    if (strcmp(method, given)) { /* a client may send any word */
        lb_python.Py_DecRef(self->method);
        self->method = lb_python.PyUnicode_FromString(method);
    }
    if (path && strlen(method) + strlen(path) + 2 <= sizeof route)
        stpcpy(stpcpy(stpcpy(route, method), " "), path);
    return lb_request_begin_route(id, route, method, body_bytes(length), &self->is_routed);
}

static int initialize(struct lb_exchange *self, lb_object *arguments, lb_object *keywords) {
    (void)keywords;
    const struct lb_python *py = &lb_python;
    lb_object *id = py->PyTuple_GetItem(arguments, 2), *length = py->PyTuple_GetItem(arguments, 3);
    if (!length)
        return -1;
    lb_python_assign(&self->method, py->PyTuple_GetItem(arguments, 0));
    lb_python_assign(&self->path, py->PyTuple_GetItem(arguments, 1));
    self->outer = current_handle() ?: py->PyLong_FromUnsignedLongLong(0);
    uint64_t handle = begin_request(self, lb_python_text(id), lb_python_text(length));
    self->handle = py->PyLong_FromUnsignedLongLong(handle);
    if (!self->outer || !self->handle || !make_current(self->handle) ||
        (handle && py->PyDict_SetItem(in_flight, self->handle, (lb_object *)self)))
        return -1;
    self->is_open = handle;
    return 0;
}

static long status_of(const struct lb_exchange *self) {
    long status = self->status ? lb_python.PyLong_AsLong(self->status) : 500;
    if (status < 0)
        lb_python.PyErr_Clear();
    return status < 0 ? 500 : status;
}

static bool keeps_its_label(const struct lb_exchange *self) {
    const char *template = lb_python_text(self->template);
    return self->is_routed && template && !strcmp(template, lb_python_text(self->path) ?: "");
}

static bool step_out(struct lb_exchange *self) {
    lb_object *current = current_handle();
    bool is_current =
        current && lb_python.PyObject_RichCompareBool(current, self->handle, EQUAL) > 0;
    lb_python.Py_DecRef(current);
    return (!is_current || make_current(self->outer)) &&
           !lb_python.PyDict_DelItem(in_flight, self->handle);
}

static lb_object *end(struct lb_exchange *self, lb_object *unused) {
    (void)unused;
    if (!self->is_open)
        return lb_python_none();
    self->is_open = false;
    lb_python_forget_scope(self);
    if (!step_out(self))
        return NULL;
    long status = status_of(self);
    lb_object *label = NULL;
    if (!keeps_its_label(self)) {
        label = lb_python.PyObject_CallMethod((lb_object *)self, "label", "l", status);
        if (!label && !lb_python_swallow_error()) {
            lb_request_end(lb_python.PyLong_AsUnsignedLongLongMask(self->handle), NULL, LB_ERROR);
            return NULL;
        }
    }
    enum lb_outcome outcome = self->is_aborted                    ? LB_ABORTED
                              : self->has_failed || status >= 400 ? LB_ERROR
                                                                  : LB_OK;
    lb_object *result = lb_python_end_request(self->handle, lb_python_text(label), outcome);
    lb_python.Py_DecRef(label);
    return result;
}

static void deallocate(struct lb_exchange *self) {
    lb_object *type = lb_python.PyObject_Type((lb_object *)self);
    lb_object *fields[] = {self->method, self->path,  self->status,   self->template,
                           self->handle, self->outer, self->scope_key};
    for (size_t i = 0; i < LB_COUNT(fields); i++)
        lb_python.Py_DecRef(fields[i]);
    ((void (*)(void *))lb_python.PyType_GetSlot(type, FREE))(self);
    lb_python.Py_DecRef(type); /* the reference just taken, and the instance's */
    lb_python.Py_DecRef(type);
}

bool lb_python_add_exchange(lb_object *globals) {
#define MEMBER(name, type) {#name, type, offsetof(struct lb_exchange, name), 0, NULL}
    static struct {
        const char *name;
        int type;
        intptr_t offset;
        int flags;
        const char *documentation;
    } members[] = {
        MEMBER(method, OBJECT),      MEMBER(path, OBJECT),         MEMBER(status, OBJECT),
        MEMBER(template, OBJECT),    MEMBER(handle, OBJECT),       MEMBER(is_aborted, BOOLEAN),
        MEMBER(has_failed, BOOLEAN), MEMBER(is_answered, BOOLEAN), {0}};
    static struct {
        const char *name;
        __typeof__(&end) function;
        int flags;
        const char *documentation;
    } methods[] = {{"end", end, NO_ARGUMENTS, NULL}, {0}};
    static struct {
        int slot;
        void *value;
    } slots[] = {{INITIALIZE, initialize},
                 {DEALLOCATE, deallocate},
                 {METHODS, methods},
                 {MEMBERS, members},
                 {0}};
    static struct {
        const char *name;
        int size, item_size;
        unsigned flags;
        void *slots;
    } spec = {"_leakblame.native.Exchange", sizeof(struct lb_exchange), 0, BASE_TYPE | VERSIONED,
              slots};
    const struct lb_python *py = &lb_python;
    lb_object *type = (in_flight = py->PyDict_New()) ? py->PyType_FromSpec(&spec) : NULL;
    return type && !py->PyDict_SetItemString(globals, "Exchange", type) &&
           !py->PyDict_SetItemString(globals, "exchanges", in_flight);
}
