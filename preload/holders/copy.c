/* What the copy of the process does: it releases the server's descriptors and mappings, walks the
 * heap within limits of time and memory, writes its answer and exits.
 *
 * A crash or a hang abandons only the current piece of work. The answer is then marked incomplete,
 * and cannot prove that a block is lost. */
#include <fcntl.h>
#include <locale.h>
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <time.h>

#include "walk.h"

#define TICK_MICROSECONDS 25000
#define TICKS_OF_A_HANG 20
#define MOST_HANGS 4
/* Searching stops after two thirds of the time, to leave the rest for naming what was found. */
#define SEARCH_NANOSECONDS (LB_WALK_SECONDS * LB_SECOND * 2 / 3)
#define SIGNAL_STACK_BYTES (256 << 10)

struct lb_job *lb_job;
volatile uint64_t lb_progress;

static sigjmp_buf *recovery;
static volatile bool is_out_of_room;
static bool is_incomplete, was_complete;
static uint64_t first_resident;

static _Noreturn void end_as(enum lb_walk_state state) {
    struct lb_walk_result *answer = lb_job->answer;
    struct timespec cpu;
    syscall(SYS_clock_gettime, CLOCK_PROCESS_CPUTIME_ID, &cpu);
    answer->cpu = cpu.tv_sec * LB_SECOND + cpu.tv_nsec;
    answer->ended = lb_now();
    answer->reached = lb_found_count;
    answer->flags |= was_complete ? LB_WALK_COMPLETE : 0;
    LB_PUBLISH(answer->state, state);
    for (;;)
        syscall(SYS_exit_group, 0);
}

void *lb_scratch(size_t bytes) {
    void *memory = (void *)syscall(SYS_mmap, NULL, bytes ?: 1, PROT_READ | PROT_WRITE,
                                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED)
        end_as(LB_WALK_FAILED);
    syscall(SYS_madvise, memory, bytes, MADV_NOHUGEPAGE);
    return memory;
}

void lb_note_incomplete(void) {
    is_incomplete = true;
}

bool lb_has_time(void) {
    is_incomplete |= is_out_of_room;
    return !is_out_of_room;
}

bool lb_can_afford(uint64_t nanoseconds) {
    return !is_out_of_room && lb_now() + nanoseconds - lb_job->answer->began < SEARCH_NANOSECONDS;
}

bool lb_try(void (*work)(void *), void *argument) {
    sigjmp_buf here, *outer = recovery;
    lb_progress++;
    if (sigsetjmp(here, 0)) {
        recovery = outer;
        return false;
    }
    recovery = &here;
    work(argument);
    recovery = outer;
    return true;
}

static void abandon_work(int signal) {
    (void)signal;
    if (recovery)
        siglongjmp(*recovery, 1);
    end_as(LB_WALK_FAILED);
}

static uint64_t anonymous_bytes(void) {
    char figures[128], *at;
    lb_read_file("/proc/self/statm", figures, sizeof figures);
    strtoull(figures, &at, 10);
    uint64_t resident = strtoull(at, &at, 10);
    return (resident - strtoull(at, NULL, 10)) * lb_config.page;
}

static void note_own_memory(void) {
    uint64_t now = anonymous_bytes();
    if (now > first_resident + lb_job->answer->own_bytes)
        lb_job->answer->own_bytes = now - first_resident;
}

static void tick(int signal) {
    static uint64_t progress;
    static int still, hangs;
    int error = errno;
    uint64_t age = lb_now() - lb_job->answer->began;
    if (LB_LOAD(lb_job->answer->is_called_off))
        end_as(LB_WALK_CALLED_OFF);
    if (age > LB_WALK_SECONDS * LB_SECOND || hangs > MOST_HANGS)
        end_as(LB_WALK_FAILED);
    note_own_memory();
    if (age > SEARCH_NANOSECONDS || lb_job->answer->own_bytes > lb_job->allowance)
        is_out_of_room = true;
    still = progress == lb_progress ? still + 1 : 0;
    progress = lb_progress;
    errno = error;
    if (still == TICKS_OF_A_HANG) {
        hangs++;
        lb_progress++;
        abandon_work(signal);
    }
}

static void handle_signals(void) {
    static const int crashes[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP, SIGSYS};
    stack_t stack = {.ss_sp = lb_scratch(SIGNAL_STACK_BYTES), .ss_size = SIGNAL_STACK_BYTES};
    struct sigaction action = {.sa_handler = abandon_work,
                               .sa_flags = SA_NODEFER | SA_ONSTACK | SA_RESTART};
    uint64_t handled = 1ull << (SIGALRM - 1);
    syscall(SYS_sigaltstack, &stack, NULL);
    /* Use sigaction's other name, because a JVM's libjsig intercepts the usual one. */
    extern int __sigaction(int, const struct sigaction *, struct sigaction *);
    for (size_t i = 0; i < LB_COUNT(crashes); i++) {
        __sigaction(crashes[i], &action, NULL);
        handled |= 1ull << (crashes[i] - 1);
    }
    action.sa_handler = tick;
    __sigaction(SIGALRM, &action, NULL);
    syscall(SYS_rt_sigprocmask, SIG_UNBLOCK, &handled, NULL, sizeof handled);
    struct timeval each = {.tv_usec = TICK_MICROSECONDS};
    syscall(SYS_setitimer, ITIMER_REAL, (&(struct itimerval){each, each}), NULL);
}

static void become_first_to_be_killed(void) {
    long fd = syscall(SYS_openat, AT_FDCWD, "/proc/self/oom_score_adj", O_WRONLY);
    syscall(SYS_write, fd, "1000", 4);
    syscall(SYS_close, fd);
}

/* Until this has run, the descriptor table is shared with the server, so nothing may be opened or
 * closed. A seccomp filter written before Linux 5.9 may kill us for calling close_range, which ends
 * only the copy. */
static void leave_descriptors(void) {
    enum { CLOSE_RANGE = 436, UNSHARE = 2 };
    /* A limit of one byte stops a core dump even where dumps are piped to a program. */
    syscall(SYS_prlimit64, 0, RLIMIT_CORE, (&(struct rlimit){1, 1}), NULL);
    if (syscall(CLOSE_RANGE, 0, ~0u, UNSHARE))
        end_as(LB_WALK_UNSUPPORTED);
}

void lb_run_copy(struct lb_job *job) {
    lb_job = job;
    leave_descriptors();
    if (!lb_config.is_killed_whole) /* otherwise killing the copy would kill the server too */
        become_first_to_be_killed();
    uselocale(newlocale(LC_ALL_MASK, "C", NULL)); /* other locales use files, which we unmap */
    first_resident = anonymous_bytes();
    lb_read_regions(); /* first, so that our own tables are not among the regions */
    handle_signals();
    lb_find_blocks();
    uint64_t began = lb_now();
    lb_walk();
    was_complete = !is_incomplete;
    lb_start_paths();
    /* A type that crashed or hung in the first search would do so in each of the others. */
    if (was_complete && job->has_python)
        lb_prove_holders(lb_now() - began);
    lb_write_answer();
    note_own_memory();
    end_as(LB_WALK_DONE);
}
