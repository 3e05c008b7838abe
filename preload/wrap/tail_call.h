/* LB_TAIL_CALLER("f") defines f, which passes its first two arguments to choose_f and then jumps to
 * the function that this returns. It leaves no frame, so that function sees the real caller. */
#pragma once

#ifdef __x86_64__
#define LB_JUMP_TO_CHOSEN(name)                                                                    \
    "endbr64; push %rdi; .cfi_adjust_cfa_offset 8; push %rsi; .cfi_adjust_cfa_offset 8\n"          \
    "push %rax; .cfi_adjust_cfa_offset 8; call choose_" name "\n"                                  \
    "pop %rsi; pop %rsi; pop %rdi; .cfi_adjust_cfa_offset -24; jmp *%rax\n"
#else
#define LB_JUMP_TO_CHOSEN(name)                                                                    \
    "stp x29, x30, [sp, -32]!; .cfi_def_cfa_offset 32; .cfi_offset 29, -32; .cfi_offset 30, -24\n" \
    "stp x0, x1, [sp, 16]; bl choose_" name "; mov x16, x0; ldp x0, x1, [sp, 16]\n"                \
    "ldp x29, x30, [sp], 32; .cfi_def_cfa_offset 0; br x16\n"
#endif
#define LB_TAIL_CALLER(name)                                                                       \
    __asm__(".pushsection .text; .balign 16; .globl " name "; .type " name ", %function\n" name    \
            ": .cfi_startproc\n" LB_JUMP_TO_CHOSEN(name) ".cfi_endproc; .size " name ", .-" name   \
                                                         "; .popsection")
