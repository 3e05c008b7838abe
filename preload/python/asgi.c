/* Reads ASGI's scopes and messages for leakblame/inside/asgi.py. They may hold anything, and
 * whatever does not follow the specification is ignored. */
#include <strings.h>

#include "python.h"
#include "requests/requests.h"

#define TEXTS(X) X(type) X(method) X(path) X(headers) X(status) X(more_body) X(WEBSOCKET)
#define X(name) lb_object *name;
static struct {
    TEXTS(X)
} texts;
#undef X
static lb_object *by_scope; /* exchanges, by the address of their scope */

bool lb_python_prepare_asgi(void) {
#define X(name) (texts.name = lb_python.PyUnicode_InternFromString(#name)) &&
    return TEXTS(X)(by_scope = lb_python.PyDict_New());
#undef X
}

struct headers {
    lb_object *id, *length; /* new references, or NULL */
    bool has_id, has_own_id;
};

static void read_header(lb_object *header, struct headers *found) {
    enum { TRACE_ID_AT = 3, TRACE_ID_BYTES = 32, TRACEPARENT_BYTES = 55 };
    const struct lb_python *py = &lb_python;
    lb_object *name = py->PySequence_GetItem(header, 0), *value = NULL, *id = NULL;
    const char *spelt = lb_python_text(name) ?: "";
    bool is_own = !strcasecmp(spelt, "x-request-id");
    if (!found->has_own_id && (is_own || !strcmp(spelt, "traceparent")))
        value = py->PySequence_GetItem(header, 1);
    else if (!found->length && !strcmp(spelt, "content-length"))
        found->length = py->PySequence_GetItem(header, 1);
    const char *text = lb_python_text(value) ?: "";
    if (is_own && *text)
        id = py->PyBytes_FromString(text);
    else if (strlen(text) >= TRACEPARENT_BYTES)
        id = py->PyBytes_FromStringAndSize(text + TRACE_ID_AT, TRACE_ID_BYTES);
    if (id)
        lb_python_assign(&found->id, id);
    found->has_id |= !!id;
    found->has_own_id |= is_own && id;
    py->Py_DecRef(id);
    py->Py_DecRef(name);
    py->Py_DecRef(value);
    py->PyErr_Clear();
}

static struct headers read_headers(lb_object *headers) {
    const struct lb_python *py = &lb_python;
    struct headers found = {0};
    intptr_t count = headers ? py->PySequence_Size(headers) : 0;
    for (intptr_t at = 0; at < count && !(found.has_own_id && found.length); at++) {
        lb_object *header = py->PySequence_GetItem(headers, at);
        if (header)
            read_header(header, &found);
        py->Py_DecRef(header);
    }
    py->PyErr_Clear();
    return (struct headers){.id = found.id ?: lb_python_none(),
                            .length = found.length ?: lb_python_none(),
                            .has_id = found.has_id};
}

static lb_object *key_of(const lb_object *scope) {
    return lb_python.PyLong_FromUnsignedLongLong((uintptr_t)scope);
}

lb_object *lb_python_begin_asgi(lb_object *type, lb_object *scope) {
    const struct lb_python *py = &lb_python;
    const char *kind = lb_python_text(py->PyDict_GetItem(scope, texts.type)) ?: "";
    lb_object *path = py->PyDict_GetItem(scope, texts.path);
    if (!path || (strcmp(kind, "http") && strcmp(kind, "websocket")))
        return lb_python_none();
    lb_object *method = py->PyDict_GetItem(scope, texts.method) ?: texts.WEBSOCKET;
    struct headers headers = read_headers(py->PyDict_GetItem(scope, texts.headers));
    lb_object *made =
        py->PyObject_CallFunctionObjArgs(type, method, path, headers.id, headers.length, NULL);
    py->Py_DecRef(headers.id);
    py->Py_DecRef(headers.length);
    struct lb_exchange *exchange = (struct lb_exchange *)made;
    if (!made || !exchange->is_open)
        return made;
    exchange->came_with_id = headers.has_id;
    exchange->status = py->PyLong_FromUnsignedLongLong(0);
    exchange->scope_key = key_of(scope);
    if (!exchange->scope_key || py->PyDict_SetItem(by_scope, exchange->scope_key, made))
        py->PyErr_Clear();
    return made;
}

void lb_python_forget_scope(struct lb_exchange *exchange) {
    if (exchange->scope_key && lb_python.PyDict_DelItem(by_scope, exchange->scope_key))
        lb_python.PyErr_Clear();
}

/* Middleware that makes up an ID tells the client in the response. */
static void take_id_from_response(struct lb_exchange *exchange, lb_object *message) {
    const struct lb_python *py = &lb_python;
    struct headers headers = read_headers(py->PyDict_GetItem(message, texts.headers));
    if (headers.has_id)
        lb_request_offer_id(py->PyLong_AsUnsignedLongLongMask(exchange->handle),
                            lb_python_text(headers.id));
    py->Py_DecRef(headers.id);
    py->Py_DecRef(headers.length);
}

void lb_python_note_sent(lb_object *scope, lb_object *message, lb_object *is_gone) {
    const struct lb_python *py = &lb_python;
    lb_object *key = key_of(scope);
    struct lb_exchange *exchange = key ? (void *)py->PyDict_GetItem(by_scope, key) : NULL;
    py->Py_DecRef(key);
    lb_object *status = exchange ? py->PyDict_GetItem(message, texts.status) : NULL;
    if (status) {
        status = py->PyNumber_Long(status);
        py->Py_DecRef(exchange->status);
        exchange->status = status;
        if (!exchange->came_with_id)
            take_id_from_response(exchange, message);
    } else if (exchange && !py->PyObject_IsTrue(is_gone)) {
        lb_object *more = py->PyDict_GetItem(message, texts.more_body);
        bool has_begun = !exchange->status || py->PyObject_IsTrue(exchange->status);
        exchange->is_answered |= has_begun && !(more && py->PyObject_IsTrue(more));
    }
    py->PyErr_Clear();
}
