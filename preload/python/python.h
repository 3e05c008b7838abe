/* What the shim puts into CPython: its package, and hooks on the allocators. */
#pragma once
#include "interpreter/interpreter.h"

/* boot.c */
int lb_python_boot(void *unused);

/* module.c */
lb_object *lb_python_make_module(void);
const char *lb_embedded_source(const char *name);

/* bracket.c */
lb_object *lb_python_bracket(lb_object *before, lb_object *function, lb_object *after);
/* All three must be Python functions. */
bool lb_python_intercept(lb_object *before, lb_object *function, lb_object *after);
void lb_python_end_interceptions(void);
bool lb_python_swallow_error(void);

/* objects.c */
void lb_python_hook_allocators(void);
void lb_python_unhook_allocators(void);
