/* Learns which segments of a URL path are fixed parts of its route, where no router tells us.
 *
 * A word is fixed if a request with it has succeeded, and few other words (its siblings) have
 * appeared in the same place. Once there are many siblings, the first few were data too, and they
 * are replaced in the labels that have them. */
#include <stdio.h>

#include "tables.h"
#include "template.h"

#define MOST_SIBLINGS 20
#define MOST_MODELS 200
#define MOST_WORDS 4096

/* Both maps are keyed by the hash of a template's prefix. For `words` the prefix ends with a word,
 * and for `siblings` it ends just before one. */
static LB_PER_FILE struct {
    struct lb_map words, siblings;
} table;

static uint64_t key_of(const char *template, size_t length) {
    char text[LB_ROUTE_BYTES];
    lb_copy_text(text, LB_MIN(sizeof text, length + 1), template);
    return lb_hash_text(text);
}

static void take_out_of_labels(const char *parent, size_t length) {
    for (uint32_t number = 1; number <= lb_label_count(); number++) {
        const char *name = lb_label_name(number), *path = name + strcspn(name, " ") + 1;
        if (!path[-1] || strncmp(path, parent, length))
            continue;
        size_t end = length + strcspn(path + length, "/:");
        /* A label that was cut short may end inside the word. */
        if (!lb_map_get(&table.words, key_of(path, end)) && !strstr(path + length, "…"))
            continue;
        char renamed[LB_ROUTE_BYTES];
        snprintf(renamed, sizeof renamed, "%.*s" LB_ANY_SEGMENT "%s", (int)(path + length - name),
                 name, path + end);
        lb_keep_fixed_segments(renamed, true); /* the words after it have new siblings now */
        lb_rename_label(number, renamed);
    }
}

/* The word lies in `path` from `start` to `end`. */
static bool is_fixed(const char *path, size_t start, size_t end, bool has_succeeded) {
    bool names_a_model = start >= 7 && !strncmp(path + start - 7, "models/", 7);
    uint64_t parent = key_of(path, start), word = key_of(path, end);
    uint64_t siblings = lb_map_get(&table.siblings, parent);
    uint64_t most = names_a_model ? MOST_MODELS : MOST_SIBLINGS;
    if (siblings > most || lb_map_get(&table.words, word))
        return siblings <= most;
    if (!has_succeeded || table.words.count >= MOST_WORDS ||
        !lb_map_put(&table.siblings, parent, siblings + 1))
        return false;
    if (siblings == most)
        take_out_of_labels(path, start);
    return siblings < most && lb_map_put(&table.words, word, 1);
}

void lb_keep_fixed_segments(char route[LB_ROUTE_BYTES], bool has_succeeded) {
    LB_NEEDS_LOCK();
    char *path = route + strcspn(route, "/"), rest[LB_ROUTE_BYTES];
    /* Middleware accepts a browser's CORS preflight for any path, so its success proves nothing. */
    has_succeeded &= !!strncmp(route, "OPTIONS ", 8);
    for (char *word = path; *word++; word += strcspn(word, "/:")) {
        size_t length = strcspn(word, "/:");
        bool is_any = length == strlen(LB_ANY_SEGMENT) && !memcmp(word, LB_ANY_SEGMENT, length);
        if (length && !is_any &&
            !is_fixed(path, word - path, word + length - path, has_succeeded)) {
            lb_copy_text(rest, sizeof rest, word + length);
            size_t room = route + LB_ROUTE_BYTES - word;
            if (snprintf(word, room, LB_ANY_SEGMENT "%s", rest) >= (int)room)
                word[LB_MIN(strlen(LB_ANY_SEGMENT), room - 1)] = 0;
        }
    }
}
