/* Start-up and exit of one process image. */
#include <pthread.h>
#include <stdlib.h>

#include "holders/holders.h"
#include "interpreter/interpreter.h"
#include "lookup/lookup.h"
#include "rows/rows.h"
#include "start.h"

static void wipe_per_process_state(void) {
    syscall(SYS_mmap, lb_per_process_start, lb_per_process_end - lb_per_process_start,
            PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
}

static void note_exit(int code) {
    struct lb_header *header = LB_ACQUIRE(lb_header);
    if (!header || !lb_is_own_file())
        return;
    lb_leave_peaks(false);
    header->ended = lb_now();
    header->exit_code = code & 0xff;
    if (!LB_LOAD(header->stopping))
        LB_STORE(header->stopping, header->ended);
}

static void on_normal_exit(int code, void *unused) {
    (void)unused;
    note_exit(code);
}

/* Static destructors free the very globals that leaked, and they run before the handler above
 * does. Thread-local destructors run before both, which makes one the first sign of exit. */
extern int __cxa_thread_atexit_impl(void (*)(void *), void *, void *);
extern void *__dso_handle;

static void on_main_thread_exit(void *unused) {
    (void)unused;
    struct lb_header *header = LB_ACQUIRE(lb_header);
    if (header && !LB_LOAD(header->stopping))
        LB_STORE(header->stopping, lb_now());
    lb_walk_at_the_end();
}

LB_EXPORT void _exit(int code) {
    note_exit(code);
    lb_walk_at_the_end();
    for (;;)
        syscall(SYS_exit_group, code);
}

void lb_survey_process(void) {
    struct lb_module module;
    lb_modules_start();
    lb_find_real_mappings();
    if (lb_find_module(lb_start, &module)) {
        lb_config.shim = module.range;
        lb_config.shim_path = module.path;
    }
    if (lb_find_module(lb_next("malloc"), &module)) {
        lb_config.allocator = module.range;
        lb_config.allocator_path = module.path;
        void *usable_size = lb_next("malloc_usable_size");
        if (lb_within(module.range, usable_size) && !lb_within(module.range, lb_next("getpid")))
            lb_real.usable_size = usable_size;
    }
    /* An executable that defines malloc comes before us. */
    lb_config.own_malloc = lb_find_module(lb_first_definition("malloc"), &module) && !*module.path;
    /* Kernels before 4.14, and some sandboxes, cannot wipe on fork. */
    if (syscall(SYS_madvise, lb_per_process_start, lb_per_process_end - lb_per_process_start,
                MADV_WIPEONFORK))
        pthread_atfork(NULL, NULL, wipe_per_process_state);
    on_exit(on_normal_exit, NULL);
    if (syscall(SYS_gettid) == getpid())
        __cxa_thread_atexit_impl(on_main_thread_exit, NULL, &__dso_handle);
}

/* Other libraries' constructors run before ours, so the first allocation calls this too. */
__attribute__((constructor)) void lb_start(void) {
    static bool started;
    if (lb_thread.busy || !environ || __atomic_exchange_n(&started, true, __ATOMIC_RELAXED))
        return;
    int error = errno;
    lb_thread.busy = 1;
    lb_find_real_heap();
    lb_config.page = getpagesize();
    bool wanted = false;
    /* Not getenv: bash replaces it with one that does not work yet. */
    for (char **entry = environ; *entry && !wanted && !LB_ATTACHED; entry++)
        wanted = lb_read_setting(*entry);
    if (wanted) {
        lb_survey_process();
        lb_python_find(NULL);
        lb_open_file();
        lb_config.inherited = true;
        LB_PUBLISH(lb_config.recording, true);
    }
    lb_thread.busy = 0;
    lb_replay_early_mappings();
    lb_thread.countdown = 0;
    errno = error;
}
