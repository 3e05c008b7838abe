#include "parser.h"

#include <string.h>

#define LONGEST_METHOD 20
#define LONGEST_HEAD (1 << 20)
#define LONGEST_BODY (1ull << 56)
#define TLS_HANDSHAKE 0x16

enum state { FIRST_LINE, HEADERS, BODY, TO_CLOSE, CHUNK_SIZE, CHUNK, CHUNK_END, TRAILERS };

static char lower(char letter) {
    return letter >= 'A' && letter <= 'Z' ? letter + 'a' - 'A' : letter;
}

/* What follows `start`, which is in lower case; NULL if the text starts otherwise. */
static const char *after(const char *text, const char *start) {
    for (; *start; start++, text++)
        if (lower(*text) != *start)
            return NULL;
    return text;
}

static const char *value_of(const char *line, const char *name) {
    const char *value = after(line, name);
    return value ? value + strspn(value, " \t") : NULL;
}

static bool read_number(const char *text, int base, uint64_t *number) {
    const char *digits = "0123456789abcdef", *at = text, *digit;
    for (*number = 0; (digit = memchr(digits, lower(*at), base)); at++)
        if ((*number = *number * base + (digit - digits)) > LONGEST_BODY)
            return false;
    return at > text && (!*at || strchr(" \t;,", *at));
}

static void copy_id(struct lb_http_parser *parser, const char *id, size_t length) {
    memset(parser->id, 0, sizeof parser->id);
    memcpy(parser->id, id, length < sizeof parser->id ? length : sizeof parser->id - 1);
}

static enum lb_http_event read_request_line(struct lb_http_parser *parser) {
    char *line = parser->line, *target = strchr(line, ' ');
    if (!strcmp(line, "PRI * HTTP/2.0"))
        return LB_HTTP_UNREADABLE;
    char *version = target ? strchr(++target, ' ') : NULL;
    if (!target || (!parser->is_cut && !(version && after(version, " http/1."))))
        return LB_HTTP_FOREIGN;
    if (version)
        *version = 0;
    char *path = stpcpy(stpcpy(parser->label, lb_http_method(line, target - 1 - line)), " ");
    lb_http_template(path, parser->label + sizeof parser->label - path, target, !version);
    return LB_HTTP_NOTHING;
}

static enum lb_http_event read_status_line(struct lb_http_parser *parser) {
    const char *minor = after(parser->line, "http/1.");
    uint64_t status;
    if (!minor || !minor[0] || minor[1] != ' ' || !read_number(minor + 2, 10, &status) ||
        status < 100 || status > 999)
        return LB_HTTP_FOREIGN;
    parser->status = status;
    return LB_HTTP_NOTHING;
}

static enum lb_http_event read_header(struct lb_http_parser *parser) {
    const char *line = parser->line, *value;
    if ((value = value_of(line, "content-length:"))) {
        parser->has_length = true;
        if (!read_number(value, 10, &parser->left))
            return LB_HTTP_FOREIGN;
    } else if ((value = value_of(line, "transfer-encoding:"))) {
        const char *comma = strrchr(value, ',');
        parser->is_chunked = after(comma ? value_of(comma, ",") : value, "chunked");
    } else if ((value = value_of(line, "x-request-id:")) && *value) {
        parser->has_request_id = true;
        copy_id(parser, value, strlen(value));
    } else if ((value = value_of(line, "traceparent:")) && !parser->has_request_id) {
        if (strlen(value) >= 55)
            copy_id(parser, value + 3, 32);
    }
    return LB_HTTP_NOTHING;
}

void lb_http_expect_no_body(struct lb_http_parser *parser) {
    parser->state = BODY;
    parser->left = 0;
}

bool lb_http_ends_at_close(const struct lb_http_parser *parser) {
    return parser->state == TO_CLOSE;
}

static enum lb_http_event end_head(struct lb_http_parser *parser) {
    uint16_t status = parser->status;
    if (parser->is_reply && (status < 200 || status == 204 || status == 304))
        lb_http_expect_no_body(parser);
    else if (parser->is_chunked)
        parser->state = CHUNK_SIZE;
    else
        parser->state = parser->has_length || !parser->is_reply ? BODY : TO_CLOSE;
    return LB_HTTP_HEAD;
}

static enum lb_http_event end_message(struct lb_http_parser *parser) {
    *parser = (struct lb_http_parser){.is_reply = parser->is_reply};
    return LB_HTTP_END;
}

static enum lb_http_event read_line(struct lb_http_parser *parser) {
    bool is_empty = !parser->used;
    switch (parser->state) {
    case FIRST_LINE:
        if (is_empty)
            return LB_HTTP_NOTHING;
        parser->state = HEADERS;
        return parser->is_reply ? read_status_line(parser) : read_request_line(parser);
    case HEADERS:
        return is_empty ? end_head(parser) : read_header(parser);
    case CHUNK_SIZE:
        if (!read_number(parser->line, 16, &parser->left))
            return LB_HTTP_FOREIGN;
        parser->head_bytes = 0;
        parser->state = parser->left ? CHUNK : TRAILERS;
        return LB_HTTP_NOTHING;
    case CHUNK_END:
        parser->state = CHUNK_SIZE;
        return is_empty ? LB_HTTP_NOTHING : LB_HTTP_FOREIGN;
    default:
        return is_empty ? end_message(parser) : LB_HTTP_NOTHING;
    }
}

static enum lb_http_event end_line(struct lb_http_parser *parser) {
    while (parser->used && memchr(" \t\r", parser->line[parser->used - 1], 3))
        parser->line[--parser->used] = 0;
    enum lb_http_event event = read_line(parser);
    memset(parser->line, 0, parser->used);
    parser->used = 0;
    parser->is_cut = false;
    return event;
}

/* Another protocol is told by its first bytes, since it may never send a line's end. */
static bool fits_a_method(const struct lb_http_parser *parser, char letter) {
    if (memchr(parser->line, ' ', parser->used < LONGEST_METHOD ? parser->used : LONGEST_METHOD))
        return true;
    bool is_letter = (letter >= 'A' && letter <= 'Z') || letter == '-';
    return parser->used < LONGEST_METHOD && (is_letter || letter == (parser->used ? ' ' : '\r'));
}

static enum lb_http_event take_byte(struct lb_http_parser *parser, char byte) {
    if (++parser->head_bytes > LONGEST_HEAD)
        return LB_HTTP_FOREIGN;
    if (byte == '\n')
        return end_line(parser);
    if (parser->state == FIRST_LINE && !parser->is_reply && !fits_a_method(parser, byte))
        return byte == TLS_HANDSHAKE && !parser->used ? LB_HTTP_UNREADABLE : LB_HTTP_FOREIGN;
    if (parser->used < sizeof parser->line - 1)
        parser->line[parser->used++] = byte;
    else
        parser->is_cut = true;
    return LB_HTTP_NOTHING;
}

static size_t skip(struct lb_http_bytes *bytes, uint64_t most) {
    size_t count = bytes->size < most ? bytes->size : most;
    bytes->data = bytes->data ? bytes->data + count : NULL;
    bytes->size -= count;
    return count;
}

enum lb_http_event lb_http_next(struct lb_http_parser *parser, struct lb_http_bytes *bytes) {
    enum lb_http_event event = LB_HTTP_NOTHING;
    while (!event) {
        if (parser->state == BODY && !parser->left)
            return end_message(parser);
        if (parser->state == CHUNK && !parser->left)
            parser->state = CHUNK_END;
        if (!bytes->size)
            break;
        if (parser->state == TO_CLOSE) {
            skip(bytes, bytes->size);
        } else if (parser->state == BODY || parser->state == CHUNK) {
            parser->left -= skip(bytes, parser->left);
        } else {
            event = bytes->data ? take_byte(parser, *bytes->data) : LB_HTTP_FOREIGN;
            skip(bytes, 1);
        }
    }
    return event;
}
