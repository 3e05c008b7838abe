/* Whether a program that is about to be started can take the shim.
 *
 * musl's loader ends a program whose preload it cannot link. glibc's complains on stderr of one
 * that is of another word size, or that it cannot read. A script or a static program passes the
 * variables on to its children, so it counts as able. This runs in vfork children too. */
#include <fcntl.h>
#include <stdlib.h>

#include "wrap.h"

static bool has_foreign_loader(int fd) {
    union {
        ElfW(Ehdr) elf;
        char bytes[2048];
    } head;
    long length = syscall(SYS_pread64, fd, &head, sizeof head, 0);
    if (length < (long)sizeof head.elf || memcmp(head.bytes, ELFMAG, SELFMAG))
        return false;
    /* Linkers put the loader's path right after the program headers. */
    return head.elf.e_ident[EI_CLASS] != ELFCLASS64 ||
           memmem(head.bytes, length, "/ld-musl-", strlen("/ld-musl-"));
}

bool lb_descriptor_takes_shim(int fd) {
    int error = errno;
    bool takes =
        !syscall(SYS_faccessat, AT_FDCWD, lb_config.shim_path, R_OK) && !has_foreign_loader(fd);
    errno = error;
    return takes;
}

bool lb_takes_shim(const char *path) {
    int error = errno,
        fd = syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    bool takes = lb_descriptor_takes_shim(fd);
    if (fd >= 0)
        syscall(SYS_close, fd);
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
