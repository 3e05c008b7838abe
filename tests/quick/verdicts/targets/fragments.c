/* fragments HOW: fills 200 MiB with 64 KiB blocks, and frees them.
 *
 * pinned: a small block is kept after each. trimmed: the same, then malloc_trim. kept: none is
 * freed. parting: as pinned, with a trim on the way out. halting: that trim stalls when 7% has gone
 * back, as on a busy machine. brief: all is in use until just before that trim.
 * Any other HOW names the allocator's function that gives memory back.
 * With FORKED set, all this is done by a forked worker. */
#include <dlfcn.h>
#include <malloc.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define BLOCKS 3200

/* Gives back 56 KiB of each of these free blocks, and spares the allocator's fields at the ends. */
static void give_back_pages(void **blocks, int count) {
    for (int i = 0; i < count; i++)
        madvise((void *)(((uintptr_t)blocks[i] + 4096 + 64) & -4096), 56 << 10, MADV_DONTNEED);
}

int main(int count, char **words) {
    static void *blocks[BLOCKS], *pins[BLOCKS];
    if (getenv("FORKED") && fork())
        return wait(NULL) < 0;
    for (int i = 0; i < BLOCKS; i++) {
        blocks[i] = memset(malloc(64 << 10), 1, 64 << 10);
        pins[i] = malloc(32); /* planted: pin */
    }
    int brief = !strcmp(words[1], "brief");
    usleep(brief ? 2000000 : 300000);
    for (int i = 0; i < BLOCKS && strcmp(words[1], "kept"); i++)
        free(blocks[i]);
    if (!strcmp(words[1], "trimmed"))
        malloc_trim(0);
    void (*give_back)(int) = dlsym(RTLD_DEFAULT, words[1]);
    if (give_back)
        give_back(1);
    usleep(brief ? 250000 : 1000000 * (count > 2 ? atoi(words[2]) : 2));
    if (brief || !strcmp(words[1], "parting")) {
        malloc_trim(0);
        usleep(250000);
    }
    if (!strcmp(words[1], "halting")) {
        give_back_pages(blocks, 256);
        usleep(200000);
        malloc_trim(0);
    }
    return !pins[0];
}
