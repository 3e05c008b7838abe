/* Not part of the shim: generate_layouts.py compiles it against each CPython's own headers. */
#define Py_BUILD_CORE 1
#include <Python.h>
#include <frameobject.h>
#include <internal/pycore_context.h>
#include <internal/pycore_hamt.h>
#include <internal/pycore_interp.h>
#include <stddef.h>
#if PY_MINOR_VERSION >= 11
#include <internal/pycore_frame.h>
#endif
#if PY_MINOR_VERSION >= 14
#include <internal/pycore_interpframe_structs.h>
#endif

#define VALUE(name, value) printf(" ." #name " = %zu,", (size_t)(value))
#define OFFSET(name, type, field) VALUE(name, offsetof(type, field))
#define BEFORE_GARBAGE(name, field)                                                                \
    VALUE(name,                                                                                    \
          offsetof(struct _gc_runtime_state, garbage) - offsetof(struct _gc_runtime_state, field))

int main(void) {
    printf("{.version = 0x%04x,\n", PY_VERSION_HEX >> 16);
    OFFSET(thread_context, PyThreadState, context);
#if PY_MINOR_VERSION <= 10
    OFFSET(thread_frame, PyThreadState, frame);
    OFFSET(frame_previous, PyFrameObject, f_back);
    OFFSET(frame_code, PyFrameObject, f_code);
    OFFSET(frame_position, PyFrameObject, f_lasti);
#else
    OFFSET(frame_previous, _PyInterpreterFrame, previous);
    OFFSET(code_instructions, PyCodeObject, co_code_adaptive);
#endif
#if PY_MINOR_VERSION == 10
    OFFSET(thread_cframe, PyThreadState, cframe);
    OFFSET(cframe_previous, CFrame, previous);
#elif PY_MINOR_VERSION == 11 || PY_MINOR_VERSION == 12
    OFFSET(thread_cframe, PyThreadState, cframe);
    OFFSET(cframe_previous, _PyCFrame, previous);
    OFFSET(cframe_frame, _PyCFrame, current_frame);
    OFFSET(frame_code, _PyInterpreterFrame, f_code);
    OFFSET(frame_position, _PyInterpreterFrame, prev_instr);
#elif PY_MINOR_VERSION >= 13
    OFFSET(thread_frame, PyThreadState, current_frame);
    OFFSET(frame_code, _PyInterpreterFrame, f_executable);
    OFFSET(frame_position, _PyInterpreterFrame, instr_ptr);
#endif
#if PY_MINOR_VERSION == 11
    OFFSET(frame_is_entry, _PyInterpreterFrame, is_entry);
#elif PY_MINOR_VERSION >= 12
    OFFSET(frame_owner, _PyInterpreterFrame, owner);
#endif
    printf("\n");
    OFFSET(code_file, PyCodeObject, co_filename);
    OFFSET(code_name, PyCodeObject, co_name);
    OFFSET(code_first_line, PyCodeObject, co_firstlineno);
#if PY_MINOR_VERSION == 9
    OFFSET(code_lines, PyCodeObject, co_lnotab);
#else
    OFFSET(code_lines, PyCodeObject, co_linetable);
#endif
    printf("\n");
    OFFSET(context_variables, PyContext, ctx_vars);
    OFFSET(hamt_root, PyHamtObject, h_root);
    VALUE(ascii_data, sizeof(PyASCIIObject));
    /* The smallest dict's table: its header, 8 index bytes and 5 entries. */
    VALUE(small_keys_bytes, PY_MINOR_VERSION <= 10 ? 40 + 8 + 5 * 24 : 32 + 8 + 5 * 16);
    printf("\n");
#if PY_MINOR_VERSION <= 10
    OFFSET(frame_variables, PyFrameObject, f_localsplus);
    OFFSET(code_variables, PyCodeObject, co_varnames);
    OFFSET(code_cells, PyCodeObject, co_cellvars);
    OFFSET(code_free, PyCodeObject, co_freevars);
#else
    OFFSET(frame_variables, _PyInterpreterFrame, localsplus);
    OFFSET(frame_data, PyFrameObject, f_frame);
    OFFSET(generator_frame, PyGenObject, gi_iframe);
    OFFSET(code_variables, PyCodeObject, co_localsplusnames);
#endif
    OFFSET(code_names, PyCodeObject, co_names);
    OFFSET(code_arguments, PyCodeObject, co_argcount);
    printf("\n");
    OFFSET(code_constants, PyCodeObject, co_consts);
    OFFSET(code_stack_size, PyCodeObject, co_stacksize);
    OFFSET(code_flags, PyCodeObject, co_flags);
#if PY_MINOR_VERSION >= 11
    OFFSET(code_qualified_name, PyCodeObject, co_qualname);
#endif
#if PY_MINOR_VERSION >= 10
    OFFSET(interpreter_atexit, PyInterpreterState, atexit.callbacks);
#endif
    printf("\n");
    OFFSET(function_code, PyFunctionObject, func_code);
    OFFSET(function_defaults, PyFunctionObject, func_defaults);
    OFFSET(function_keyword_defaults, PyFunctionObject, func_kwdefaults);
    OFFSET(function_closure, PyFunctionObject, func_closure);
    printf("\n");
    BEFORE_GARBAGE(gc_collecting, collecting);
#if PY_MINOR_VERSION >= 15
    BEFORE_GARBAGE(gc_statistics, generation_stats);
    OFFSET(ring_start, struct gc_stats, old[1].items[0].collections);
    VALUE(ring_step, sizeof(struct gc_generation_stats));
    VALUE(ring_length, GC_OLD_STATS_SIZE);
#else
    BEFORE_GARBAGE(gc_full_count, generation_stats[2].collections);
#endif
    printf("},\n");
}
