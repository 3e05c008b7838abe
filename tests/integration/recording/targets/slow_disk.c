/* Two threads serve requests that leak. One is held in fallocate, by a seccomp filter that stands
 * in for a slow disk, until the other has served 20 more. */
#include <leakblame.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static _Atomic int disk = -1;

static void serve(void) {
    leakblame_request_begin("id", "serve");
    memset(malloc(1000), 1, 1000);
    leakblame_request_end();
}

static void *be_held(void *unused) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_fallocate, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    disk = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER,
                   &(struct sock_fprog){4, rules});
    for (;;)
        serve();
    return unused;
}

int main(void) {
    pthread_t thread;
    struct seccomp_notif call = {0};
    for (int number = 0; number < 1000; number++)
        serve();
    pthread_create(&thread, NULL, be_held, NULL);
    while (disk < 0)
        usleep(1000);
    if (ioctl(disk, SECCOMP_IOCTL_NOTIF_RECV, &call))
        return 1;
    for (int number = 0; number < 20; number++)
        serve();
    puts("served while the other thread was held");
}
