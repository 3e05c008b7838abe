/* Unwinds this thread's native stack, with each return address's rule cached.
 *
 * libgcc's unwinder is 25 times slower and has a mutex that has deadlocked profilers. Hand-written
 * assembly can have wrong tables, so every stack word is checked to be mapped before it is read. */
#include "cfi.h"
#include "interpreter/interpreter.h"
#include "lookup/lookup.h"
#include "stack.h"

#define GO_BUILD_ID_NOTE 4
#define CACHE_BITS 13
#define PROBE_STEP 4096
#define LARGEST_FRAME (8 << 20)

/* This is read and written without a lock. `check` is a checksum of the address and the other two
 * words, so a torn entry is ignored. */
static LB_PER_FILE struct cached {
    uint64_t check, rule, frame;
} cache[1 << CACHE_BITS];

LB_INLINE void break_signature(struct lb_stack_signature *signature) {
    if (signature)
        signature->is_broken = true;
}

/* Fills in the entry for `pc`. Returns false if it must not be cached, because a later try may do
 * better. */
static LB_COLD bool describe(uintptr_t pc, struct cached *entry) {
    struct lb_module module;
    *entry = (struct cached){0};
    enum lb_search found = lb_search_modules((void *)pc, &module);
    if (found != LB_FOUND)
        return found == LB_NOT_FOUND;
    struct lb_rule rule = lb_find_rule(module.unwind_table, pc);
    if (rule.base == LB_BASE_NONE && lb_find_note(&module, "Go", GO_BUILD_ID_NOTE, &(size_t){0}))
        rule.base = LB_BASE_GO;
    memcpy(&entry->rule, &rule, sizeof rule);
    if (lb_within(lb_config.shim, (void *)pc))
        return true;
    uint64_t number = lb_module_number(&module);
    entry->frame = number << LB_OFFSET_BITS | (pc - module.bias);
    return number;
}

LB_INLINE struct cached look_up(uintptr_t pc, uint64_t salt, struct lb_stack_signature *signature) {
    struct cached *slot = &cache[pc * 0x9e3779b97f4a7c15 >> (64 - CACHE_BITS)];
    struct cached entry = {LB_LOAD(slot->check), LB_LOAD(slot->rule), LB_LOAD(slot->frame)};
    if (LB_LIKELY(entry.check == ((pc ^ salt) + entry.rule * 3 + entry.frame * 5)))
        return entry;
    struct cached fresh;
    if (!describe(pc, &fresh)) {
        break_signature(signature);
        return fresh;
    }
    entry = fresh;
    LB_STORE(slot->check, (pc ^ salt) + entry.rule * 3 + entry.frame * 5);
    LB_STORE(slot->rule, entry.rule);
    LB_STORE(slot->frame, entry.frame);
    return entry;
}

/* Updates the range of stack that is known to be readable. The range is reset when the thread has
 * moved to another stack, as fibers do. */
static void note_stack_pointer(uintptr_t sp) {
    struct lb_thread *thread = &lb_thread;
    uintptr_t page = sp & -PROBE_STEP;
    if (sp >= thread->readable_high || sp + (256 << 10) < thread->readable_low)
        thread->readable_low = thread->readable_high = page + PROBE_STEP;
    for (; thread->readable_low > page; thread->readable_low -= PROBE_STEP)
        if (!lb_readable(thread->readable_low - PROBE_STEP))
            thread->readable_low = thread->readable_high = page + PROBE_STEP;
}

static LB_COLD bool extend_readable(uintptr_t address) {
    struct lb_thread *thread = &lb_thread;
    if (address - thread->readable_high > LARGEST_FRAME)
        return false;
    for (; thread->readable_high <= address; thread->readable_high += PROBE_STEP)
        if (!lb_readable(thread->readable_high))
            return false;
    return true;
}

__attribute__((no_sanitize("thread"))) LB_INLINE bool read_stack(uintptr_t address, uintptr_t sp,
                                                                 uintptr_t *word) {
    if (address < sp || address & 7 ||
        (address >= lb_thread.readable_high && !extend_readable(address)))
        return false;
    *word = *(uintptr_t *)address;
    return true;
}

/* A cgo call runs on the thread's stack, and the frame pointer leads from there to the goroutine's
 * stack. That can lie anywhere in Go's heap, so each page is probed. */
__attribute__((no_sanitize("thread"))) static LB_COLD int
follow_go_frames(struct lb_native_frame *frames, int count, uintptr_t fp, uintptr_t sp,
                 uint64_t salt) {
    uintptr_t probed = 0;
    while (count < LB_MAX_NATIVE && fp && !(fp & 7)) {
        for (uintptr_t word = fp; word <= fp + 8; probed = word / PROBE_STEP, word += 8)
            if ((!probed || word / PROBE_STEP != probed) && !lb_readable(word))
                return count;
        const uintptr_t *saved =
            (uintptr_t *)fp; /* the caller's frame pointer, and the return address */
        struct cached entry = look_up(saved[1] - 1, salt, NULL);
        if (entry.frame >> LB_OFFSET_BITS != frames[count - 1].frame >> LB_OFFSET_BITS)
            break;
        frames[count++] = (struct lb_native_frame){entry.frame, sp};
        fp = saved[0] > fp ? saved[0] : 0;
    }
    return count;
}

/* Fills `frames` from the innermost outwards. The shim's own are left out. */
__attribute__((noinline)) int lb_unwind(struct lb_native_frame *frames,
                                        struct lb_stack_signature *signature) {
    uintptr_t pc, sp, fp, fp_read_at = 0;
#ifdef __x86_64__
    __asm__ volatile("lea 0(%%rip), %0; mov %%rsp, %1; mov %%rbp, %2"
                     : "=a"(pc), "=d"(sp), "=c"(fp));
#else
    __asm__ volatile("mov %2, x29; mov %1, sp; adr %0, ." : "=r"(pc), "=r"(sp), "=r"(fp));
#endif
    note_stack_pointer(sp);
    uint64_t salt = (LB_LOAD(lb_unloads) + 1) * 0xd1b54a32d192ed03;
    int count = 0;
    while (count < LB_MAX_NATIVE) {
        struct cached entry = look_up(pc, salt, signature);
        struct lb_rule rule;
        memcpy(&rule, &entry.rule, sizeof rule);
        if (LB_UNLIKELY(rule.base == LB_BASE_GO) && entry.frame) {
            frames[count++] = (struct lb_native_frame){entry.frame, sp};
            break_signature(signature);
            return follow_go_frames(frames, count, fp, sp, salt);
        }
        uintptr_t top = (rule.base == LB_BASE_SP ? sp : fp) + rule.offset;
        bool more = rule.base != LB_BASE_NONE;
        /* Most code uses the frame pointer as a general register, so it joins the signature only
         * when a rule follows it. */
        if (signature && more && rule.base != LB_BASE_SP)
            lb_add_to_signature(signature, fp_read_at, fp);
        if (rule.base == LB_BASE_FP_POINTER) {
            more = read_stack(top, sp, &top) && read_stack(fp, sp, &fp);
            break_signature(signature);
        }
        more = more && top > sp && read_stack(top + rule.saved_return, sp, &pc) &&
               (!rule.saved_fp || read_stack(top + rule.saved_fp, sp, &fp));
        if (signature && more) {
            lb_add_to_signature(signature, top + rule.saved_return, pc);
            fp_read_at = rule.saved_fp ? top + rule.saved_fp : fp_read_at;
        }
        if (entry.frame)
            frames[count++] = (struct lb_native_frame){entry.frame, more ? top : sp};
        if (!more || !pc)
            break;
        /* Strip AArch64's pointer authentication bits, and point into the call instruction. */
        pc = (pc & ((1ull << 48) - 1)) - 1;
        sp = top;
    }
    return count;
}
