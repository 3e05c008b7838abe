/* A path as a label: with no host or query, and `{id}` for each segment that looks like data. */
#include <string.h>

#include "parser.h"

#define LONGEST_WORD 24
#define LONGEST_MODEL 64
#define DIGITS "0123456789"
#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ-_."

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

static bool is_fixed(const char *word, size_t length, bool names_a_model) {
    if (names_a_model)
        return length <= LONGEST_MODEL && strspn(word, LETTERS DIGITS) >= length;
    bool is_version = word[0] == 'v' && strspn(word + 1, DIGITS) + 1 >= length;
    return length <= LONGEST_WORD && (is_version || strspn(word, LETTERS) >= length);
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
        if (is_whole && is_fixed(at, length, names_a_model))
            add(&text, at, length);
        else
            add(&text, "{id}", 4);
        names_a_model = !strncmp(at, "models/", 7);
        at += length;
    }
}
