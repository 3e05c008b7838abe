/* Finds where HTTP/1.x messages start and end in one direction of a connection, however its bytes
 * are split up. It depends on nothing, allocates nothing, and keeps no line after reading it. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "requests/template.h"

#define LB_HTTP_ID_BYTES 88

enum lb_http_event {
    LB_HTTP_NOTHING, /* all the bytes were consumed, with no event */
    LB_HTTP_HEAD,    /* the headers are read, so the label and ID, or the status, are set */
    LB_HTTP_END,
    LB_HTTP_UNREADABLE, /* TLS or HTTP/2 */
    LB_HTTP_FOREIGN,    /* anything else that is not HTTP/1.x */
};

/* Start it as all zeros, except for `is_reply`. */
struct lb_http_parser {
    bool is_reply;
    uint8_t state;
    bool is_chunked, has_length, has_request_id, is_cut;
    uint16_t status, used;
    uint32_t head_bytes;
    uint64_t left;
    char line[320];
    char label[LB_ROUTE_BYTES]; /* the method, a space and the path's template */
    char id[LB_HTTP_ID_BYTES];
};

/* `data` is NULL for bytes that cannot be seen, as with sendfile. */
struct lb_http_bytes {
    const char *data;
    size_t size;
};

/* Consumes bytes up to the next event. After LB_HTTP_UNREADABLE or LB_HTTP_FOREIGN, the parser must
 * not be given more. */
enum lb_http_event lb_http_next(struct lb_http_parser *parser, struct lb_http_bytes *bytes);
/* Call this just after a reply's LB_HTTP_HEAD, if the request's method was HEAD. */
void lb_http_expect_no_body(struct lb_http_parser *parser);
bool lb_http_ends_at_close(const struct lb_http_parser *parser);
