/* Identifies a thread's current stack, with its native and Python frames, by one number. */
#pragma once
#include "interpreter/interpreter.h"

#define LB_MAX_NATIVE 192
struct lb_origin {
    uint32_t stack;
    bool in_python; /* this thread is known to the interpreter */
    uint64_t request;
};
/* Returns this thread's stack and request. It takes the lock, and the caller must release it. */
struct lb_origin lb_lock_at_origin(void);
uint32_t lb_named_stack(const char *function, const char *file, int line); /* needs the lock */

/* stack_cache.c. All but lb_add_to_signature need the lock. */
struct lb_stack_signature {
    uintptr_t base; /* the frame pointer from which the words' distances are measured */
    bool is_broken; /* these words do not determine the stack, so it is not cached */
    uint32_t count;
    uint64_t marks[LB_MAX_NATIVE];
};
void lb_add_to_signature(struct lb_stack_signature *signature, uintptr_t address, uintptr_t value);
void lb_cache_stack(uint64_t key, const struct lb_stack_signature *signature, uint32_t stack);
uint32_t lb_cached_stack(uint64_t key, uintptr_t base); /* the stack, or 0 */
void lb_clear_stack_cache(void);

/* unwind.c. `signature` may be NULL. */
int lb_unwind(struct lb_native_frame *frames, struct lb_stack_signature *signature);

/* module_numbers.c */
uint64_t lb_module_number(const struct lb_module *module);
void lb_read_build_id(const struct lb_module *module, char *hex, size_t capacity);
/* Whether the file of this name has one of the thread's innermost frames. */
bool lb_is_called_by(const char *library, int innermost);
