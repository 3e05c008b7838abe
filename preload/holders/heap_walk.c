/* Starts a heap walk. This file and targets.c are the only parts that run in the server and pause
 * it.
 *
 * The recorder decides when (record/heap_walks/). The copy is made by raw clone calls, so no atfork
 * handler runs, no SIGCHLD is sent and `wait` sees nothing. An intermediate process that shares our
 * memory makes the copy and exits. The copy is then an orphan that the recorder adopts, and is
 * never among the server's children. If an unrelated process would adopt it, or we would and so get
 * a SIGCHLD, it is made our child from the start instead.
 *
 * Both processes share our descriptor table, since a duplicate would keep open the files that the
 * server's other threads close meanwhile. */
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>

#include "walk.h"

#define STACK_BYTES (1 << 20)
/* Files for answers. Two are used in turn, so that one is always complete. The last is for exit. */
#define SLOTS 3
/* A process with fewer requests and a shorter life than these can get no verdict, so it makes no
 * heap walk at exit. */
#define LEAST_REQUESTS 12
#define LEAST_AGE LB_SECOND
/* A process that the recorder has not yet given limits may make a heap walk if it is this small. */
#define SMALL_PROCESS_MIB 48
/* The kernel copies pinned pages during the fork, at 0.4 s a GiB. record/heap_walks/safety.py
 * applies the same two limits. */
#define MOST_REGISTERED (640 << 20)
#define LEAST_FREE_TASKS 32
#define LONGEST_LETTING_GO (100 * LB_MS)
/* After this many sampled allocations with no return to the interpreter, the main thread is in a
 * long native call. That heeds no signal anyway, and may end in a kill. */
#define MOST_PUT_OFF 16

static LB_PER_FILE struct {
    uint64_t inodes[SLOTS];
    uint32_t slot, put_off;
    bool is_queued, is_starting, has_ended;
} walks;
static LB_PER_PROCESS pid_t child;
LB_PER_FILE uint64_t lb_copy_has_files_until;

static int go_between(void *argument) {
    struct lb_job *job = argument;
    syscall(SYS_prctl, PR_SET_NAME, LB_COPY_NAME);
    long flags = CLONE_FILES | (job->is_our_child ? CLONE_PARENT : SIGCHLD);
    long copy = syscall(SYS_clone, flags, 0, 0, 0, 0);
    if (!copy)
        lb_run_copy(job);
    job->copy = copy < 0 ? -errno : copy;
    return 0;
}

/* The helper starts with all signals blocked, or the server's handlers could run in the copy. This
 * thread waits with its own mask: a signal that went to another thread would not wake it later. */
static void make_copy(struct lb_job *job) {
    uint64_t all = ~0ull, mask;
    pid_t is_running = true;
    syscall(SYS_rt_sigprocmask, SIG_SETMASK, &all, &mask, sizeof mask);
    pid_t helper =
        clone(go_between, (void *)job->scratch.high, CLONE_VM | CLONE_FILES | CLONE_CHILD_CLEARTID,
              job, NULL, NULL, &is_running);
    if (helper < 0)
        job->copy = -errno;
    syscall(SYS_rt_sigprocmask, SIG_SETMASK, &mask, NULL, sizeof mask);
    while (helper > 0 && syscall(SYS_wait4, helper, NULL, __WCLONE, NULL) < 0 &&
           (errno == EINTR || LB_ACQUIRE(is_running)))
        ;
}

static int open_slot(int slot, size_t bytes) {
    char name[64];
    snprintf(name, sizeof name, "%s.look%d", lb_file_name(), slot);
    return lb_open_storage(name, bytes, &walks.inodes[slot]);
}

/* The head of the latest answer, other than one at exit. It is all zeros if there is none. */
static struct lb_walk_result last_answer(void) {
    struct lb_walk_result last = {0};
    int fd = walks.inodes[walks.slot] ? open_slot(walks.slot, lb_config.page) : -1;
    if (fd >= 0) {
        syscall(SYS_pread64, fd, &last, sizeof last, 0);
        syscall(SYS_close, fd);
    }
    return last;
}

/* A copy that was killed stays marked as running, so the mark is believed only for as long as a
 * copy may live. */
static bool is_under_way(void) {
    struct lb_walk_result last = last_answer();
    return last.began && last.state == LB_WALK_RUNNING &&
           lb_now() - last.began < LB_WALK_SECONDS * LB_SECOND;
}

/* Picks the file for the next answer. It overwrites a heap walk that failed, and never the latest
 * one that succeeded. */
static int next_slot(void) {
    return walks.slot ^= last_answer().state == LB_WALK_DONE;
}

#define LEAST_TARGETS 100

/* Under --max-size an answer needs eight times its size to be free, so that it does not take room
 * from the rows. Every other target is left out until it fits. */
static bool fit_answer(struct lb_job *job) {
    while (true) {
        job->answer_bytes = lb_answer_bytes(job->target_count + job->segment_room);
        if (!lb_control ||
            LB_LOAD(lb_control->room) - LB_LOAD(lb_control->granted) >= 8 * (long)job->answer_bytes)
            return true;
        if (job->target_count < 2 * LEAST_TARGETS)
            return false;
        job->target_count /= 2;
        for (uint32_t i = 0; i < job->target_count; i++)
            job->targets[i] = job->targets[2 * i];
    }
}

/* Maps the file for the answer, and returns 0 or an errno. */
static int map_answer(struct lb_job *job, int slot) {
    if (!fit_answer(job))
        return LB_NO_ROOM_LEFT;
    size_t bytes = job->answer_bytes;
    /* The file broker creates a file only with one page, so it is lengthened by a second call. */
    int fd = open_slot(slot, lb_config.page);
    if (fd >= 0) {
        syscall(SYS_close, fd);
        fd = open_slot(slot, bytes);
    }
    if (fd < 0)
        return -fd;
    void *answer =
        (void *)syscall(SYS_mmap, NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    syscall(SYS_close, fd);
    job->answer = answer == MAP_FAILED ? NULL : answer;
    return job->answer ? 0 : ENOMEM;
}

static int run_job(struct lb_job *job, bool is_the_end) {
    uint64_t began = lb_now();
    if (!lb_choose_targets(job))
        return ENOMEM;
    int error = map_answer(job, is_the_end ? SLOTS - 1 : next_slot());
    if (error)
        return error;
    *job->answer =
        (struct lb_walk_result){.state = LB_WALK_RUNNING,
                                .flags = LB_WALK_HAS_ROLES | (is_the_end ? LB_WALK_AT_THE_END : 0),
                                .began = began,
                                .arrow_bytes = -1};
    memcpy(job->answer->magic, LB_WALK_MAGIC, sizeof job->answer->magic);
    LB_PUBLISH(lb_header->walks.taken, lb_header->walks.taken + 1);
    LB_STORE(lb_header->walks.copy_has_files, 1);
    __atomic_store_n(&lb_copy_has_files_until, began + LB_SECOND, __ATOMIC_SEQ_CST);
    /* Let the copy inherit the header, where it reports that it has unmapped the server's files. */
    syscall(SYS_madvise, lb_header, lb_config.page, MADV_DOFORK);
    make_copy(job);
    syscall(SYS_madvise, lb_header, lb_config.page, MADV_DONTFORK);
    LB_STORE(lb_copy_has_files_until, job->copy < 0 ? 0 : lb_now() + LONGEST_LETTING_GO);
    job->answer->pause = lb_now() - began;
    if (job->copy < 0)
        job->answer->state = LB_WALK_FAILED;
    if (job->is_our_child && job->copy > 0)
        LB_STORE(child, job->copy);
    syscall(SYS_munmap, job->answer, job->answer_bytes);
    return job->copy < 0 ? -job->copy : 0;
}

/* Returns an error code if a heap walk would be unsafe, or else 0. The recorder has checked too,
 * but the process may have grown or added a seccomp filter since, and a filter may apply to this
 * thread alone. */
static int find_obstacle(void) {
    char status[4096];
    lb_read_file("/proc/thread-self/status", status, sizeof status);
    if (lb_has_own_filter(status))
        return LB_OWN_FILTER;
    struct rlimit tasks;
    if (getuid() && !getrlimit(RLIMIT_NPROC, &tasks) &&
        tasks.rlim_cur < lb_status_figure(status, "Threads:") + LEAST_FREE_TASKS)
        return LB_FEW_TASKS;
    uint64_t anonymous = lb_status_figure(status, "RssAnon:") << 10;
    if (LB_MIN(LB_LOAD(lb_header->registered), anonymous) > MOST_REGISTERED)
        return LB_LONG_PAUSE;
    uint32_t most = LB_LOAD(lb_header->walks.most_anonymous);
    if (!most && lb_config.is_confined)
        return LB_NEAR_LIMIT;
    return anonymous >> 20 > (most ?: SMALL_PROCESS_MIB) ? LB_NEAR_LIMIT : 0;
}

void lb_await_copy_letting_go(void) {
    LB_ENTER_OR_RETURN();
    uint64_t until;
    while ((until = LB_LOAD(lb_copy_has_files_until)) > lb_now() &&
           LB_ACQUIRE(lb_header->walks.copy_has_files))
        syscall(SYS_nanosleep, &(struct timespec){.tv_nsec = 100000}, NULL);
    __atomic_compare_exchange_n(&lb_copy_has_files_until, &until, 0, false, __ATOMIC_RELAXED,
                                __ATOMIC_RELAXED);
}

static bool adopts_orphans(void) {
    int is_subreaper = 0;
    syscall(SYS_prctl, PR_GET_CHILD_SUBREAPER, &is_subreaper);
    return is_subreaper || getpid() == 1;
}

/* Returns 0 or an errno. */
static int walk(bool has_python, bool is_the_end) {
    int error = find_obstacle();
    if (error)
        return error;
    /* The recorder and `leakblame holders` may both have asked. One copy answers them both. */
    if (!is_the_end && is_under_way())
        return 0;
    size_t bytes = (sizeof(struct lb_job) + STACK_BYTES) & -lb_config.page;
    struct lb_job *job = (void *)syscall(SYS_mmap, NULL, bytes, PROT_READ | PROT_WRITE,
                                         MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (job == MAP_FAILED)
        return ENOMEM;
    job->scratch = (struct lb_range){(uintptr_t)job, (uintptr_t)job + bytes};
    job->frame = (uintptr_t)__builtin_frame_address(0);
    job->has_python = has_python;
    job->header = lb_header;
    job->is_our_child = LB_ATTACHED || adopts_orphans();
    job->allowance = (uint64_t)(LB_LOAD(lb_header->walks.allowance) ?: SMALL_PROCESS_MIB) << 20;
    error = run_job(job, is_the_end);
    syscall(SYS_munmap, job, bytes);
    return error;
}

bool lb_reap_copy(void) {
    pid_t pid = LB_LOAD(child);
    if (pid && syscall(SYS_wait4, pid, NULL, __WCLONE | WNOHANG, NULL))
        __atomic_compare_exchange_n(&child, &pid, 0, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
    return !LB_LOAD(child);
}

enum moment { NATIVE, IN_PYTHON, WITHOUT_THE_GIL, NOT_NOW };

/* Python's objects are consistent only while this thread holds the GIL and no collection is
 * running, since the collector rewrites their links. */
static enum moment present_moment(void) {
    int phase = LB_ACQUIRE(lb_python.phase);
    if (!lb_config.python || (phase == LB_PYTHON_STARTING && !lb_python.Py_IsInitialized()))
        return NATIVE;
    if (!lb_modules || !lb_python_is_open())
        return NOT_NOW;
    if (!lb_python_enter())
        return WITHOUT_THE_GIL;
    bool has_the_gil = lb_python.PyGILState_Check();
    lb_lock();
    bool is_collecting = lb_python_collecting();
    lb_unlock();
    lb_python_leave();
    return !has_the_gil ? WITHOUT_THE_GIL : is_collecting ? NOT_NOW : IN_PYTHON;
}

/* The interpreter calls this between two instructions. */
static int walk_in_main_thread(void *unused) {
    (void)unused;
    LB_STORE(walks.put_off, 0);
    LB_STORE(walks.is_queued, false);
    lb_walk_if_asked(LB_BETWEEN_CALLS);
    return lb_python.PyErr_CheckSignals();
}

/* An attach has a thread of its own for this. */
static void queue_for_the_interpreter(void) {
    if (!LB_ATTACHED && !__atomic_exchange_n(&walks.is_queued, true, __ATOMIC_RELAXED) &&
        !lb_python_call_later(walk_in_main_thread))
        LB_STORE(walks.is_queued, false);
}

/* Python runs a signal's handler in the main thread, between instructions or when a system call is
 * interrupted. `recv` allocates its buffer and then blocks, so a signal that came during a pause in
 * that allocation would wait for the next message. */
static bool may_miss_a_signal(enum lb_occasion occasion) {
    return occasion == LB_IN_AN_ALLOCATION && syscall(SYS_gettid) == getpid() &&
           (LB_ATTACHED || __atomic_add_fetch(&walks.put_off, 1, __ATOMIC_RELAXED) <= MOST_PUT_OFF);
}

static void walk_if_possible(enum lb_occasion occasion) {
    struct lb_walk_control *channel = &lb_header->walks;
    uint32_t asked = LB_LOAD(channel->asked);
    enum moment moment = present_moment();
    bool is_the_end = occasion == LB_AT_THE_END;
    if (moment == WITHOUT_THE_GIL || (moment == IN_PYTHON && may_miss_a_signal(occasion))) {
        if (!is_the_end)
            queue_for_the_interpreter();
        return;
    }
    if (moment == NOT_NOW || !lb_is_own_file() || !lb_reap_copy() ||
        __atomic_exchange_n(&walks.is_starting, true, __ATOMIC_ACQUIRE))
        return;
    if (is_the_end ? !walks.has_ended : lb_walk_is_asked_for()) {
        walks.has_ended |= is_the_end;
        channel->error = walk(moment == IN_PYTHON, is_the_end);
        LB_PUBLISH(channel->answered, asked);
    }
    LB_PUBLISH(walks.is_starting, false);
}

void lb_walk_when_safe(enum lb_occasion occasion) {
    __attribute__((cleanup(lb_leave))) struct lb_visit visit = lb_enter_open_file();
    if (visit.inside && lb_config.walks)
        walk_if_possible(occasion);
}

static bool may_walk_at_the_end(const struct lb_header *header) {
    return !LB_LOAD(header->walks.none_at_the_end) &&
           (header->requests >= LEAST_REQUESTS || lb_now() - header->started >= LEAST_AGE);
}

void lb_walk_at_the_end(void) {
    const struct lb_header *header = LB_ACQUIRE(lb_header);
    if (!header || !lb_config.walks || !lb_is_own_file() || !may_walk_at_the_end(header))
        return;
    __attribute__((cleanup(lb_leave))) struct lb_visit visit = lb_enter_open_file();
    if (visit.inside)
        walk_if_possible(LB_AT_THE_END);
}

#if !LB_ATTACHED
static void *walk_on_this_thread(void *unused) {
    bool has_python = lb_modules && lb_python_is_open();
    int state = has_python ? lb_python.PyGILState_Ensure() : 0;
    lb_walk_if_asked(LB_BETWEEN_CALLS);
    if (has_python)
        lb_python.PyGILState_Release(state);
    return unused;
}

/* `leakblame holders` makes a thread of an idle process call this, through ptrace. */
LB_EXPORT int leakblame_wake(void) {
    return !lb_start_thread(walk_on_this_thread, NULL);
}
#endif
