/* Turns a request's target into a template: its path, without host or query, and with `{id}` for
 * each segment that does not look like a word. */
#include "template.h"

#include <string.h>

#define LONGEST_WORD 24
#define LONGEST_MODEL 64
#define DIGITS "0123456789"
#define LOWER "abcdefghijklmnopqrstuvwxyz"
#define UPPER "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define MARKS "-_.{}"

struct text {
    char *at;
    size_t room;
};

static void add(struct text *text, const char *part, size_t length) {
    length = length < text->room ? length : text->room - 1;
    memcpy(text->at, part, length);
    text->at += length;
    text->room -= length;
    *text->at = 0;
}

/* In a word, each capital must be followed by two lower-case letters. That is true of camel case,
 * and seldom of a random token. */
static bool is_word(const char *word, size_t length, bool names_a_model) {
    if (names_a_model)
        return length <= LONGEST_MODEL && strspn(word, LOWER UPPER DIGITS MARKS) >= length;
    if (word[0] == 'v' && length <= 8 && strspn(word + 1, DIGITS))
        return strspn(word, LOWER DIGITS) >= length; /* v1, v1beta2 */
    for (size_t at = 0; at < length; at++)
        if (strchr(UPPER, word[at]) ? strspn(word + at + 1, LOWER) < 2
                                    : !strchr(LOWER MARKS, word[at]))
            return false;
    return length <= LONGEST_WORD;
}

const char *lb_http_method(const char *method, size_t length) {
    static const char *const known[] = {"GET",     "POST",  "PUT",      "DELETE",
                                        "HEAD",    "PATCH", "QUERY",    "OPTIONS",
                                        "CONNECT", "TRACE", "WEBSOCKET"};
    for (size_t i = 0; i < sizeof known / sizeof *known; i++)
        if (!strncmp(method, known[i], length) && !known[i][length])
            return known[i];
    return "OTHER";
}

void lb_http_template(char *to, size_t capacity, const char *target, bool is_cut) {
    struct text text = {to, capacity};
    const char *scheme = *target == '/' ? NULL : strstr(target, "://");
    const char *at = scheme ? scheme + 3 + strcspn(scheme + 3, "/?#") : target;
    add(&text, "/", *at != '/');
    /* A colon starts a verb, as in /v1/models/resnet50:predict. */
    for (bool names_a_model = false; *at == '/' || (*at == ':' && at != target);) {
        size_t length = strcspn(at + 1, "/:?#");
        add(&text, at++, 1);
        bool is_whole = at[length] || !is_cut;
        if (is_whole && is_word(at, length, names_a_model))
            add(&text, at, length);
        else
            add(&text, LB_ANY_SEGMENT, strlen(LB_ANY_SEGMENT));
        names_a_model = !strncmp(at, "models/", 7);
        at += length;
    }
}
