/* Reads one rule from a module's .eh_frame. It takes no lock and allocates nothing.
 * The encodings are those of the Linux Standard Base and DWARF 4, section 6.4. */
#include "cfi.h"

#include <string.h>

#ifdef __x86_64__
enum { FP = 6, SP = 7 };
#elif defined __aarch64__
enum { FP = 29, SP = 31 };
#else
#error "leakblame supports x86-64 and AArch64"
#endif

typedef const uint8_t *cursor;

#define READ(at, type)                                                                             \
    ({                                                                                             \
        type value_;                                                                               \
        memcpy(&value_, *(at), sizeof value_);                                                     \
        *(at) += sizeof value_;                                                                    \
        value_;                                                                                    \
    })

static uint64_t leb(cursor *at, bool is_signed) {
    uint64_t value = 0;
    unsigned shift = 0;
    uint8_t byte;
    do {
        byte = *(*at)++;
        value |= (uint64_t)(byte & 0x7f) << (shift & 63);
        shift += 7;
    } while (byte & 0x80);
    return is_signed && byte & 0x40 && shift < 64 ? value | ~0ull << shift : value;
}

static uintptr_t pointer(cursor *at, uint8_t encoding) {
    uintptr_t base = (encoding & 0x70) == 0x10 ? (uintptr_t)*at : 0;
    switch (encoding & 0x0f) {
    case 0x01:
    case 0x09:
        return base + leb(at, encoding & 8);
    case 0x02:
        return base + READ(at, uint16_t);
    case 0x0a:
        return base + READ(at, int16_t);
    case 0x03:
        return base + READ(at, uint32_t);
    case 0x0b:
        return base + READ(at, int32_t);
    default:
        return base + READ(at, uint64_t);
    }
}

static cursor find_description(cursor table, uintptr_t pc) {
    enum { TABLE_RELATIVE_INT32 = 0x3b };
    if (!table || table[0] != 1 || table[3] != TABLE_RELATIVE_INT32)
        return NULL;
    cursor at = table + 4;
    pointer(&at, table[1]);
    size_t low = 0, high = pointer(&at, table[2]);
    const int32_t(*entries)[2] = (const void *)at;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if ((uintptr_t)table + entries[middle][0] <= pc)
            low = middle + 1;
        else
            high = middle;
    }
    return low ? table + entries[low - 1][1] : NULL;
}

struct common {
    uint64_t code_step, return_register;
    int64_t data_step;
    uint8_t encoding;
    bool augmented;
    cursor program, end;
};

static bool read_common(cursor at, struct common *common) {
    uint32_t length = READ(&at, uint32_t);
    common->end = at + length;
    at += 4;
    uint8_t version = *at++;
    const char *augmentation = (const char *)at;
    at += strlen(augmentation) + 1;
    common->code_step = leb(&at, false);
    common->data_step = leb(&at, true);
    common->return_register = version == 1 ? *at++ : leb(&at, false);
    common->encoding = 0;
    common->augmented = *augmentation == 'z';
    common->program = at;
    if (!common->augmented)
        return !*augmentation;
    uint64_t size = leb(&at, false);
    common->program = at + size;
    while (*++augmentation) {
        if (*augmentation == 'S')
            return false; /* a signal frame */
        uint8_t encoding = strchr("RLP", *augmentation) ? *at++ : 0;
        if (*augmentation == 'R')
            common->encoding = encoding;
        if (*augmentation == 'P')
            pointer(&at, encoding);
    }
    return true;
}

struct state {
    int64_t offset, saved_fp, saved_return;
    enum lb_base base;
};

struct machine {
    struct common common;
    struct state now, initial, remembered[4];
    unsigned depth;
    uintptr_t location;
};

static void save(struct machine *machine, uint64_t reg, int64_t steps) {
    if (reg == FP)
        machine->now.saved_fp = steps * machine->common.data_step;
    if (reg == machine->common.return_register)
        machine->now.saved_return = steps * machine->common.data_step;
}

static void restore(struct machine *machine, uint64_t reg) {
    if (reg == FP)
        machine->now.saved_fp = machine->initial.saved_fp;
    if (reg == machine->common.return_register)
        machine->now.saved_return = machine->initial.saved_return;
}

static enum lb_base base_of(uint64_t reg) {
    return reg == SP ? LB_BASE_SP : reg == FP ? LB_BASE_FP : LB_BASE_NONE;
}

static void define_by_expression(struct state *state, cursor *at) {
    enum { REGISTER_PLUS = 0x70, DEREFERENCE = 0x06 };
    uint64_t size = leb(at, false);
    cursor expression = *at;
    *at += size;
    state->base = LB_BASE_NONE;
    if (size >= 3 && *expression++ == REGISTER_PLUS + FP) {
        state->offset = leb(&expression, true);
        if (*expression == DEREFERENCE && expression + 1 == *at)
            state->base = LB_BASE_FP_POINTER;
    }
}

static bool step(struct machine *machine, cursor *at) {
    struct state *state = &machine->now;
    const struct common *common = &machine->common;
    uint8_t code = *(*at)++;
    uint64_t reg;
    switch (code & 0xc0 ?: code) {
    case 0x40: /* advance_loc */
        machine->location += (code & 0x3f) * common->code_step;
        return true;
    case 0x02:
        machine->location += READ(at, uint8_t) * common->code_step;
        return true;
    case 0x03:
        machine->location += READ(at, uint16_t) * common->code_step;
        return true;
    case 0x04:
        machine->location += READ(at, uint32_t) * common->code_step;
        return true;
    case 0x80: /* offset */
        save(machine, code & 0x3f, leb(at, false));
        return true;
    case 0x05: /* offset_extended */
    case 0x11: /* offset_extended_sf */
        reg = leb(at, false);
        save(machine, reg, leb(at, code == 0x11));
        return true;
    case 0xc0: /* restore */
        restore(machine, code & 0x3f);
        return true;
    case 0x06: /* restore_extended */
        restore(machine, leb(at, false));
        return true;
    case 0x07: /* undefined */
    case 0x08: /* same_value */
        save(machine, leb(at, false), 0);
        return true;
    case 0x09: /* register */
    case 0x14: /* val_offset */
    case 0x15: /* val_offset_sf */
        save(machine, leb(at, false), 0);
        leb(at, false);
        return true;
    case 0x10: /* expression */
    case 0x16: /* val_expression */
        save(machine, leb(at, false), 0);
        reg = leb(at, false);
        *at += reg;
        return true;
    case 0x0a: /* remember_state */
        machine->remembered[machine->depth % 4] = *state;
        return machine->depth++ < 4;
    case 0x0b: /* restore_state */
        *state = machine->remembered[(machine->depth - 1) % 4];
        return machine->depth-- > 0;
    case 0x0c: /* def_cfa */
    case 0x12: /* def_cfa_sf */
        state->base = base_of(leb(at, false));
        __attribute__((fallthrough));
    case 0x0e: /* def_cfa_offset */
    case 0x13: /* def_cfa_offset_sf */
        state->offset = (int64_t)leb(at, code > 0x10) * (code > 0x10 ? common->data_step : 1);
        return true;
    case 0x0d: /* def_cfa_register */
        state->base = base_of(leb(at, false));
        return true;
    case 0x0f: /* def_cfa_expression */
        define_by_expression(state, at);
        return true;
    case 0x2e: /* GNU_args_size */
        leb(at, false);
        return true;
    default:
        return code == 0 || code == 0x2d; /* nop; AArch64's negate_ra_state */
    }
}

static bool run(struct machine *machine, cursor at, cursor end, uintptr_t pc) {
    while (at < end && machine->location <= pc)
        if (!step(machine, &at))
            return false;
    return true;
}

struct lb_rule lb_find_rule(const uint8_t *unwind_table, uintptr_t pc) {
    const struct lb_rule none = {0};
    struct machine machine = {0};
    cursor at = find_description(unwind_table, pc);
    if (!at)
        return none;
    uint32_t length = READ(&at, uint32_t);
    cursor end = at + length, here = at;
    if (length == UINT32_MAX || !read_common(here - READ(&at, uint32_t), &machine.common))
        return none;
    uintptr_t start = pointer(&at, machine.common.encoding);
    if (pc - start >= pointer(&at, machine.common.encoding & 0x0f))
        return none;
    if (machine.common.augmented) {
        uint64_t size = leb(&at, false);
        at += size;
    }
    if (!run(&machine, machine.common.program, machine.common.end, UINTPTR_MAX))
        return none;
    machine.initial = machine.now;
    machine.location = start;
    if (!run(&machine, at, end, pc))
        return none;
    struct state *state = &machine.now;
    struct lb_rule rule = {state->offset, state->base, state->saved_fp, state->saved_return};
    bool fits = rule.offset == state->offset && rule.saved_fp == state->saved_fp &&
                rule.saved_return == state->saved_return;
    return fits && rule.saved_return ? rule : none;
}
