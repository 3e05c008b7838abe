/* Notices that the program is about to confine itself. A seccomp filter may kill it for any call
 * that it does not make itself, including the one by which we could ask whether there is a filter.
 * Without privileges, a filter can be added only after PR_SET_NO_NEW_PRIVS, which libseccomp always
 * sets. */
#include <stdarg.h>
#include <sys/prctl.h>

#include "wrap.h"

/* Enough that a short-lived sandboxed process never has to open its file again. */
#define ROOM_AHEAD (128 << 10)

/* A vfork child shares these with its parent. */
static void prepare(void) {
    if ((LB_ACQUIRE(lb_header) && !lb_is_own_file()) ||
        __atomic_exchange_n(&lb_config.is_sandboxed, true, __ATOMIC_RELAXED))
        return;
    __attribute__((cleanup(lb_leave))) struct lb_visit visit = lb_enter_open_file();
    if (visit.inside)
        lb_make_room(ROOM_AHEAD);
}

LB_EXPORT int prctl(int option, ...) {
    unsigned long words[4];
    va_list more;
    va_start(more, option);
    for (size_t i = 0; i < LB_COUNT(words); i++)
        words[i] = va_arg(more, unsigned long);
    va_end(more);
    if (option == PR_SET_NO_NEW_PRIVS || option == PR_SET_SECCOMP)
        prepare();
    return syscall(SYS_prctl, option, words[0], words[1], words[2], words[3]);
}
