/* Makes labels for HTTP requests whose route no router has told us. */
#pragma once
#include <stdbool.h>
#include <stddef.h>

#define LB_ROUTE_BYTES 160
#define LB_ANY_SEGMENT "{id}"

/* template.c. `target` is as in a request line. Set `is_cut` if its end was truncated. */
void lb_http_template(char *to, size_t capacity, const char *target, bool is_cut);
const char *lb_http_method(const char *method, size_t length); /* a known method, or "OTHER" */

/* segments.c. It needs the lock. `route` is a template, optionally after a method and a space. */
void lb_keep_fixed_segments(char route[LB_ROUTE_BYTES], bool has_succeeded);
