/* The parts of the shim that only an attach needs. */
#pragma once
#include "core/core.h"

enum lb_attach_option {
    LB_OPTION_CUPTI = 1 << 0,
    /* The heap is small enough to ask glibc for its totals, which locks it while glibc counts. */
    LB_OPTION_SMALL_HEAP = 1 << 1,
};

/* cupti.c. Subscribing returns the text of a warning, or NULL. */
const char *lb_cupti_subscribe(void);
void lb_cupti_unsubscribe(void);
