/* The rule for getting from a frame to its caller, reduced to what a backtrace needs. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

enum lb_base {
    LB_BASE_NONE,       /* the outermost frame, or a rule that we cannot follow */
    LB_BASE_SP,         /* top = sp + offset */
    LB_BASE_FP,         /* top = fp + offset */
    LB_BASE_FP_POINTER, /* top = *(fp + offset), in frames that realign the stack */
    LB_BASE_GO,         /* Go has no tables, and its frames are chained by their frame pointers */
};

/* `top` is DWARF's canonical frame address. The saved frame pointer and return address lie at these
 * offsets from it; a saved_fp of 0 means that the register is unchanged. */
struct lb_rule {
    int32_t offset : 29;
    uint32_t base : 3;
    int16_t saved_fp, saved_return;
};
_Static_assert(sizeof(struct lb_rule) == 8, "a rule is cached as one word");

struct lb_rule lb_find_rule(const uint8_t *unwind_table, uintptr_t pc);
