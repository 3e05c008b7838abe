/* Four threads of a forked worker each fill 50 MiB with 1 MiB blocks, and free them. A small block
 * is kept after each. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define BLOCKS 50

static pthread_barrier_t filled;

static void *work(void *unused) {
    void *blocks[BLOCKS];
    for (int i = 0; i < BLOCKS; i++) {
        blocks[i] = memset(malloc(1 << 20), 1, 1 << 20);
        memset(malloc(100 << 10), 1, 1);
    }
    pthread_barrier_wait(&filled);
    for (int i = 0; i < BLOCKS; i++)
        free(blocks[i]);
    pause();
    return unused;
}

int main(void) {
    pthread_t thread;
    if (fork())
        return wait(NULL) < 0;
    free(malloc(4 << 20)); /* glibc now takes blocks of up to this size from its heap */
    pthread_barrier_init(&filled, NULL, 5);
    for (int i = 0; i < 4; i++)
        pthread_create(&thread, NULL, work, NULL);
    pthread_barrier_wait(&filled);
    return sleep(3);
}
