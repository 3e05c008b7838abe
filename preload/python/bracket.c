/* A method that runs between two callbacks, and adds no frame of its own.
 *
 * Triton sends the whole Python stack of a failed call to the client. A wrapper written in Python
 * would change that text. */
#include "interpreter/interpreter.h"
#include "python.h"

enum { WITH_KEYWORDS = 3 };

/* Clears an error of ours. False for KeyboardInterrupt and SystemExit, which are the server's. */
bool lb_python_swallow_error(void) {
    bool ours = lb_python.PyErr_ExceptionMatches(*(lb_object **)lb_python.PyExc_Exception);
    if (ours)
        lb_python.PyErr_Clear();
    return ours;
}

static lb_object *call(lb_object *parts, lb_object *arguments, lb_object *keywords) {
    const struct lb_python *py = &lb_python;
    lb_object *state = py->PyObject_Call(py->PyTuple_GetItem(parts, 0), arguments, keywords);
    if (!state && !lb_python_swallow_error())
        return NULL;
    lb_object *result = py->PyObject_Call(py->PyTuple_GetItem(parts, 1), arguments, keywords);
    if (state) {
        lb_object *type, *value, *traceback;
        py->PyErr_Fetch(&type, &value, &traceback);
        /* The NULL of a failed call ends the list, so `after` gets no result. */
        py->Py_DecRef(
            py->PyObject_CallFunctionObjArgs(py->PyTuple_GetItem(parts, 2), state, result, NULL));
        py->Py_DecRef(state);
        py->PyErr_Restore(type, value, traceback);
    }
    return result;
}

lb_object *lb_python_bracket(lb_object *before, lb_object *function, lb_object *after) {
    static struct {
        const char *name;
        __typeof__(&call) function;
        int flags;
        const char *documentation;
    } definition = {"bracketed", call, WITH_KEYWORDS, NULL};
    const struct lb_python *py = &lb_python;
    lb_object *parts = py->PyTuple_Pack(3, before, function, after);
    lb_object *plain = parts ? py->PyCFunction_NewEx(&definition, parts, NULL) : NULL;
    lb_object *method = plain ? py->PyInstanceMethod_New(plain) : NULL;
    py->Py_DecRef(parts);
    py->Py_DecRef(plain);
    return method;
}
