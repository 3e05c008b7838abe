/* The first page of the file, which says what process this is. */
#include <fcntl.h>

#include "core.h"

LB_PER_FILE struct lb_header *lb_header;

void lb_describe_process(struct lb_header *header, uint64_t started) {
    header->format = LB_FORMAT;
    header->pid = lb_config.outer_pid ?: (uint32_t)getpid();
    header->ppid = lb_config.outer_pid ? lb_config.outer_ppid : (uint32_t)getppid();
    header->started = started;
    header->first_chunk = lb_config.page;
    header->live[LB_OWN] = lb_per_process_end - lb_per_process_start;
    header->start_ticks = lb_start_ticks();
    header->exit_code = -1;
    header->forked = lb_config.inherited;
    header->python = lb_config.python;
    header->notices = (LB_ATTACHED ? LB_NOTICE_ATTACHED : 0) |
                      (lb_config.walks ? LB_NOTICE_WALKS : 0) |
                      (lb_config.own_malloc ? LB_NOTICE_OWN_MALLOC : 0) |
                      (lb_config.unknown_python ? LB_NOTICE_UNKNOWN_PYTHON : 0);
    const char *slash = lb_config.allocator_path ? strrchr(lb_config.allocator_path, '/') : NULL;
    lb_copy_text(header->allocator, sizeof header->allocator, slash ? slash + 1 : NULL);
    syscall(SYS_readlinkat, AT_FDCWD, "/proc/self/exe", header->executable,
            sizeof header->executable - 1);
    char command[sizeof header->command];
    size_t length = lb_read_file("/proc/self/cmdline", command, sizeof command);
    lb_copy_harmless(header->command, sizeof header->command, command, length);
    __atomic_thread_fence(__ATOMIC_RELEASE);
    memcpy(header->magic, LB_MAGIC, sizeof header->magic);
}
