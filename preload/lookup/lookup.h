/* What is loaded where, and which definition a name would have had without the shim. */
#pragma once
#include "core/core.h"

/* modules.c */
struct lb_module {
    struct lb_range range;
    uintptr_t bias;
    const char *path;
    const uint8_t *unwind_table;
};
enum lb_search { LB_NOT_FOUND, LB_FOUND, LB_PUT_OFF /* as another thread is forking */ };
enum lb_search lb_search_modules(const void *address, struct lb_module *module);
LB_INLINE bool lb_find_module(const void *address, struct lb_module *module) {
    return lb_search_modules(address, module) == LB_FOUND;
}
const void *lb_elf_header(const struct lb_module *module);
const uint8_t *lb_find_note(const struct lb_module *module, const char *owner, uint32_t type,
                            size_t *length);
void lb_modules_start(void);
enum lb_search lb_each_module(int (*visit)(struct dl_phdr_info *, size_t, void *), void *argument);

/* symbols.c */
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

/* Counts unloaded libraries. After an unload, other code may come to lie at a cached address. */
extern uint64_t lb_unloads;
typedef void *lb_dlsym_function(void *, const char *);
lb_dlsym_function *lb_next_dlsym(void);
void lb_clear_loader_error(void);
void *lb_next(const char *name);
void *lb_next_from(const char *name, const void *caller);
void *lb_real_dlsym(void *handle, const char *name);
void *lb_needed_by(const char *name, const void *caller);
void *lb_find_anywhere(const char *name);
bool lb_open_library(int number, void **handle);
void *lb_first_definition(const char *name);

/* allocator.c. malloc, calloc, free and realloc can always be called. The others are NULL until
 * they have been looked up. */
struct lb_real {
    void *(*malloc)(size_t);
    void *(*calloc)(size_t, size_t);
    void (*free)(void *);
    void *(*realloc)(void *, size_t);
    __typeof__(&mmap) mmap;
    __typeof__(&munmap) munmap;
    __typeof__(&mremap) mremap;
    size_t (*usable_size)(const void *); /* only of an allocator that is not glibc's */
};
extern struct lb_real lb_real __attribute__((visibility("hidden")));
void lb_find_real_heap(void);
void lb_find_real_mappings(void);

/* Looking up the real functions can itself allocate. Those few blocks come from this pool, and are
 * never freed. */
extern char lb_early_pool[16 << 10] __attribute__((visibility("hidden")));
LB_INLINE bool lb_is_early(const void *block) {
    return (uintptr_t)block - (uintptr_t)lb_early_pool < sizeof lb_early_pool;
}
