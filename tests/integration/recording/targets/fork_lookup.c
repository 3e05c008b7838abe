/* A thread allocates from a new place while another is inside fork, and then leaks from that place.
 */
#include <leakblame.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static sem_t forking, allocated;

static void *take(void) {
    return memset(malloc(1000), 1, 1000);
}

static void *serve(void *unused) {
    sem_wait(&forking);
    for (int number = 0; number < 300; number++) {
        leakblame_request_begin("id", "serve");
        take();
        leakblame_request_end();
        if (!number) {
            sem_post(&allocated);
            sem_wait(&forking);
        }
    }
    return unused;
}

static void in_fork(void) {
    sem_post(&forking);
    sem_wait(&allocated);
}

/* Handlers run in the opposite order of their registration, so this one runs after the shim's. */
static void register_before_the_shim(void) {
    pthread_atfork(in_fork, NULL, NULL);
}
__attribute__((section(".preinit_array"),
               used)) static void (*const early)(void) = register_before_the_shim;

int main(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, serve, NULL);
    if (!fork())
        _exit(0);
    sem_post(&forking);
    wait(NULL);
    return pthread_join(thread, NULL);
}
