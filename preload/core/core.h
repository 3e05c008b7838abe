/* The lowest layer: system calls, the lock, the settings and this process's file.
 *
 * One lock guards the tables. It is taken only for a sample, the free of a sampled block, or a
 * request's start and end. No foreign code (loader, allocator, interpreter) runs under it, so it
 * cannot take part in a deadlock. The file is never grown under it, and the recorder is never
 * waited for under it.
 *
 * The kernel zeroes LB_PER_PROCESS and LB_PER_FILE variables in a forked child, however the fork
 * was made. A detach zeroes the LB_PER_FILE variables too.
 *
 * The shim is built twice: to be preloaded, and with LB_ATTACHED to be loaded into a running
 * process. */
#pragma once
#include <errno.h>
#include <link.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "format.h"

#define LB_EXPORT __attribute__((visibility("default")))
#define LB_INLINE static inline __attribute__((always_inline))
#define LB_COLD __attribute__((noinline))
#define LB_PER_PROCESS __attribute__((section(".bss_lb_per_process")))
#define LB_PER_FILE __attribute__((section(".bss_lb_per_file")))
#define LB_LIKELY(x) __builtin_expect(!!(x), 1)
#define LB_UNLIKELY(x) __builtin_expect(!!(x), 0)
#define LB_LOAD(x) __atomic_load_n(&(x), __ATOMIC_RELAXED)
#define LB_STORE(x, value) __atomic_store_n(&(x), value, __ATOMIC_RELAXED)
#define LB_ACQUIRE(x) __atomic_load_n(&(x), __ATOMIC_ACQUIRE)
#define LB_PUBLISH(x, value) __atomic_store_n(&(x), value, __ATOMIC_RELEASE)
#define LB_COUNT(array) (sizeof(array) / sizeof *(array))
#define LB_MIN(a, b) ((a) < (b) ? (a) : (b))
#define LB_MAX(a, b) ((a) > (b) ? (a) : (b))
#define LB_CALLER __builtin_return_address(0)
#define LB_MS 1000000ull
#define LB_SECOND 1000000000ull

/* syscall() reads each argument as a long, but the upper half of an int that is passed to it is
 * undefined. Clang leaves it so on the stack, where mmap's offset goes. So all are widened. */
#define syscall(...) LB_WIDE_SYSCALL(__VA_ARGS__, 0, 0, 0, 0, 0, 0, 0)
#define LB_WIDE_SYSCALL(number, a, b, c, d, e, f, ...)                                             \
    (syscall)(number, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))

extern char lb_per_process_start[], lb_per_file_start[], lb_per_process_end[]; /* per_process.ld */

/* Each thread's state. It must stay under 64 bytes, because more initial-exec TLS than that makes
 * dlopen of the shim fail. */
struct lb_thread {
    int64_t countdown; /* bytes until the slow path */
    uint64_t deferred; /* the rest of the distance to the next sample */
    uint64_t random;
    uint64_t request;
    uintptr_t readable_low, readable_high; /* stack known to be mapped */
    uint32_t interval;                     /* the mean that the countdown was drawn with */
    uint8_t busy;                          /* inside the shim: calls pass straight through */
    uint8_t foreign_mmap;                  /* 1 + the kind that an mmap made now belongs to */
    uint8_t outcome : 2;                   /* its request's outcome, if not LB_OK */
    bool is_provisional : 1; /* --mark-http set `request`; other marking overrides it */
    bool has_lock;           /* maintained only in a checked build */
};
extern __thread struct lb_thread lb_thread __attribute__((tls_model("initial-exec")));

struct lb_range {
    uintptr_t low, high;
};
LB_INLINE bool lb_within(struct lb_range range, const void *address) {
    return (uintptr_t)address - range.low < range.high - range.low;
}

LB_INLINE uint64_t lb_mix(uint64_t a, uint64_t b) {
    unsigned __int128 wide = (unsigned __int128)(a ^ 0x9e3779b97f4a7c15) * 0xd1b54a32d192ed03;
    wide = (unsigned __int128)((uint64_t)wide ^ (uint64_t)(wide >> 64) ^ b) * 0xa0761d6478bd642f;
    return (uint64_t)wide ^ (uint64_t)(wide >> 64);
}

/* config.c */
#define LB_CAPTURE "LEAKBLAME_CAPTURE="
struct lb_config {
    bool recording, exact;
    bool controlled;        /* the capture has a struct lb_control */
    bool walks;             /* heap walks are enabled */
    bool is_confined;       /* a cgroup limits it, so only the recorder knows if a walk fits */
    bool is_killed_whole;   /* memory.oom.group is set */
    bool is_sandboxed;      /* it may have added a seccomp filter, so /proc is not asked */
    uint32_t usual_filters; /* seccomp filters that it had before it could add its own */
    uint32_t outer_pid, outer_ppid; /* the PIDs that an attaching recorder sees */
    uint32_t fixed_interval;        /* 0 adapts */
    uint64_t seed;                  /* 0 seeds from the clock */
    size_t page;
    char setting[1200]; /* the whole LEAKBLAME_CAPTURE=... entry, to hand to children */
    char directory[1024], socket[64];
    const char *shim_path, *allocator_path;
    struct lb_range shim, allocator;
    bool own_malloc;
    bool inherited; /* a file that is opened from now on is a forked child's */
    uint32_t python;
    bool unknown_python;
};
extern struct lb_config lb_config;
bool lb_read_setting(const char *entry);

/* clock.c */
void lb_find_clock_offsets(void); /* call it first in each new process */
uint64_t lb_now(void);
uint64_t lb_soon(void); /* a cheaper clock, whose reading is never earlier than now */
uint64_t lb_start_ticks(void);

/* system.c. These use raw system calls, so that none is a cancellation point or goes through
 * another library's wrapper. */
size_t lb_read_file(const char *path, char *buffer, size_t capacity);
bool lb_readable(uintptr_t address);
unsigned long lb_status_figure(const char *status, const char *name);
/* Whether the process has added a seccomp filter. `status` is the text of /proc's status file. */
bool lb_has_own_filter(const char *status);
void lb_copy_text(char *to, size_t capacity, const char *from);
uint64_t lb_hash_text(const char *text);
bool lb_start_thread(void *(*body)(void *), void *argument); /* the thread is detached */

/* memory.c. All need the lock, except lb_map_shared and lb_release_all_memory. */
void *lb_map_shared(int fd, uint64_t offset, size_t bytes, int protection);
void *lb_private_memory(size_t bytes);
void lb_release_private_memory(void *memory, size_t bytes);
void lb_own_memory(void *memory, size_t bytes);
void lb_release_memory(void *memory, size_t bytes);
void lb_release_all_memory(void);

/* lock.c */
void lb_lock(void);
void lb_unlock(void);

/* A function states whether it needs the lock by starting with one of these macros. The tests'
 * build, with LB_CHECKED, aborts if the assumption is wrong. */
_Noreturn void lb_lock_misused(const char *function);
#define LB_NEEDS_LOCK() (LB_CHECKED && !lb_thread.has_lock ? lb_lock_misused(__func__) : (void)0)
#define LB_WITHOUT_LOCK() (LB_CHECKED && lb_thread.has_lock ? lb_lock_misused(__func__) : (void)0)

/* visit.c. All slow-path work is done in a "visit", between lb_enter and lb_leave. A visit marks
 * the thread as busy, so that its own allocations are not recorded, opens the file if need be, and
 * preserves errno. */
struct lb_visit {
    int error;
    bool inside;
};
struct lb_visit lb_enter(void);
struct lb_visit lb_enter_open_file(void);
void lb_leave(struct lb_visit *visit);
#define LB_ENTER_OR_RETURN(...)                                                                    \
    __attribute__((cleanup(lb_leave))) struct lb_visit visit_ = lb_enter();                        \
    if (!visit_.inside)                                                                            \
    return __VA_ARGS__

/* The number of visits in progress, plus the rows that threads hold while they make a real call. A
 * detach unmaps the tables, so it waits until this is 0. */
extern int lb_users;
LB_INLINE void lb_count_users(int change) {
    if (LB_ATTACHED)
        __atomic_add_fetch(&lb_users, change, __ATOMIC_SEQ_CST);
}

/* map.c. Keys and values must not be 0. */
struct lb_map {
    struct lb_entry {
        uint64_t key, value;
    } *entries;
    size_t capacity, count;
};
uint64_t lb_map_get(const struct lb_map *map, uint64_t key);
bool lb_map_put(struct lb_map *map, uint64_t key, uint64_t value);
uint64_t lb_map_take(struct lb_map *map, uint64_t key);
void lb_map_clear(struct lb_map *map);

/* storage.c. lb_open_storage returns a descriptor of a file that has `length` bytes reserved on
 * disk, or a negative errno. Pass an `inode` of 0 for a new file, and it is filled in. */
extern struct lb_control *lb_control;
LB_INLINE bool lb_is_rolling(void) {
    return lb_control && LB_LOAD(lb_control->most_rows);
}
int lb_open_storage(const char *name, uint64_t length, uint64_t *inode);
void *lb_map_shared_tables(void); /* NULL on failure */

/* shared_tables.c. The size is also in leakblame/record/file_broker.py. */
struct lb_shared_tables {
    _Alignas(64) char requests[448 << 10];
    char peaks[64 << 10];
};
extern struct lb_shared_tables *lb_shared_tables; /* NULL until opened; it needs the lock */
void lb_open_shared_tables(void);

/* header.c */
extern struct lb_header *lb_header;
void lb_describe_process(struct lb_header *header, uint64_t started);

/* file.c */
bool lb_open_file(void);
bool lb_is_own_file(void);
const char *lb_file_name(void);
/* Call this before taking the lock. Every visit has room for a few small chunks, and this reserves
 * more. */
void lb_make_room(size_t extra_bytes);
void lb_release_spare(void);
/* These need the lock. A new chunk has between `least` and `wanted` bytes, as room allows. */
struct lb_chunk *lb_add_chunk(enum lb_table table, size_t least, size_t wanted);
void lb_note_missed(uint64_t bytes);
bool lb_has_spare(size_t extra_bytes); /* beyond what the visit itself may need */

/* reuse.c: all need the lock */
void lb_put_away(struct lb_chunk *full);
bool lb_has_archived_chunk(void);
struct lb_chunk *lb_take_archived_chunk(size_t least);

/* log.c: all need the lock */
bool lb_append(enum lb_table table, const void *record, size_t bytes);
bool lb_append_text(int type, uint64_t key, int number, const char *first, const char *second);
void lb_append_event(int type, uint64_t a, uint64_t b, uint64_t c, uint32_t stack,
                     uint64_t request);

/* command.c. Copies a command line, with `***` for each word that may be a secret. `command` must
 * have a NUL after its `length` bytes, and `to` must be all zeros. */
void lb_copy_harmless(char *to, size_t capacity, const char *command, size_t length);
