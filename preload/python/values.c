/* Helpers that this layer's files share, for converting Python values and for ending a request. */
#include "holders/holders.h"
#include "python.h"
#include "requests/requests.h"

lb_object *lb_python_none(void) {
    lb_python.Py_IncRef(lb_python._Py_NoneStruct);
    return lb_python._Py_NoneStruct;
}

const char *lb_python_text(lb_object *object) {
    if (!object || object == lb_python._Py_NoneStruct)
        return NULL;
    const char *result =
        object->type == lb_python.PyBytes_Type ? NULL : lb_python.PyUnicode_AsUTF8(object);
    if (!result) {
        lb_python.PyErr_Clear();
        result = lb_python.PyBytes_AsString(object);
        lb_python.PyErr_Clear();
    }
    return result;
}

void lb_python_assign(lb_object **field, lb_object *value) {
    lb_object *old = *field;
    lb_python.Py_IncRef(*field = value);
    lb_python.Py_DecRef(old);
}

static lb_object *request_observer;

void lb_python_observe_requests(lb_object *observer) {
    lb_python_assign(&request_observer, observer);
}

lb_object *lb_python_end_request(lb_object *handle, const char *label, enum lb_outcome outcome) {
    lb_request_end(lb_python.PyLong_AsUnsignedLongLongMask(handle), label, outcome);
    lb_walk_if_asked(LB_BETWEEN_CALLS);
    if (!request_observer || request_observer == lb_python._Py_NoneStruct)
        return lb_python_none();
    lb_object *result = lb_python.PyObject_CallFunctionObjArgs(request_observer, handle, NULL);
    return result ?: lb_python_swallow_error() ? lb_python_none() : NULL;
}
