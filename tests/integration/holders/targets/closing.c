/* Grows, so that it makes heap walks, while three threads each close a file and check that it has
 * gone. It prints how often one had not: a locked file, a locked file that was mapped, and a polled
 * socket.
 *
 * Reading a link in /proc/PID/fd, as the recorder does, also keeps a file for an instant. That
 * folder shows the main thread's descriptors, so the work has a table of its own, which only a heap
 * walk's copy can share.
 */
#include <fcntl.h>
#include <leakblame.h>
#include <pthread.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

static volatile bool is_over;
static void *kept;

static void *lock_again_and_again(void *is_mapped) {
    long refusals = 0;
    while (!is_over) {
        int fd = open(is_mapped ? "mapped" : "plain", O_RDWR | O_CREAT, 0600);
        refusals += !!flock(fd, LOCK_EX | LOCK_NB);
        void *mapping = is_mapped ? mmap(NULL, 4096, PROT_READ, MAP_PRIVATE, fd, 0) : NULL;
        usleep(300);
        if (mapping)
            munmap(mapping, 4096);
        close(fd);
    }
    return (void *)refusals;
}

static void *poll_closed_sockets(void *unused) {
    (void)unused;
    long events = 0;
    for (int poller = epoll_create1(0), pair[2]; !is_over;) {
        socketpair(AF_UNIX, SOCK_STREAM, 0, pair);
        epoll_ctl(poller, EPOLL_CTL_ADD, pair[0], &(struct epoll_event){.events = EPOLLOUT});
        usleep(300);
        close(pair[0]);
        close(pair[1]);
        events += epoll_wait(poller, &(struct epoll_event){0}, 1, 0) > 0;
    }
    return (void *)events;
}

static void *grow_and_close(void *unused) {
    pthread_t threads[3];
    if (unshare(CLONE_FILES))
        abort();
    /* The kernel's smallest table is copied even by close_range, for some microseconds. */
    while (dup(0) < 64)
        ;
    pthread_create(&threads[0], NULL, lock_again_and_again, NULL);
    pthread_create(&threads[1], NULL, lock_again_and_again, "mapped");
    pthread_create(&threads[2], NULL, poll_closed_sockets, NULL);
    for (int number = 0; number < 2000; number++) {
        leakblame_request_begin(NULL, "grow");
        for (int block = 0; block < 200; block++) {
            void **link = memset(malloc(200), 1, 200);
            *link = kept;
            kept = link;
        }
        usleep(1000);
        leakblame_request_end();
    }
    is_over = true;
    for (int at = 0; at < 3; at++) {
        void *count;
        pthread_join(threads[at], &count);
        printf("%ld ", (long)count);
    }
    return unused;
}

int main(void) {
    pthread_t worker;
    pthread_create(&worker, NULL, grow_and_close, NULL);
    pthread_join(worker, NULL);
}
