/* Decides whether a program that is about to be started can take the shim.
 *
 * musl's loader ends a program whose preload it cannot link. glibc's loader complains on stderr
 * about a preload that has another word size, or that it cannot read. A static program ignores the
 * preload but passes it on to its children, so it counts as taking the shim. This runs in vfork
 * children too. */
#include <fcntl.h>
#include <stdlib.h>

#include "wrap.h"

/* The kernel follows this many scripts' interpreters. */
#define MOST_SCRIPTS 4

static bool path_is_foreign(const char *path, int scripts);

static bool is_foreign(int fd, int scripts) {
    union {
        ElfW(Ehdr) elf;
        char bytes[1536];
    } head;
    long length = syscall(SYS_pread64, fd, &head, sizeof head - 1, 0);
    if (length > 2 && !memcmp(head.bytes, "#!", 2) && scripts < MOST_SCRIPTS) {
        head.bytes[length] = 0;
        char *interpreter = head.bytes + 2 + strspn(head.bytes + 2, " \t");
        interpreter[strcspn(interpreter, " \t\n")] = 0;
        return path_is_foreign(interpreter, scripts + 1);
    }
    if (length < (long)sizeof head.elf || memcmp(head.bytes, ELFMAG, SELFMAG))
        return false;
    /* Linkers put the loader's path right after the program headers. */
    return head.elf.e_ident[EI_CLASS] != ELFCLASS64 ||
           memmem(head.bytes, length, "/ld-musl-", strlen("/ld-musl-"));
}

static bool path_is_foreign(const char *path, int scripts) {
    int fd = syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (fd < 0)
        return false;
    bool foreign = is_foreign(fd, scripts);
    syscall(SYS_close, fd);
    return foreign;
}

static bool shim_is_readable(void) {
    return !syscall(SYS_faccessat, AT_FDCWD, lb_config.shim_path, R_OK);
}

bool lb_descriptor_takes_shim(int fd) {
    int error = errno;
    bool takes = shim_is_readable() && !is_foreign(fd, 0);
    errno = error;
    return takes;
}

bool lb_takes_shim(const char *path) {
    int error = errno;
    bool takes = shim_is_readable() && !path_is_foreign(path, 0);
    errno = error;
    return takes;
}

bool lb_command_takes_shim(const char *name) {
    char path[1024];
    int error = errno;
    const char *folder = strchr(name, '/') ? "" : getenv("PATH") ?: "/bin:/usr/bin", *found = name;
    while (*folder && found == name) {
        size_t length = strcspn(folder, ":");
        if (length && length + strlen(name) + 2 <= sizeof path) {
            stpcpy(stpcpy(mempcpy(path, folder, length), "/"), name);
            found = syscall(SYS_faccessat, AT_FDCWD, path, X_OK) ? name : path;
        }
        folder += length + !!folder[length];
    }
    errno = error;
    return lb_takes_shim(found);
}
