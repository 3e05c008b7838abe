/* Where a thread is: its native and Python frames, as one number. */
#pragma once
#include "interpreter/interpreter.h"

#define LB_MAX_NATIVE 192
struct lb_origin {
    uint32_t stack;
    bool in_python; /* this thread is known to the interpreter */
    uint64_t request;
};
/* Where this thread is, and for whom. It returns with the lock held. */
struct lb_origin lb_lock_at_origin(void);
uint32_t lb_named_stack(const char *function, const char *file, int line); /* needs the lock */
int lb_unwind(struct lb_native_frame *frames);
uint64_t lb_module_number(const struct lb_module *module);
void lb_read_build_id(const struct lb_module *module, char *hex, size_t capacity);
