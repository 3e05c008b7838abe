/* Runs leakblame/inside/bootstrap.py. */
#include "interpreter/interpreter.h"
#include "python.h"

#define FILE_INPUT 257

/* Runs under the GIL. A second attach starts the package that the first one left. */
int lb_python_boot(void *unused) {
    (void)unused;
    const struct lb_python *py = &lb_python;
    lb_object *package = py->PyImport_AddModule("_leakblame");
    lb_object *globals = package ? py->PyModule_GetDict(package) : NULL;
    lb_object *code = NULL, *result = NULL;
    if (globals && py->request_variable)
        result = py->PyObject_CallMethod(package, "start", NULL);
    lb_object *native = globals && !py->request_variable ? lb_python_make_module() : NULL;
    if (native && !py->PyDict_SetItemString(globals, "native", native) &&
        !py->PyDict_SetItemString(globals, "__builtins__", py->PyEval_GetBuiltins()))
        code = py->Py_CompileString(lb_embedded_source("bootstrap.py"), "<leakblame>/bootstrap.py",
                                    FILE_INPUT);
    if (code)
        result = py->PyEval_EvalCode(code, globals, globals);
    bool readable = lb_python_enter();
    if (readable)
        lb_python_leave();
    lb_python_note_unknown(!result || !readable);
    py->PyErr_Clear();
    py->Py_DecRef(code);
    py->Py_DecRef(result);
    return 0;
}

__attribute__((constructor)) static void ask_to_boot(void) {
    lb_python.boot = lb_python_boot;
}
