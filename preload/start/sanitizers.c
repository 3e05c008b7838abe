/* Takes the shim out of a program that was built with a sanitizer, by starting the program again
 * without it.
 *
 * A sanitizer must be the first to define malloc, and ends the program if it is not. It starts
 * before any constructor, so this code runs earlier still: as the resolver of an indirect function,
 * which the loader calls while it relocates the shim. The only function of libc that may be called
 * then is `syscall`. The sanitizer has taken over the rest, which is why this file is compiled as
 * freestanding. */
#include <elf.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "start.h"

#define UNINSTRUMENTED __attribute__((no_sanitize("thread", "undefined")))

extern void __asan_init(void) __attribute__((weak)), __hwasan_init(void) __attribute__((weak)),
    __lsan_init(void) __attribute__((weak)), __msan_init(void) __attribute__((weak)),
    __tsan_init(void) __attribute__((weak));
extern char **__libc_stack_end; /* argc, the arguments, the environment and the auxiliary vector */

/* What follows `prefix` in `text`, or NULL. */
UNINSTRUMENTED static char *after(char *text, const char *prefix) {
    while (*prefix)
        if (*text++ != *prefix++)
            return NULL;
    return text;
}

UNINSTRUMENTED bool lb_remove_shim_from(char *preloads) {
    const long suffix = sizeof LB_SHIM_SUFFIX - 1;
    for (char *entry = preloads, *end; *entry; entry = end + !!*end) {
        for (end = entry; *end && *end != ':' && *end != ' ';)
            end++;
        if (end - entry < suffix || !after(end - suffix, LB_SHIM_SUFFIX))
            continue;
        for (end += !!*end; (*entry++ = *end++);)
            ;
        return true;
    }
    return false;
}

/* Keeps the rest in order. False if the shim was not preloaded. */
UNINSTRUMENTED static bool remove_our_variables(char **environment) {
    bool removed = false;
    for (char **entry = environment; *entry; entry++)
        removed |= after(*entry, LB_PRELOAD) && lb_remove_shim_from(after(*entry, LB_PRELOAD));
    if (!removed)
        return false;
    char **kept = environment;
    for (char **entry = environment; *entry; entry++) {
        char *preloads = after(*entry, LB_PRELOAD);
        if (!(preloads && !*preloads) && !after(*entry, LB_CAPTURE) && !after(*entry, LB_INJECTED))
            *kept++ = *entry;
    }
    *kept = NULL;
    return true;
}

UNINSTRUMENTED static uintptr_t auxiliary(char **environment, uintptr_t type) {
    while (*environment)
        environment++;
    const ElfW(auxv_t) *entry = (void *)(environment + 1);
    while (entry->a_type && entry->a_type != type)
        entry++;
    return entry->a_un.a_val;
}

/* A loader that is run as the program takes its own words off the list. The kernel has them all. */
UNINSTRUMENTED static char **words_as_given(void) {
    static char text[128 << 10], *words[4096];
    long fd = syscall(SYS_openat, AT_FDCWD, "/proc/self/cmdline", O_RDONLY | O_CLOEXEC);
    long length = syscall(SYS_read, fd, text, sizeof text);
    size_t count = 0;
    for (long at = 0; at < length && count < LB_COUNT(words); at++)
        if (!at || !text[at - 1])
            words[count++] = text + at;
    return count && count < LB_COUNT(words) && length < (long)sizeof text ? words : NULL;
}

/* The path that it was started by, which gives it its name, unless that is a script's. */
UNINSTRUMENTED static const char *program_path(char **environment, char *buffer, long capacity) {
    const char *given = (char *)auxiliary(environment, AT_EXECFN);
    struct stat named, running;
    if (!syscall(SYS_newfstatat, AT_FDCWD, given, &named, 0) &&
        (syscall(SYS_newfstatat, AT_FDCWD, "/proc/self/exe", &running, 0) ||
         named.st_ino == running.st_ino))
        return given;
    long length = syscall(SYS_readlinkat, AT_FDCWD, "/proc/self/exe", buffer, capacity - 1);
    buffer[length < 0 ? 0 : length] = 0;
    return buffer;
}

static void nothing(void) {
}

__attribute__((used)) UNINSTRUMENTED static void (*step_aside(void))(void) {
    if (!(__asan_init || __hwasan_init || __lsan_init || __msan_init || __tsan_init))
        return nothing;
    char **arguments = __libc_stack_end + 1, buffer[4096];
    char **environment = arguments + (long)__libc_stack_end[0] + 1;
    const char *path = program_path(environment, buffer, sizeof buffer);
    if (!auxiliary(environment, AT_BASE))
        arguments = words_as_given();
    if (arguments && remove_our_variables(environment))
        syscall(SYS_execve, path, arguments, environment);
    return nothing;
}

static void resolved(void) __attribute__((ifunc("step_aside")));
__attribute__((used)) static void (*const keep_the_relocation)(void) = resolved;
