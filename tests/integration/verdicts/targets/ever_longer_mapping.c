/* Fills 128 MiB, and then keeps making that mapping longer without touching more. */
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

int main(void) {
    size_t filled = 128 << 20, room = 256 << 20;
    char *start = mmap(NULL, filled + room, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(start, filled, PROT_READ | PROT_WRITE);
    memset(start, 1, filled);
    puts("filled");
    fflush(stdout);
    for (;;) {
        for (size_t at = 0; at < room; at += 4096)
            mprotect(start + filled + at, 4096, PROT_READ | PROT_WRITE);
        mprotect(start + filled, room, PROT_NONE);
    }
}
