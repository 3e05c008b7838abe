/* Start-up and exit of one process image. */
#pragma once
#include "core/core.h"

void lb_start(void);
void lb_survey_process(void);

/* The environment variables that put the shim into a program. LB_INJECTED tells a child's shim to
 * remove the others again, so that the program sees the environment that its parent gave it. */
#define LB_PRELOAD "LD_PRELOAD="
#define LB_INJECTED "LEAKBLAME_INJECTED=1"
#define LB_SHIM_SUFFIX "/libleakblame.so"

/* sanitizers.c: edits a value of LD_PRELOAD in place. False if the shim was not in it. */
bool lb_remove_shim_from(char *preloads);
