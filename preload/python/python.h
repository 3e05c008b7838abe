/* What the shim puts into CPython: its package, and hooks on the allocators. */
#pragma once
#include "interpreter/interpreter.h"

/* boot.c */
int lb_python_boot(void *unused);

/* module.c */
lb_object *lb_python_make_module(void);
const char *lb_embedded_source(const char *name);

/* values.c */
lb_object *lb_python_none(void);
const char *lb_python_text(lb_object *object); /* NULL unless it is a str or bytes */
void lb_python_assign(lb_object **field, lb_object *value);
void lb_python_observe_requests(lb_object *observer);
lb_object *lb_python_end_request(lb_object *handle, const char *label, enum lb_outcome outcome);

/* exchange.c */
struct lb_exchange {
    void *head[4]; /* as large as any build's object header */
    lb_object *method, *path, *status, *template;
    lb_object *handle, *outer;
    lb_object *scope_key; /* set only under ASGI */
    bool is_aborted, has_failed, is_answered;
    bool is_open;
    bool came_with_id; /* set only under ASGI */
    bool is_routed;    /* its method and path are already a known label */
};
bool lb_python_add_exchange(lb_object *globals);

/* asgi.c */
bool lb_python_prepare_asgi(void);
lb_object *lb_python_begin_asgi(lb_object *type, lb_object *scope);
void lb_python_note_sent(lb_object *scope, lb_object *message, lb_object *is_gone);
void lb_python_forget_scope(struct lb_exchange *exchange);

/* bracket.c */
lb_object *lb_python_bracket(lb_object *before, lb_object *function, lb_object *after);
/* All three arguments must be Python functions. */
bool lb_python_intercept(lb_object *before, lb_object *function, lb_object *after);
void lb_python_end_interceptions(void);
void lb_python_spare_errors(lb_object *is_the_servers);
bool lb_python_swallow_error(void);

/* objects.c */
void lb_python_hook_allocators(void);
void lb_python_unhook_allocators(void);
