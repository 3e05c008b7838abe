/* Records how children end, and who signalled them. Only a process's own parent is told its exit
 * status, so the recorder cannot see this for itself. */
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "lookup/lookup.h"
#include "wrap.h"

/* Looked up ahead of time: these are called from signal handlers. */
static __typeof__(&wait4) next_wait4;
static __typeof__(&kill) next_kill;

__attribute__((constructor)) static void find_next(void) {
    next_wait4 = LB_NEXT(wait4);
    next_kill = LB_NEXT(kill);
}

static void note(enum lb_event_type type, pid_t pid, int value) {
    /* From another PID namespace, the recorder could not tell whom this PID means. */
    if (lb_config.outer_pid && lb_config.outer_pid != (uint32_t)getpid())
        return;
    LB_ENTER_OR_RETURN();
    lb_lock();
    lb_append_event(type, (int64_t)pid, value, 0, 0, 0);
    lb_unlock();
}

LB_EXPORT pid_t wait4(pid_t wanted, int *status, int options, struct rusage *usage) {
    int own;
    status = status ?: &own;
    pid_t pid = (next_wait4 ?: LB_NEXT(wait4))(wanted, status, options, usage);
    if (pid > 0 && (WIFEXITED(*status) || WIFSIGNALED(*status)))
        note(LB_EVENT_REAPED, pid, *status);
    return pid;
}

LB_EXPORT pid_t wait3(int *status, int options, struct rusage *usage) {
    return wait4(-1, status, options, usage);
}

LB_EXPORT pid_t waitpid(pid_t wanted, int *status, int options) {
    return wait4(wanted, status, options, NULL);
}

LB_EXPORT pid_t wait(int *status) {
    return wait4(-1, status, 0, NULL);
}

LB_EXPORT int waitid(idtype_t type, id_t id, siginfo_t *info, int options) {
    int result = LB_NEXT(waitid)(type, id, info, options);
    if (result || !info || !info->si_pid)
        return result;
    if (info->si_code == CLD_EXITED)
        note(LB_EVENT_REAPED, info->si_pid, info->si_status << 8);
    if (info->si_code == CLD_KILLED || info->si_code == CLD_DUMPED)
        note(LB_EVENT_REAPED, info->si_pid, info->si_status);
    return result;
}

LB_EXPORT int kill(pid_t pid, int signal) {
    if (signal == SIGTERM || signal == SIGINT || signal == SIGQUIT || signal == SIGKILL ||
        signal == SIGABRT)
        note(LB_EVENT_SIGNALLED, pid, signal);
    return (next_kill ?: LB_NEXT(kill))(pid, signal);
}
