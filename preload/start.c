/* Start-up and exit of one process image. */
#include <pthread.h>
#include <stdlib.h>

#include "python/python.h"
#include "shim.h"

struct lb_config lb_config;
extern char lb_per_process_start[], lb_per_process_end[]; /* per_process.ld */
bool lb_inherited;

#define VARIABLE "LEAKBLAME_CAPTURE="

/* INTERVAL:SEED:CONTROLLED:SOCKET:DIRECTORY, where an interval of 0 adapts and 1 is exact. */
bool lb_read_setting(const char *entry) {
    char *at;
    if (strncmp(entry, VARIABLE, strlen(VARIABLE)) || strlen(entry) >= sizeof lb_config.setting)
        return false;
    unsigned long interval = strtoul(entry + strlen(VARIABLE), &at, 10);
    if (*at != ':')
        return false;
    lb_config.seed = strtoull(at + 1, &at, 10);
    lb_config.controlled = *at == ':' && strtoul(at + 1, &at, 10);
    const char *directory = *at == ':' ? strchr(at + 1, ':') : NULL;
    if (!directory)
        return false;
    lb_copy_text(lb_config.socket, LB_MIN(sizeof lb_config.socket, (size_t)(directory - at)),
                 at + 1);
    lb_copy_text(lb_config.directory, sizeof lb_config.directory, directory + 1);
    lb_copy_text(lb_config.setting, sizeof lb_config.setting, entry);
    lb_config.exact = interval == 1;
    lb_config.fixed_interval = LB_MIN(interval, 1ul << 30);
    return true;
}

static void wipe_per_process_state(void) {
    syscall(SYS_mmap, lb_per_process_start, lb_per_process_end - lb_per_process_start,
            PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
}

void lb_note_exit(int code) {
    struct lb_header *header = LB_ACQUIRE(lb_header);
    if (!header || !lb_is_own_file())
        return;
    header->ended = lb_now();
    header->exit_code = code & 0xff;
    if (!LB_LOAD(header->stopping))
        LB_STORE(header->stopping, header->ended);
}

static void on_normal_exit(int code, void *unused) {
    (void)unused;
    lb_note_exit(code);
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
}

LB_EXPORT void _exit(int code) {
    lb_note_exit(code);
    for (;;)
        syscall(SYS_exit_group, code);
}

void lb_survey_process(void) {
    struct lb_module module;
    lb_modules_start();
    lb_mappings_start();
    if (lb_find_module(lb_start, &module)) {
        lb_config.shim = module.range;
        lb_config.shim_path = module.path;
    }
    if (lb_find_module(lb_next("malloc"), &module)) {
        lb_config.allocator = module.range;
        lb_config.allocator_path = module.path;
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
    lb_heap_start();
    lb_config.page = getpagesize();
    bool wanted = false;
    /* Not getenv: bash replaces it with one that does not work yet. */
    for (char **entry = environ; *entry && !wanted && !LB_ATTACHED; entry++)
        wanted = lb_read_setting(*entry);
    if (wanted) {
        lb_survey_process();
        lb_python_find(NULL);
        lb_open_file();
        lb_inherited = true;
        LB_PUBLISH(lb_config.recording, true);
    }
    lb_thread.busy = 0;
    lb_replay_early_mappings();
    lb_thread.countdown = 0;
    errno = error;
}
