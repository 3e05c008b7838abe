/* A library for ctypes: a tp_traverse that crashes or hangs, in any process but the one that set
 * it. */
#include <unistd.h>

static pid_t server;
static int hangs;

static int traverse(void) {
    while (getpid() != server && hangs)
        pause();
    return getpid() == server ? 0 : *(volatile int *)8;
}

void spoil(void **type, int should_hang) {
    enum { TRAVERSE = 23 };
    server = getpid();
    hangs = should_hang;
    type[TRAVERSE] = traverse;
}
