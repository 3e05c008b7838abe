/* What the shim's files share.
 *
 * One lock guards the tables. It is taken only for a sample, the free of a sampled block or a
 * request's start and end, and nothing foreign (loader, allocator, interpreter) runs under it, so
 * it cannot take part in a deadlock. The kernel zeroes LB_PER_PROCESS and LB_PER_FILE variables in
 * a forked child, however the fork was made. A detach zeroes the second kind too.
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
#define LB_CALLER __builtin_return_address(0)
#define LB_MS 1000000ull
#define LB_SECOND 1000000000ull

/* The definition that `name` would have had without the shim, looked up on first use. */
#define LB_NEXT(name)                                                                              \
    ({                                                                                             \
        static void *next_;                                                                        \
        void *found_ = LB_LOAD(next_);                                                             \
        if (LB_UNLIKELY(!found_)) {                                                                \
            found_ = lb_next(#name);                                                               \
            LB_STORE(next_, found_);                                                               \
        }                                                                                          \
        (__typeof__(&name))found_;                                                                 \
    })

/* Under 64 bytes: more initial-exec TLS than that makes dlopen of the shim fail. */
struct lb_thread {
    int64_t countdown; /* bytes until the slow path */
    uint64_t deferred; /* the rest of the distance to the next sample */
    uint64_t random;
    uint64_t request;
    uintptr_t readable_low, readable_high; /* stack known to be mapped */
    uint32_t interval;                     /* the mean that the countdown was drawn with */
    uint8_t busy;                          /* inside the shim: calls pass straight through */
    uint8_t foreign_mmap;                  /* 1 + the kind that an mmap made now belongs to */
    uint8_t request_failed;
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

/* start.c */
struct lb_config {
    bool recording, exact;
    bool controlled;                /* the capture has a struct lb_control */
    uint32_t outer_pid, outer_ppid; /* as an attaching recorder knows them */
    uint32_t fixed_interval;        /* 0 adapts */
    uint64_t seed;                  /* 0 seeds from the clock */
    size_t page;
    char setting[1200]; /* the whole LEAKBLAME_CAPTURE=... entry, to hand to children */
    char directory[1024], socket[64];
    const char *shim_path, *allocator_path;
    struct lb_range shim, allocator;
    bool own_malloc;
};
extern struct lb_config lb_config;
void lb_start(void);
bool lb_read_setting(const char *entry);
void lb_survey_process(void);
void lb_note_exit(int code);

/* system.c: raw system calls, so that none is a cancellation point or someone's wrapper */
uint64_t lb_now(void);
void *lb_private_memory(size_t bytes);
void *lb_own_memory(void *memory, size_t bytes);
void lb_release_memory(void *memory, size_t bytes);
void lb_release_all_memory(void);
size_t lb_read_file(const char *path, char *buffer, size_t capacity);
bool lb_readable(uintptr_t address);
void lb_lock(void);
void lb_unlock(void);
void lb_copy_text(char *to, size_t capacity, const char *from);
uint64_t lb_hash_text(const char *text);

/* Brackets all slow-path work: marks the thread busy, opens the file and preserves errno. */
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

/* A detach unmaps the tables, so it waits for this count: of visits, and of rows that a thread
 * holds across a real call. */
extern int lb_users;
LB_INLINE void lb_count_users(int change) {
    if (LB_ATTACHED)
        __atomic_add_fetch(&lb_users, change, __ATOMIC_SEQ_CST);
}

/* map.c: keys and values are never 0 */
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

/* file.c, log.c: all but lb_open_file need the lock */
extern struct lb_header *lb_header;
extern struct lb_control *lb_control;
bool lb_open_file(void);
bool lb_is_own_file(void);
struct lb_chunk *lb_add_chunk(enum lb_table table, size_t bytes);
bool lb_append(enum lb_table table, const void *record, size_t bytes);
bool lb_append_text(int type, uint64_t key, int number, const char *first, const char *second);
void lb_append_event(int type, uint64_t a, uint64_t b, uint64_t c, uint32_t stack,
                     uint64_t request);
void lb_mask_secrets(char *command, size_t length);

/* rows.c */
#define LB_FILTER_BITS 18
extern uint8_t lb_filter[1 << LB_FILTER_BITS];
/* Not scrambled: neighbouring blocks then share a line of the processor's cache. */
LB_INLINE uint8_t *lb_filter_cell(const void *address) {
    return &lb_filter[(uintptr_t)address >> 4 & ((1 << LB_FILTER_BITS) - 1)];
}
LB_INLINE bool lb_maybe_recorded(const void *address) {
    return LB_UNLIKELY(LB_LOAD(*lb_filter_cell(address)));
}
/* A row from lb_detach or lb_begin_row is held, until lb_settle or else lb_count_users(-1). */
/* A row taken out of the index, so that its address may be reused, but not yet declared dead. */
struct lb_row *lb_detach(const void *address);
/* Gives a detached or pending row its address, or with NULL ends it. */
void lb_settle(struct lb_row *row, const void *address);
void lb_forget(const void *address);
struct lb_row *lb_begin_row(enum lb_kind kind, size_t size, float scale);
/* These need the lock. */
struct lb_row *lb_copy_row(const struct lb_row *model, uint64_t address, uint64_t size);
void lb_resize_row(struct lb_row *row, uint64_t size);
void lb_end_row(struct lb_row *row);

/* sampler.c */
LB_INLINE bool lb_due(size_t size) {
    return LB_UNLIKELY(__builtin_sub_overflow(lb_thread.countdown, size, &lb_thread.countdown) |
                       (lb_thread.countdown <= 0));
}
/* Call when lb_due said so, before the real allocation. Gives a pending row, or NULL. */
struct lb_row *lb_sample(enum lb_kind kind, size_t size);
void lb_charge_time(uint64_t began);

#define LB_ALLOCATE(kind, size, call)                                                              \
    ({                                                                                             \
        struct lb_row *row_ = lb_sample(kind, size);                                               \
        void *block_ = call;                                                                       \
        if (row_)                                                                                  \
            lb_settle(row_, block_);                                                               \
        block_;                                                                                    \
    })

/* stacks.c, unwind.c, modules.c */
#define LB_MAX_NATIVE 192
struct lb_native_frame {
    uint64_t frame;
    uintptr_t top; /* the frame's locals lie below this address */
};
struct lb_origin {
    uint32_t stack;
    bool in_python; /* this thread is known to the interpreter */
    uint64_t request;
};
/* Where this thread is, and for whom. It returns with the lock held. */
struct lb_origin lb_lock_at_origin(void);
uint32_t lb_named_stack(const char *function, const char *file, int line); /* needs the lock */
int lb_unwind(struct lb_native_frame *frames);
struct lb_module {
    struct lb_range range;
    uintptr_t bias;
    const char *path;
    const uint8_t *unwind_table;
};
bool lb_find_module(const void *address, struct lb_module *module);
uint64_t lb_module_number(const struct lb_module *module);
const void *lb_elf_header(const struct lb_module *module);
void lb_modules_start(void);
int lb_each_module(int (*visit)(struct dl_phdr_info *, size_t, void *), void *argument);

/* requests.c, labels.c */
uint64_t lb_request_begin(const char *id, const char *label, uint64_t batch);
void lb_request_end(uint64_t handle, const char *label, bool failed);
void lb_request_rename(uint64_t handle, const char *id);
/* These need the lock. */
struct lb_request *lb_request_record(uint64_t handle);
void lb_request_join(uint64_t handle, uint64_t batch);
uint32_t lb_requests_in_flight(void);
bool lb_request_in_flight(uint64_t handle);
uint64_t lb_request_guess(uint64_t random, uint8_t *flags);
uint64_t lb_request_hold(uint64_t handle, uint8_t *flags);
void lb_request_release(uint64_t handle, bool logged);
uint32_t lb_label_number(const char *label);
void lb_count_request(uint32_t label, bool failed, uint64_t now);
void lb_tick_after_pause(uint64_t now);

/* heap.c, mappings.c, segments.c, gauges.c */
void lb_gauge(const struct lb_row *model, uint64_t level);
void lb_note_shared_mapping(int fd);
void lb_heap_start(void);
void lb_mappings_start(void);
void lb_replay_early_mappings(void);

/* loader.c, got.c */
extern uint64_t lb_unloads; /* after one, other code may come to lie at a cached address */
void lb_clear_loader_error(void);
void *lb_next(const char *name);
void *lb_next_from(const char *name, const void *caller);
void *lb_real_dlsym(void *handle, const char *name);
void *lb_needed_by(const char *name, const void *caller);
void *lb_find_anywhere(const char *name);
bool lb_open_library(int number, void **handle);
void *lb_first_definition(const char *name);
void *lb_wrapper_for(const char *name, void *definition);
/* Gives what an import's slot should hold, or NULL to leave it. */
typedef void *lb_import_rule(void *handle, const char *name, void *bound, bool unresolved);
void lb_patch_imports(void *handle, lb_import_rule *rule);

/* attach/imports.c */
void lb_patch_new_libraries(void);
