/* The parts of the shim that only an attach needs. */
#pragma once
#include "core/core.h"

enum lb_attach_option {
    LB_OPTION_CUPTI = 1 << 0,
    LB_OPTION_SMALL_HEAP = 1 << 1, /* glibc may be asked for its totals, which walks the heap */
};

/* cupti.c: gives a warning, or NULL */
const char *lb_cupti_subscribe(void);
void lb_cupti_unsubscribe(void);
