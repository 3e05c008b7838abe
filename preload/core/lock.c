/* The one lock. It spins briefly, then sleeps on a futex. */
#include <linux/futex.h>
#include <stdio.h>
#include <stdlib.h>

#include "core.h"

enum { FREE, HELD, AWAITED };
static LB_PER_PROCESS uint32_t lock;

static void acquire(void) {
    for (int spin = 0; spin < 200; spin++) {
        uint32_t expected = FREE;
        if (LB_LOAD(lock) == FREE &&
            __atomic_compare_exchange_n(&lock, &expected, HELD, false, __ATOMIC_ACQUIRE,
                                        __ATOMIC_RELAXED))
            return;
#ifdef __x86_64__
        __builtin_ia32_pause();
#endif
    }
    while (__atomic_exchange_n(&lock, AWAITED, __ATOMIC_ACQUIRE) != FREE)
        syscall(SYS_futex, &lock, FUTEX_WAIT_PRIVATE, AWAITED, NULL);
}

void lb_lock(void) {
    LB_WITHOUT_LOCK();
    acquire();
    if (LB_CHECKED)
        lb_thread.has_lock = true;
}

void lb_unlock(void) {
    LB_NEEDS_LOCK();
    if (LB_CHECKED)
        lb_thread.has_lock = false;
    if (__atomic_exchange_n(&lock, FREE, __ATOMIC_RELEASE) == AWAITED)
        syscall(SYS_futex, &lock, FUTEX_WAKE_PRIVATE, 1);
}

void lb_lock_misused(const char *function) {
    dprintf(STDERR_FILENO, "leakblame: %s was called %s the lock\n", function,
            lb_thread.has_lock ? "with" : "without");
    abort();
}
