/* lingering: holds the shim's thread up just after it has let go of its file, as a busy machine
 * can. It says "held" each time, and ends with its input. */
#include <dlfcn.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

static long (*real)(long, ...);

long syscall(long number, ...) {
    long words[6];
    va_list list;
    va_start(list, number);
    for (int i = 0; i < 6; i++)
        words[i] = va_arg(list, long);
    va_end(list);
    long result = real(number, words[0], words[1], words[2], words[3], words[4], words[5]);
    if (number == SYS_mmap && words[3] & MAP_FIXED) {
        dprintf(1, "held\n");
        usleep(500000);
    }
    return result;
}

int main(void) {
    real = dlsym(RTLD_NEXT, "syscall");
    dprintf(1, "ready\n");
    while (getchar() != EOF)
        continue;
    return usleep(100000);
}
