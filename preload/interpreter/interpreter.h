/* Reads the state of a CPython that the shim was not built against. Nothing here changes that
 * state. */
#pragma once
#include "lookup/lookup.h"

typedef struct lb_object {
    intptr_t references;
    struct lb_object *type;
} lb_object;

struct lb_allocator {
    void *context;
    void *(*malloc)(void *, size_t);
    void *(*calloc)(void *, size_t, size_t);
    void *(*realloc)(void *, void *, size_t);
    void (*free)(void *, void *);
};

struct lb_arena_allocator {
    void *context;
    void *(*allocate)(void *, size_t);
    void (*free)(void *, void *, size_t);
};

#define LB_PYTHON_API(X)                                                                           \
    X(int, Py_IsInitialized, (void))                                                               \
    X(const char *, Py_GetVersion, (void))                                                         \
    X(int, Py_AddPendingCall, (int (*)(void *), void *))                                           \
    X(void *, PyGILState_GetThisThreadState, (void))                                               \
    X(int, PyGILState_Check, (void))                                                               \
    X(void *, PyInterpreterState_ThreadHead, (void *))                                             \
    X(void *, PyThreadState_Next, (void *))                                                        \
    X(int, PyDict_Next, (lb_object *, intptr_t *, lb_object **, lb_object **))                     \
    X(lb_object **, _PyObject_GetDictPtr, (lb_object *))                                           \
    X(void *, PyInterpreterState_Main, (void))                                                     \
    X(int, PyCode_Addr2Line, (const void *, int))                                                  \
    X(void, PyMem_GetAllocator, (int, struct lb_allocator *))                                      \
    X(void, PyMem_SetAllocator, (int, struct lb_allocator *))                                      \
    X(void, PyObject_GetArenaAllocator, (struct lb_arena_allocator *))                             \
    X(void, PyObject_SetArenaAllocator, (struct lb_arena_allocator *))                             \
    X(lb_object *, PyImport_AddModule, (const char *))                                             \
    X(int, PyModule_AddFunctions, (lb_object *, const void *))                                     \
    X(lb_object *, PyModule_GetDict, (lb_object *))                                                \
    X(int, PyDict_SetItemString, (lb_object *, const char *, lb_object *))                         \
    X(lb_object *, PyEval_GetBuiltins, (void))                                                     \
    X(lb_object *, Py_CompileString, (const char *, const char *, int))                            \
    X(lb_object *, PyEval_EvalCode, (lb_object *, lb_object *, lb_object *))                       \
    X(lb_object *, PyContextVar_New, (const char *, lb_object *))                                  \
    X(int, PyContextVar_Get, (lb_object *, lb_object *, lb_object **))                             \
    X(lb_object *, PyContextVar_Set, (lb_object *, lb_object *))                                   \
    X(lb_object *, PyDict_New, (void))                                                             \
    X(int, PyDict_SetItem, (lb_object *, lb_object *, lb_object *))                                \
    X(int, PyDict_DelItem, (lb_object *, lb_object *))                                             \
    X(lb_object *, PyType_FromSpec, (void *))                                                      \
    X(void *, PyType_GetSlot, (lb_object *, int))                                                  \
    X(lb_object *, PyObject_Type, (lb_object *))                                                   \
    X(int, PyObject_RichCompareBool, (lb_object *, lb_object *, int))                              \
    X(long, PyLong_AsLong, (lb_object *))                                                          \
    X(lb_object *, PyDict_GetItem, (lb_object *, lb_object *))                                     \
    X(lb_object *, PyNumber_Long, (lb_object *))                                                   \
    X(intptr_t, PySequence_Size, (lb_object *))                                                    \
    X(lb_object *, PySequence_GetItem, (lb_object *, intptr_t))                                    \
    X(lb_object *, PyUnicode_InternFromString, (const char *))                                     \
    X(lb_object *, PyBytes_FromStringAndSize, (const char *, intptr_t))                            \
    X(intptr_t, PyObject_Hash, (lb_object *))                                                      \
    X(int, PyObject_IsTrue, (lb_object *))                                                         \
    X(lb_object *, PyLong_FromUnsignedLongLong, (unsigned long long))                              \
    X(unsigned long long, PyLong_AsUnsignedLongLongMask, (const lb_object *))                      \
    X(lb_object *, PyUnicode_FromString, (const char *))                                           \
    X(const char *, PyUnicode_AsUTF8, (lb_object *))                                               \
    X(intptr_t, PyUnicode_GetLength, (const lb_object *))                                          \
    X(uint32_t, PyUnicode_ReadChar, (const lb_object *, intptr_t))                                 \
    X(lb_object *, PyBytes_FromString, (const char *))                                             \
    X(const char *, PyBytes_AsString, (lb_object *))                                               \
    X(lb_object *, PyCFunction_NewEx, (const void *, lb_object *, lb_object *))                    \
    X(lb_object *, PyInstanceMethod_New, (lb_object *))                                            \
    X(lb_object *, PyTuple_Pack, (intptr_t, ...))                                                  \
    X(lb_object *, PyTuple_GetItem, (lb_object *, intptr_t))                                       \
    X(lb_object *, PyObject_Call, (lb_object *, lb_object *, lb_object *))                         \
    X(lb_object *, PyObject_CallFunctionObjArgs, (lb_object *, ...))                               \
    X(lb_object *, PyObject_CallMethod, (lb_object *, const char *, const char *, ...))            \
    X(int, PyErr_ExceptionMatches, (lb_object *))                                                  \
    X(void, PyErr_Fetch, (lb_object **, lb_object **, lb_object **))                               \
    X(void, PyErr_Restore, (lb_object *, lb_object *, lb_object *))                                \
    X(int, PyGILState_Ensure, (void))                                                              \
    X(void, PyGILState_Release, (int))                                                             \
    X(int, PyErr_CheckSignals, (void))                                                             \
    X(void, PyErr_Clear, (void))                                                                   \
    X(void, Py_IncRef, (lb_object *))                                                              \
    X(void, Py_DecRef, (lb_object *))

#define LB_PYTHON_OBJECTS(X)                                                                       \
    X(_Py_NoneStruct)                                                                              \
    X(PyCode_Type)                                                                                 \
    X(PyUnicode_Type)                                                                              \
    X(PyBytes_Type)                                                                                \
    X(PyLong_Type) X(PyExc_Exception) X(PyType_Type) X(PyModule_Type) X(PyTuple_Type)

/* Offsets into the interpreter's structures; see generate_layouts.py. 0 where a version has none.
 */
struct lb_layout {
    uint16_t version;
    uint16_t thread_frame, thread_cframe, thread_context, cframe_frame, cframe_previous;
    uint16_t frame_previous, frame_code, frame_position, frame_is_entry, frame_owner;
    uint16_t code_file, code_name, code_first_line, code_lines, code_instructions;
    uint16_t context_variables, hamt_root, ascii_data, small_keys_bytes;
    /* These are for finding the names of variables. From 3.11, one tuple holds all the names. */
    uint16_t frame_variables, frame_data, generator_frame;
    uint16_t code_names, code_arguments, code_variables, code_cells, code_free;
    uint16_t code_constants, code_stack_size, code_flags, code_qualified_name, interpreter_atexit;
    uint16_t function_code, function_defaults, function_keyword_defaults, function_closure;
    /* Fields of the collector's state, as distances in bytes before its pointer to gc.garbage. */
    uint16_t gc_collecting, gc_full_count, gc_statistics;
    /* From 3.15, the count of full collections is the highest entry of a ring buffer in those
     * statistics. */
    uint16_t ring_start, ring_step, ring_length;
};

enum lb_python_phase { LB_PYTHON_ABSENT, LB_PYTHON_STARTING, LB_PYTHON_BOOTED };

struct lb_python {
#define X(result, name, parameters) result(*name) parameters;
    LB_PYTHON_API(X)
#undef X
#define X(name) lb_object *name;
    LB_PYTHON_OBJECTS(X)
#undef X
    int (*is_finalizing)(void);
    void *handle; /* where its symbols are found */
    int phase;
    uint32_t version, patch_release;
    int (*boot)(void *); /* runs in the interpreter, once that is ready */
    const struct lb_layout *layout;
    lb_object *request_variable;
    uint32_t request_hash;
};
extern struct lb_python lb_python;

/* api.c */
void lb_python_find(void *handle);
bool lb_python_poll(void);
void lb_python_note_unknown(bool unknown); /* `unknown` means that its frames cannot be read */

/* frames.c */
#define LB_MAX_PYTHON 128
struct lb_native_frame {
    uint64_t frame;
    uintptr_t top; /* the frame's locals lie below this address */
};
struct lb_python_frame {
    uint64_t frame;
    uintptr_t anchor; /* an address in the native frame that is running it */
    const void *object;
};
const void *lb_python_enter(void);
void lb_python_leave(void);
void lb_python_close(void);
bool lb_python_is_open(void);
bool lb_python_call_later(int (*function)(void *));
void lb_python_encode(const lb_object *string, char *utf8, size_t capacity);
bool lb_python_open(int line, uint64_t handle);
int lb_python_walk(const void *thread, struct lb_python_frame *frames,
                   const struct lb_native_frame *native, int natives);
uint64_t lb_python_fingerprint(const void *thread);
bool lb_python_describe(const struct lb_python_frame *frame);
uint64_t lb_python_request(const void *thread);

/* recycling.c; the last two need the lock */
void lb_python_find_recycled_types(void);
void lb_python_grade_later(struct lb_row *row);
void lb_python_grade_now(void);

/* collector.c; the last two need the lock */
void lb_python_find_collector(const lb_object *garbage, uint64_t full_collections);
void lb_python_last_collection(bool will_run);
bool lb_python_collecting(void);
void lb_python_observe(void);
