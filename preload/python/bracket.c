/* A method that runs between two callbacks, and adds no frame of its own.
 *
 * Triton sends the whole Python stack of a failed call to the client. A wrapper written in Python
 * would change that text. */
#include "interpreter/interpreter.h"
#include "python.h"

enum { WITH_KEYWORDS = 3 };

static lb_object *is_spared; /* a function of a traceback */

void lb_python_spare_errors(lb_object *is_the_servers) {
    lb_python_assign(&is_spared, is_the_servers);
}

/* Clears an error of ours. False for the server's: KeyboardInterrupt, SystemExit, and whatever one
 * of its signal handlers raised. */
bool lb_python_swallow_error(void) {
    const struct lb_python *py = &lb_python;
    if (!py->PyErr_ExceptionMatches(*(lb_object **)py->PyExc_Exception))
        return false;
    lb_object *type, *value, *traceback;
    py->PyErr_Fetch(&type, &value, &traceback);
    lb_object *verdict = is_spared && traceback
                             ? py->PyObject_CallFunctionObjArgs(is_spared, traceback, NULL)
                             : NULL;
    bool is_ours = !verdict || !py->PyObject_IsTrue(verdict);
    py->Py_DecRef(verdict);
    py->PyErr_Restore(type, value, traceback);
    if (is_ours)
        py->PyErr_Clear();
    return is_ours;
}

/* Calls `after`, unless `before` failed, and leaves the call's own error as it was. A signal's
 * handler may raise while `after` runs, and that then takes the place of the result. */
static lb_object *finish(lb_object *after, lb_object *state, lb_object *result) {
    const struct lb_python *py = &lb_python;
    lb_object *type, *value, *traceback;
    if (!state)
        return result;
    py->PyErr_Fetch(&type, &value, &traceback);
    /* The NULL of a failed call ends the list, so `after` gets no result. */
    lb_object *returned = py->PyObject_CallFunctionObjArgs(after, state, result, NULL);
    bool is_interrupted = !returned && !lb_python_swallow_error();
    py->Py_DecRef(returned);
    py->Py_DecRef(state);
    if (!is_interrupted) {
        py->PyErr_Restore(type, value, traceback);
        return result;
    }
    lb_object *replaced[] = {result, type, value, traceback};
    for (size_t i = 0; i < LB_COUNT(replaced); i++)
        py->Py_DecRef(replaced[i]);
    return NULL;
}

static lb_object *call(lb_object *parts, lb_object *arguments, lb_object *keywords) {
    const struct lb_python *py = &lb_python;
    lb_object *state = py->PyObject_Call(py->PyTuple_GetItem(parts, 0), arguments, keywords);
    if (!state && !lb_python_swallow_error())
        return NULL;
    lb_object *result = py->PyObject_Call(py->PyTuple_GetItem(parts, 1), arguments, keywords);
    return finish(py->PyTuple_GetItem(parts, 2), state, result);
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

/* Native code calls a Python function through a pointer in the function itself (PEP 590). Changing
 * that pointer leaves the user's function, and the class that holds it, the objects that they were.
 */
typedef lb_object *entry_point(lb_object *, lb_object *const *, size_t, lb_object *);

static struct interception {
    lb_object *function, *before, *after;
    entry_point *original;
} interceptions[8];

static entry_point **entry_of(lb_object *function) {
    enum { VECTORCALL_OFFSET = 56 }; /* in every PyTypeObject */
    intptr_t offset = *(intptr_t *)((char *)function->type + VECTORCALL_OFFSET);
    return (entry_point **)((char *)function + offset);
}

static struct interception *interception_of(const lb_object *function) {
    for (size_t i = 0; i < LB_COUNT(interceptions); i++)
        if (interceptions[i].function == function)
            return &interceptions[i];
    return NULL;
}

static lb_object *call_intercepted(lb_object *function, lb_object *const *arguments, size_t count,
                                   lb_object *names) {
    /* A copy, with its own references: a detach may come while the function runs. */
    struct interception held = *interception_of(function);
    lb_python.Py_IncRef(held.before);
    lb_python.Py_IncRef(held.after);
    lb_object *result = NULL,
              *state = (*entry_of(held.before))(held.before, arguments, count, names);
    if (state || lb_python_swallow_error())
        result = held.original(function, arguments, count, names);
    result = finish(held.after, state, result);
    lb_python.Py_DecRef(held.before);
    lb_python.Py_DecRef(held.after);
    return result;
}

bool lb_python_intercept(lb_object *before, lb_object *function, lb_object *after) {
    struct interception *unused = interception_of(function) ? NULL : interception_of(NULL);
    if (!unused)
        return false;
    *unused = (struct interception){function, before, after, *entry_of(function)};
    lb_python.Py_IncRef(function);
    lb_python.Py_IncRef(before);
    lb_python.Py_IncRef(after);
    *entry_of(function) = call_intercepted;
    return true;
}

/* One that someone else has intercepted since stays. */
void lb_python_end_interceptions(void) {
    for (size_t i = 0; i < LB_COUNT(interceptions); i++) {
        struct interception ended = interceptions[i];
        if (!ended.function || *entry_of(ended.function) != call_intercepted)
            continue;
        *entry_of(ended.function) = ended.original;
        interceptions[i].function = NULL;
        lb_python.Py_DecRef(ended.function);
        lb_python.Py_DecRef(ended.before);
        lb_python.Py_DecRef(ended.after);
    }
}
