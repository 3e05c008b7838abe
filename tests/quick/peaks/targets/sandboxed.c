/* sandboxed CALL: has a peak of 64 MiB under a seccomp filter that kills it for openat or pread64.
 */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

static void hold(size_t bytes) {
    free(memset(malloc(bytes), 1, bytes));
}

int main(int count, char **words) {
    unsigned call = strcmp(words[count - 1], "openat") ? SYS_pread64 : SYS_openat;
    struct sock_filter steps[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
                                  BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
                                  BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
                                  BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
    hold(16 << 20);
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, steps}))
        return 1;
    hold(64 << 20);
}
