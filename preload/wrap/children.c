/* Keeps the shim in every child, even one started with a scrubbed environment.
 *
 * These run in vfork children, so they use the stack and nothing else. */
#include <spawn.h>
#include <stdarg.h>
#include <stdlib.h>

#include "lookup/lookup.h"
#include "start/start.h"
#include "wrap.h"

#define PRELOAD "LD_PRELOAD="
#define CAPTURE "LEAKBLAME_CAPTURE="
/* Tells the child's shim to take our additions out again, so that the program sees what its parent
 * gave it. */
#define INJECTED "LEAKBLAME_INJECTED=1"
#define MOST_VARIABLES 8192

static bool starts_with(const char *text, const char *prefix) {
    return !strncmp(text, prefix, strlen(prefix));
}

static const char *find_variable(char *const *environment, const char *prefix) {
    for (; environment && *environment; environment++)
        if (starts_with(*environment, prefix))
            return *environment + strlen(prefix);
    return NULL;
}

static size_t count_entries(char *const *list) {
    size_t count = 0;
    while (list && list[count])
        count++;
    return count;
}

static bool needs_injection(char *const *environment) {
    if (!LB_LOAD(lb_config.recording) || !lb_config.shim_path)
        return false;
    const char *preload = find_variable(environment, PRELOAD);
    const char *file = strrchr(lb_config.shim_path, '/') ?: lb_config.shim_path;
    return !(preload && strstr(preload, file) && find_variable(environment, CAPTURE)) &&
           count_entries(environment) < MOST_VARIABLES;
}

static char *const *inject(char *const *given, char **entries, char *preload) {
    const char *others = find_variable(given, PRELOAD);
    char *end = stpcpy(stpcpy(preload, PRELOAD), lb_config.shim_path);
    if (others)
        stpcpy(stpcpy(end, ":"), others);
    char **next = entries;
    for (; given && *given; given++)
        if (!starts_with(*given, PRELOAD) && !starts_with(*given, CAPTURE))
            *next++ = *given;
    *next++ = preload;
    *next++ = lb_config.setting;
    *next++ = INJECTED;
    *next = NULL;
    return entries;
}

#define WITH_SHIM(given)                                                                           \
    (needs_injection(given) ? inject(given, alloca((count_entries(given) + 4) * sizeof(char *)),   \
                                     alloca(sizeof PRELOAD + strlen(lb_config.shim_path) + 1 +     \
                                            strlen(find_variable(given, PRELOAD) ?: "")))          \
                            : given)

__attribute__((constructor)) static void hide_injected_environment(void) {
    lb_start();
    if (!find_variable(environ, INJECTED))
        return;
    char **kept = environ;
    for (char **entry = environ; *entry; entry++) {
        char *others = starts_with(*entry, PRELOAD) ? strchr(*entry, ':') : NULL;
        if (others)
            memmove(*entry + strlen(PRELOAD), others + 1, strlen(others));
        if (others || !(starts_with(*entry, PRELOAD) || starts_with(*entry, CAPTURE) ||
                        starts_with(*entry, INJECTED)))
            *kept++ = *entry;
    }
    while (*kept)
        *kept++ = NULL;
}

/* Looked up ahead of time: the loader's lock may be held for good in a forked child. */
static __typeof__(&execve) next_execve, next_execvpe;

__attribute__((constructor)) static void find_exec(void) {
    next_execve = LB_NEXT(execve);
    next_execvpe = LB_NEXT(execvpe);
}

LB_EXPORT int execve(const char *path, char *const argv[], char *const environment[]) {
    return (next_execve ?: LB_NEXT(execve))(path, argv, WITH_SHIM(environment));
}

LB_EXPORT int execvpe(const char *file, char *const argv[], char *const environment[]) {
    return (next_execvpe ?: LB_NEXT(execvpe))(file, argv, WITH_SHIM(environment));
}

LB_EXPORT int fexecve(int fd, char *const argv[], char *const environment[]) {
    return LB_NEXT(fexecve)(fd, argv, WITH_SHIM(environment));
}

LB_EXPORT int execv(const char *path, char *const argv[]) {
    return execve(path, argv, environ);
}

LB_EXPORT int execvp(const char *file, char *const argv[]) {
    return execvpe(file, argv, environ);
}

#define EXEC_LIST(name, exec, environment)                                                         \
    LB_EXPORT int name(const char *path, const char *first, ...) {                                 \
        va_list list;                                                                              \
        size_t count = 1;                                                                          \
        va_start(list, first);                                                                     \
        while (va_arg(list, char *))                                                               \
            count++;                                                                               \
        va_end(list);                                                                              \
        char *argv[count + 1];                                                                     \
        argv[0] = (char *)first;                                                                   \
        va_start(list, first);                                                                     \
        for (size_t i = 1; i <= count; i++)                                                        \
            argv[i] = va_arg(list, char *);                                                        \
        char *const *given = environment;                                                          \
        va_end(list);                                                                              \
        return exec(path, argv, given);                                                            \
    }

EXEC_LIST(execl, execve, environ)
EXEC_LIST(execlp, execvpe, environ)
EXEC_LIST(execle, execve, va_arg(list, char *const *))

#define SPAWN(name)                                                                                \
    LB_EXPORT int name(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions,    \
                       const posix_spawnattr_t *attributes, char *const argv[],                    \
                       char *const environment[]) {                                                \
        return LB_NEXT(name)(pid, path, actions, attributes, argv, WITH_SHIM(environment));        \
    }

SPAWN(posix_spawn)
SPAWN(posix_spawnp)
