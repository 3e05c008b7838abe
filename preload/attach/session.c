/* One attach, from start to end, on a thread of its own.
 *
 * The thread that the recorder borrowed only starts this one. It records for as long as the
 * recorder renews its lease, then takes the hooks out and gives all memory back. The code stays
 * loaded. */
#include <dlfcn.h>
#include <sys/prctl.h>

#include "attach.h"
#include "holders/holders.h"
#include "interpreter/interpreter.h"
#include "link/link.h"
#include "lookup/lookup.h"
#include "peaks/peaks.h"
#include "python/python.h"
#include "start/start.h"

#define POLL_MICROSECONDS 20000

static LB_PER_PROCESS bool in_session, python_busy;
static int options;

enum { STARTED, BUSY, BAD_SETTING, NO_THREAD };

static bool python_is_up(void) {
    return LB_ACQUIRE(lb_python.phase) && lb_python.Py_IsInitialized() &&
           !lb_python.is_finalizing();
}

static void start_python_hooks(void) {
    lb_python_boot(NULL);
}

static void stop_python_hooks(void) {
    lb_object *package = lb_python.PyImport_AddModule("_leakblame");
    lb_python.Py_DecRef(package ? lb_python.PyObject_CallMethod(package, "stop", NULL) : NULL);
    lb_python.PyErr_Clear();
    lb_python_unhook_allocators();
    lb_python_close();
}

static void walk(void) {
    lb_walk_when_safe(LB_BETWEEN_CALLS);
}

static void *visit_python(void *errand) {
    if (python_is_up()) {
        int state = lb_python.PyGILState_Ensure();
        ((void (*)(void))errand)();
        lb_python.PyGILState_Release(state);
    }
    LB_PUBLISH(python_busy, false);
    return NULL;
}

/* On yet another thread, as the GIL may never come. Waits for up to a second. */
static bool run_in_python(void (*errand)(void)) {
    if (!python_is_up() || __atomic_exchange_n(&python_busy, true, __ATOMIC_ACQUIRE))
        return false;
    if (!lb_start_thread(visit_python, errand)) {
        LB_STORE(python_busy, false);
        return false;
    }
    for (int waited = 0; waited < 1000 && LB_ACQUIRE(python_busy); waited++)
        usleep(1000);
    return true;
}

static void note(const char *warning) {
    LB_ENTER_OR_RETURN();
    lb_lock();
    if (warning)
        lb_append_text(LB_TEXT_WARNING, 0, 0, warning, "");
    lb_unlock();
}

static void note_heap_total(void) {
    struct totals {
        size_t arena, ordblks, smblks, hblks, mapped, usmblks, fsmblks, in_use, fordblks, keepcost;
    } (*count)(void) = options & LB_OPTION_SMALL_HEAP ? lb_next("mallinfo2") : NULL;
    if (!count || !lb_within(lb_config.allocator, count))
        return;
    struct totals totals = count();
    LB_ENTER_OR_RETURN();
    lb_lock();
    lb_append_event(LB_EVENT_TOTALS, 0, totals.in_use + totals.mapped, 0, 0, 0);
    lb_unlock();
}

static void record(void) {
    lb_patch_libraries();
    __atomic_store_n(&lb_config.recording, true, __ATOMIC_SEQ_CST);
    note_heap_total();
    note(options & LB_OPTION_CUPTI ? lb_cupti_subscribe() : NULL);
    bool in_python = false;
    for (unsigned round = 0; lb_now() < LB_LOAD(lb_control->lease); round++) {
        in_python = in_python || run_in_python(start_python_hooks);
        if (in_python ? !LB_ACQUIRE(python_busy) : !python_is_up())
            __atomic_fetch_or(&lb_header->notices, LB_NOTICE_HOOKED, __ATOMIC_RELEASE);
        if (lb_reap_copy() && lb_walk_is_asked_for() && !run_in_python(walk))
            walk();
        usleep(POLL_MICROSECONDS);
        /* Once more: a lazy binding that was under way may have overwritten a patch. */
        if (round == 2)
            lb_patch_libraries();
        lb_patch_new_libraries();
    }
    uint64_t never = 0;
    __atomic_compare_exchange_n(&lb_header->stopping, &never, lb_now(), false, __ATOMIC_RELAXED,
                                __ATOMIC_RELAXED);
    lb_leave_peaks(false);
    note_heap_total();
    lb_cupti_unsubscribe();
    while (in_python && python_is_up() && !run_in_python(stop_python_hooks))
        usleep(POLL_MICROSECONDS);
    __atomic_store_n(&lb_config.recording, false, __ATOMIC_SEQ_CST);
    lb_restore_libraries();
}

/* The header is read outside any visit, so its address stays valid until the next attach ends. */
static void give_everything_back(void) {
    static LB_PER_PROCESS void *last_header;
    while (__atomic_load_n(&lb_users, __ATOMIC_SEQ_CST))
        usleep(1000);
    while (!lb_reap_copy())
        usleep(1000);
    struct lb_header *header = lb_header;
    lb_release_spare();
    lb_release_all_memory();
    syscall(SYS_madvise, lb_per_file_start, lb_per_process_end - lb_per_file_start, MADV_DONTNEED);
    if (!header)
        return;
    header->detached = lb_now();
    syscall(SYS_mmap, header, lb_config.page, PROT_READ | PROT_WRITE,
            MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    if (last_header)
        syscall(SYS_munmap, last_header, lb_config.page);
    last_header = header;
}

static void *run_session(void *unused) {
    static bool surveyed;
    prctl(PR_SET_NAME, "leakblame");
    lb_thread.busy = 1;
    if (!surveyed) {
        lb_survey_process();
        lb_learn_exports();
        surveyed = true;
    }
    struct lb_module module;
    if (lb_find_module(lb_find_anywhere("Py_IsInitialized"), &module))
        lb_python_find(LB_NEXT(dlopen)(*module.path ? module.path : NULL, RTLD_LAZY | RTLD_NOLOAD));
    bool opened = lb_open_file();
    lb_thread.busy = 0;
    if (opened)
        record();
    give_everything_back();
    LB_PUBLISH(in_session, false);
    return unused;
}

/* Called with nearly all signals blocked, which the new thread inherits. */
LB_EXPORT int leakblame_attach(const char *setting, uint32_t pid, uint32_t ppid, int chosen) {
    if (__atomic_exchange_n(&in_session, true, __ATOMIC_ACQUIRE))
        return BUSY;
    lb_config.recording = false; /* a forked child has its parent's */
    lb_config.outer_pid = pid;
    lb_config.outer_ppid = ppid;
    options = chosen;
    int result = !lb_read_setting(setting)            ? BAD_SETTING
                 : lb_start_thread(run_session, NULL) ? STARTED
                                                      : NO_THREAD;
    if (result != STARTED)
        LB_STORE(in_session, false);
    return result;
}
