/* threads COUNT [unmarked]: for each number read, the threads share that many requests. A request
 * allocates and frees 32 blocks, of 4 KiB on average. */
#include <leakblame.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static pthread_barrier_t turn;
static int each, is_marked;

static void serve(const char *id, unsigned *state) {
    char *blocks[32];
    if (is_marked)
        leakblame_request_begin(id, "POST /work");
    for (int at = 0; at < 32; at++) {
        *state = *state * 1664525 + 1013904223;
        blocks[at] = malloc(64 + (*state >> 19));
        memset(blocks[at], at, 64);
    }
    __asm__ volatile("" : : "r"(blocks) : "memory");
    for (int at = 0; at < 32; at++)
        free(blocks[at]);
    if (is_marked)
        leakblame_request_end();
}

static void *work(void *number) {
    for (unsigned state = (size_t)number;;) {
        pthread_barrier_wait(&turn);
        for (int left = each; left--;) {
            char id[32];
            snprintf(id, sizeof id, "req-%u", state);
            serve(id, &state);
        }
        pthread_barrier_wait(&turn);
    }
    return NULL;
}

int main(int count, char **words) {
    int threads = atoi(words[1]), requests;
    is_marked = count < 3;
    pthread_barrier_init(&turn, NULL, threads + 1);
    for (size_t number = 0; number < (size_t)threads; number++)
        pthread_create(&(pthread_t){0}, NULL, work, (void *)number);
    while (scanf("%d", &requests) == 1) {
        each = requests / threads;
        pthread_barrier_wait(&turn);
        pthread_barrier_wait(&turn);
        puts("done");
        fflush(stdout);
    }
}
