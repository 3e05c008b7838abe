/* The one lock. It spins briefly, then sleeps on a futex.
 *
 * Under --exact, threads that allocate want it all the time, and passing it and the tables between
 * cores costs several times the work. So a thread that finds it held naps, and they take turns. */
#include <linux/futex.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "core.h"

enum { FREE, HELD, AWAITED };
static LB_PER_PROCESS uint32_t lock;

#define MOST_NAPS 5
#define FIRST_NAP 50000 /* nanoseconds; each is twice the last */

LB_INLINE bool try_to_take(void) {
    uint32_t expected = FREE;
    return LB_LOAD(lock) == FREE && __atomic_compare_exchange_n(&lock, &expected, HELD, false,
                                                                __ATOMIC_ACQUIRE, __ATOMIC_RELAXED);
}

static LB_COLD void wait_and_take(void) {
    for (int nap = 0; lb_config.exact && nap < MOST_NAPS; nap++) {
        /* Not nanosleep, which a seccomp filter may forbid. Nothing wakes this. */
        syscall(SYS_futex, &nap, FUTEX_WAIT_PRIVATE, nap,
                (&(struct timespec){0, FIRST_NAP << nap}));
        if (try_to_take())
            return;
    }
    for (int spin = 0; spin < 200; spin++) {
        if (try_to_take())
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
    if (LB_UNLIKELY(!try_to_take()))
        wait_and_take();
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
