/* churn [busy]: threads that allocate heavily or wait in system calls, and abort at any surprise.
 * It prints its count of rounds for each line that it reads, and ends with its input. */
#include <assert.h>
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <time.h>
#include <unistd.h>

static _Atomic long rounds;

static void *allocate(void *seed) {
    unsigned state = (unsigned long)seed;
    unsigned char *blocks[256] = {0};
    for (double sum = 0, count = 0;; rounds++) {
        int at = rand_r(&state) % 256;
        assert(!blocks[at] || blocks[at][15] == at);
        free(blocks[at]);
        errno = ENOTTY;
        blocks[at] = memset(malloc(16 + rand_r(&state) % 5000), at, 16);
        for (int i = 0; i < 50; i++)
            sum += 0.5, count++;
        assert(sum * 2 == count && (errno == ENOTTY || errno == ENOMEM));
    }
    return NULL;
}

static void *wait_in_calls(void *unused) {
    for (int epoll = epoll_create1(0);;) {
        assert(!epoll_wait(epoll, &(struct epoll_event){0}, 1, 30));
        assert(!poll(NULL, 0, 10));
        assert(!nanosleep(&(struct timespec){0, 10000000}, NULL));
    }
    return unused;
}

int main(int count, char **words) {
    pthread_t thread;
    int busy_only = count > 1 && !strcmp(words[1], "busy");
    pthread_create(&thread, NULL, busy_only ? allocate : wait_in_calls, NULL);
    pthread_create(&thread, NULL, allocate, (void *)1);
    puts("ready");
    fflush(stdout);
    if (busy_only)
        allocate((void *)2);
    for (char line[8]; fgets(line, sizeof line, stdin); fflush(stdout))
        printf("%ld\n", rounds);
    return ferror(stdin);
}
