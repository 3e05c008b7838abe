/* Start-up and exit of one process image. */
#pragma once
#include "core/core.h"

void lb_start(void);
void lb_survey_process(void);
