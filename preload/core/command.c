/* Decides which words of a command line are recorded: the program, its script or module, the
 * options' names, and values that are clearly not secret. Any word that is not on the lists here
 * becomes `***`. */
#include <fcntl.h>

#include "core.h"

#define DIGITS "0123456789"
#define LOWER "abcdefghijklmnopqrstuvwxyz"
#define LETTERS LOWER "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define IN_A_NAME LETTERS DIGITS "_."
#define IN_A_PATH IN_A_NAME "/+-"

/* Each list has a space on both sides of each word. */
static const char INTERPRETERS[] = " python pypy sh bash dash zsh node ruby perl ";
static const char SCRIPT_ENDINGS[] = " .py .sh .js .mjs .cjs .rb .pl .jar ";
/* These take an application as `module:name`, which elsewhere may be a user and a password. */
static const char LAUNCHERS[] =
    " uvicorn gunicorn hypercorn granian daphne waitress-serve sanic bentoml serve litestar ";
static const char FLAGS_BEFORE_APPLICATIONS[] = " --preload --reload --factory --proxy-headers ";
static const char MODEL_SERVERS[] = " vllm sglang ";
static const char SUBCOMMANDS[] = " serve server start run runserver worker dev ";
static const char OPTIONS_WITH_ONE_DASH[] = " -jar -cp -classpath -server -ngl -np -tp ";
static const char OPTIONS_OF_NAMES[] =
    " --model --model-path --model-name --model-repository --model-store --served-model-name"
    " --dtype --device --quantization --host --bind --worker-class --log-level --interface --loop"
    " --http --app --app-dir --pool ";
/* The last words of the names of options that take a number. */
static const char QUANTITIES[] = " port workers threads concurrency size len length seqs requests"
                                 " timeout seconds ms bytes limit count layers ";

struct word {
    const char *at;
    size_t length;
};

struct reading {
    char *to;
    size_t room;
    struct word previous;
    bool awaits_script, awaits_application, serves_models;
};

static struct word whole(const char *text) {
    return (struct word){text, strlen(text)};
}

static struct word after_last(struct word word, char mark) {
    const char *last = memrchr(word.at, mark, word.length);
    return last ? (struct word){last + 1, word.at + word.length - last - 1} : word;
}

static bool is(struct word word, const char *text) {
    return word.length == strlen(text) && !memcmp(word.at, text, word.length);
}

static bool is_among(struct word word, const char *list) {
    for (const char *at = list + 1; *at; at += strcspn(at, " ") + 1)
        if (strcspn(at, " ") == word.length && !memcmp(at, word.at, word.length))
            return true;
    return false;
}

static bool consists_of(struct word word, const char *characters) {
    return word.length && strspn(word.at, characters) >= word.length;
}

static void write_text(struct reading *reading, const char *text, size_t length) {
    length = LB_MIN(length, reading->room);
    reading->to = mempcpy(reading->to, text, length);
    reading->room -= length;
}

static void write_if(struct reading *reading, bool is_harmless, struct word word) {
    write_text(reading, is_harmless ? word.at : "***", is_harmless ? word.length : 3);
}

static bool is_plain_value(struct word option, struct word value) {
    bool is_fraction = !strncmp(value.at, "0.", 2) && value.length <= 5;
    if (is_among(value, " true false True False ") ||
        ((value.length <= 2 || is_fraction) && consists_of(value, DIGITS ".")))
        return true;
    if (!option.length || *option.at != '-')
        return false;
    if (is_among(after_last(option, '-'), QUANTITIES))
        return value.length <= 12 && consists_of(value, DIGITS ".KMGiB");
    return is_among(option, OPTIONS_OF_NAMES) && consists_of(value, IN_A_PATH ":") &&
           !strstr(value.at, "://");
}

/* After one dash, a value may be joined to the option's letter, as in -pPASSWORD. */
static size_t length_of_name(struct word word) {
    if (word.at[1] == '-')
        return strspn(word.at, LOWER DIGITS "-_.");
    if (is_among(word, OPTIONS_WITH_ONE_DASH))
        return word.length;
    bool is_javas = word.at[1] == 'D' || !strncmp(word.at, "-XX:", 4);
    if (is_javas && word.at[strspn(word.at, IN_A_NAME "-:")] == '=')
        return strcspn(word.at, "=");
    bool is_heap_size = !strncmp(word.at, "-Xm", 3) && word.length <= 10;
    return is_heap_size ? word.length : 1 + !!strspn(word.at + 1, LETTERS);
}

static void write_option(struct reading *reading, struct word word) {
    struct word name = {word.at, length_of_name(word)}, rest = whole(word.at + name.length);
    bool has_value = *rest.at == '=';
    if (rest.length && !has_value && word.at[1] == '-') /* it only began like an option */
        name.length = 2;
    write_text(reading, name.at, name.length + has_value);
    struct word value = whole(rest.at + has_value);
    if (value.length)
        write_if(reading, is_plain_value(name, value), value);
    reading->previous = rest.length ? whole("") : name;
}

static void note_program(struct reading *reading, struct word path) {
    struct word name = after_last(path, '/');
    reading->awaits_application |= is_among(name, LAUNCHERS);
    reading->serves_models |= is_among(name, MODEL_SERVERS);
    while (name.length && strchr(DIGITS ".", name.at[name.length - 1]))
        name.length--;
    reading->awaits_script = is_among(name, INTERPRETERS);
}

static bool is_script(const struct reading *reading, struct word word) {
    if (!consists_of(word, IN_A_PATH) || is(reading->previous, "-c"))
        return false;
    if (reading->awaits_script && is(reading->previous, "-m"))
        return true;
    const char *ending = strrchr(word.at, '.');
    bool has_ending = ending && is_among(whole(ending), SCRIPT_ENDINGS);
    if (reading->awaits_script && has_ending) /* a forked child may be in another folder */
        return true;
    return (reading->awaits_script || has_ending) &&
           !syscall(SYS_faccessat, AT_FDCWD, word.at, F_OK);
}

static bool is_application(struct word previous, struct word word) {
    bool is_a_value = *previous.at == '-' && !is_among(previous, FLAGS_BEFORE_APPLICATIONS) &&
                      strncmp(previous.at, "--no-", 5);
    size_t module = strspn(word.at, IN_A_NAME);
    return !is_a_value && word.at[module] == ':' && strspn(word.at, LETTERS "_") &&
           consists_of(whole(word.at + module + 1), IN_A_NAME "()");
}

static void write_value(struct reading *reading, struct word word) {
    struct word previous = reading->previous;
    bool is_harmless = true;
    if (is_script(reading, word)) {
        note_program(reading, word);
    } else if (reading->awaits_application && is_application(previous, word)) {
        reading->awaits_application = false;
    } else {
        bool is_model =
            reading->serves_models && is(previous, "serve") && consists_of(word, IN_A_PATH);
        is_harmless = is_model || is_among(word, SUBCOMMANDS) || is_plain_value(previous, word);
        reading->awaits_script &= is_among(previous, " -W -X "); /* or this was the script */
    }
    write_if(reading, is_harmless, word);
    reading->previous = word;
}

/* A process that has given itself a title has all of it in its first word. */
static void write_program(struct reading *reading, struct word word) {
    if (syscall(SYS_faccessat, AT_FDCWD, word.at, F_OK)) {
        word.length = strspn(word.at, IN_A_PATH);
        if (!strncmp(word.at + word.length, "::", 2))
            word.length += strspn(word.at + word.length, IN_A_NAME ":");
    }
    write_text(reading, word.at, word.length);
    note_program(reading, word);
}

void lb_copy_harmless(char *to, size_t capacity, const char *command, size_t length) {
    struct reading reading = {.to = to, .room = capacity - 1, .previous = whole("")};
    for (const char *at = command; at < command + length; at += strlen(at) + 1) {
        if (at == command)
            write_program(&reading, whole(at));
        else if (*at)
            (*at == '-' ? write_option : write_value)(&reading, whole(at));
        write_text(&reading, "", 1);
    }
}
