/* Prints all that a process inherits, but for leakblame's two variables. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/personality.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

int main(int count, char **words) {
    /* So that the shim has been at work. It is kept, as a block that dies young leaves no row. */
    static void *volatile kept;
    if (!(kept = malloc(2 << 20)))
        return 1;
    sigset_t blocked;
    sigprocmask(SIG_BLOCK, NULL, &blocked);
    for (int number = 1; number < NSIG; number++) {
        struct sigaction action = {0};
        sigaction(number, NULL, &action);
        printf("signal %d: %p %d\n", number, (void *)action.sa_handler,
               sigismember(&blocked, number));
    }
    for (int resource = 0; resource < RLIM_NLIMITS; resource++) {
        struct rlimit limit;
        getrlimit(resource, &limit);
        printf("limit %d: %lu %lu\n", resource, limit.rlim_cur, limit.rlim_max);
    }
    for (int fd = 0; fd < 1024; fd++)
        if (fcntl(fd, F_GETFD) >= 0)
            printf("descriptor %d: %d %o\n", fd, fcntl(fd, F_GETFD), fcntl(fd, F_GETFL));
    int subreaper;
    prctl(PR_GET_CHILD_SUBREAPER, &subreaper);
    printf("umask %o\nnice %d\npersonality %d\nsubreaper %d\ngroup %d\nsession %d\nfolder %s\n",
           umask(0), getpriority(PRIO_PROCESS, 0), personality(-1), subreaper, getpgrp(), getsid(0),
           get_current_dir_name());
    for (int i = 0; i < count; i++)
        printf("argument %s\n", words[i]);
    for (char **entry = environ; *entry; entry++)
        if (!strncmp(*entry, "LISTEN_PID=", 11))
            printf("LISTEN_PID is mine: %d\n", atoi(*entry + 11) == getpid());
        else if (strncmp(*entry, "LD_PRELOAD=", 11) && strncmp(*entry, "LEAKBLAME_CAPTURE=", 18))
            puts(*entry);
}
