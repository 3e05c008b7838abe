/* Keeps the shim in every child that can take it, even one started with a scrubbed environment, and
 * out of every child that cannot.
 *
 * These run in vfork children, so they use the stack and nothing else. */
#include <spawn.h>
#include <stdarg.h>
#include <stdlib.h>

#include "lookup/lookup.h"
#include "start/start.h"
#include "wrap.h"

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

static size_t room_for_preload(char *const *given) {
    return sizeof LB_PRELOAD + strlen(lb_config.shim_path) + 1 +
           strlen(find_variable(given, LB_PRELOAD) ?: "");
}

/* Returns `given` if that will do. Otherwise it fills `entries`, and `preload` with one of them. */
static char *const *adjust(char *const *given, bool wanted, char **entries, char *preload) {
    char *others = stpcpy(preload, LB_PRELOAD);
    strcpy(others, find_variable(given, LB_PRELOAD) ?: "");
    bool preloaded = lb_remove_shim_from(others);
    if (wanted ? preloaded && find_variable(given, LB_CAPTURE) : !preloaded)
        return given;
    char **next = entries;
    for (; given && *given; given++)
        if (!starts_with(*given, LB_PRELOAD) && !starts_with(*given, LB_CAPTURE))
            *next++ = *given;
    if (wanted) {
        size_t length = strlen(lb_config.shim_path);
        char separator = *others ? ':' : 0;
        memmove(others + length + 1, others, strlen(others) + 1);
        *(char *)mempcpy(others, lb_config.shim_path, length) = separator;
        *next++ = lb_config.setting;
        *next++ = LB_INJECTED;
    }
    if (*others)
        *next++ = preload;
    *next = NULL;
    return entries;
}

#define FOR_CHILD(given, takes_shim)                                                               \
    (LB_LOAD(lb_config.recording) && lb_config.shim_path && count_entries(given) < MOST_VARIABLES  \
         ? adjust(given, takes_shim, alloca((count_entries(given) + 4) * sizeof(char *)),          \
                  alloca(room_for_preload(given)))                                                 \
         : given)

__attribute__((constructor)) static void hide_injected_environment(void) {
    lb_start();
    if (!find_variable(environ, LB_INJECTED))
        return;
    char **kept = environ;
    for (char **entry = environ; *entry; entry++) {
        char *others = starts_with(*entry, LB_PRELOAD) ? strchr(*entry, ':') : NULL;
        if (others)
            memmove(*entry + strlen(LB_PRELOAD), others + 1, strlen(others));
        if (others || !(starts_with(*entry, LB_PRELOAD) || starts_with(*entry, LB_CAPTURE) ||
                        starts_with(*entry, LB_INJECTED)))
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
    lb_leave_peaks(true);
    return (next_execve ?: LB_NEXT(execve))(path, argv,
                                            FOR_CHILD(environment, lb_takes_shim(path)));
}

LB_EXPORT int execvpe(const char *file, char *const argv[], char *const environment[]) {
    lb_leave_peaks(true);
    return (next_execvpe ?: LB_NEXT(execvpe))(file, argv,
                                              FOR_CHILD(environment, lb_command_takes_shim(file)));
}

LB_EXPORT int fexecve(int fd, char *const argv[], char *const environment[]) {
    lb_leave_peaks(true);
    return LB_NEXT(fexecve)(fd, argv, FOR_CHILD(environment, lb_descriptor_takes_shim(fd)));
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

#define SPAWN(name, takes_shim)                                                                    \
    LB_EXPORT int name(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions,    \
                       const posix_spawnattr_t *attributes, char *const argv[],                    \
                       char *const environment[]) {                                                \
        lb_note_child(true);                                                                       \
        return LB_NEXT(name)(pid, path, actions, attributes, argv,                                 \
                             FOR_CHILD(environment, takes_shim(path)));                            \
    }

SPAWN(posix_spawn, lb_takes_shim)
SPAWN(posix_spawnp, lb_command_takes_shim)
