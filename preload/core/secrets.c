/* Masks passwords and tokens in a command line before it reaches the disk. */
#include <ctype.h>

#include "core.h"

static bool names_a_secret(const char *name, size_t length) {
    static const char *const endings[] = {"password", "passwd", "passphrase",  "secret",
                                          "token",    "key",    "credentials", "authorization"};
    for (size_t i = 0; i < LB_COUNT(endings); i++) {
        size_t size = strlen(endings[i]);
        if (length >= size && !strncasecmp(name + length - size, endings[i], size))
            return true;
    }
    return false;
}

/* Masks one value: up to the closing quote, or else to the end of the word or argument. */
static char *mask_value(char *at, bool whole_argument) {
    char quote = *at == '"' || *at == '\'' ? *at++ : 0;
    while (*at && (quote ? *at != quote : whole_argument || !isspace((unsigned char)*at)))
        *at++ = '*';
    return at;
}

static void mask_url_password(char *authority) {
    size_t length = strcspn(authority, "/ ");
    char *end = memrchr(authority, '@', length);
    char *colon = end ? memchr(authority, ':', end - authority) : NULL;
    if (colon)
        memset(colon + 1, '*', end - colon - 1);
}

/* Covers `--token X`, `--api-key=X`, `HF_TOKEN=X` and `scheme://user:X@host`, also inside the one
 * long argument of `sh -c`. */
void lb_mask_secrets(char *command, size_t length) {
    char *word = command;
    bool first_word = true;
    for (char *at = command; at < command + length; at++) {
        if (!strncmp(at, "://", 3))
            mask_url_password(at + 3);
        bool gap = !*at || *at == ' ';
        bool option_ends = gap && *word == '-' && at + 1 < command + length && at[1] != '-';
        if ((*at == '=' || option_ends) && names_a_secret(word, at - word)) {
            at = mask_value(at + 1, !*at || (*at == '=' && first_word && *word == '-'));
            gap = true;
        }
        if (gap) {
            word = at + 1;
            first_word = !*at;
        }
    }
}
