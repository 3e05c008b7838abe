/* Routes calls to the wrappers when the loader did not bind them there. */
#pragma once
#include "hooks/hooks.h"

/* imports.c, which only an attach has */
void lb_learn_exports(void);
void lb_patch_libraries(void);
void lb_patch_new_libraries(void);
void lb_restore_libraries(void);
