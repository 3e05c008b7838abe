/* parts NAME: holds 100 MiB in a way that the ledger could misplace, says so, and waits for a line.
 */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define TOTAL (100 << 20)

static char table[8 << 20];
static pthread_barrier_t touched;

static void *use_stack(void *unused) {
    char frame[TOTAL / 100];
    memset(frame, 1, sizeof frame);
    pthread_barrier_wait(&touched);
    pause();
    return unused;
}

static char *map(void *place) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | (place ? MAP_FIXED_NOREPLACE : 0);
    return memset(mmap(place, TOTAL, PROT_READ | PROT_WRITE, flags, -1, 0), 1, TOTAL);
}

int main(int count, char **words) {
    const char *name = words[count - 1];
    extern char end;
    pthread_t thread;
    if (!strcmp(name, "stacks")) {
        pthread_barrier_init(&touched, NULL, 101);
        for (int i = 0; i < 100; i++)
            pthread_create(&thread, NULL, use_stack, NULL);
        pthread_barrier_wait(&touched);
    } else if (!strcmp(name, "unforked")) {
        madvise(map(NULL), TOTAL, MADV_DONTFORK);
    } else if (!strcmp(name, "above-bss")) {
        memset(table, 1, sizeof table);
        map((void *)(((unsigned long)&end + 4095) & -4096ul));
    }
    puts("ready");
    fflush(stdout);
    return getchar() < 0;
}
