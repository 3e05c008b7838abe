/* The `leakblame` command. It sets aside what is the server's, and then becomes the Python script
 * beside it.
 *
 * CPython ignores SIGPIPE and SIGXFSZ before it runs any code, and keeps no record of how it found
 * them. `leakblame run` must hand them on as they were, so they are read here. And
 * PYTHONMALLOC may name an allocator that the server's Python has and ours would refuse to start
 * with. */
#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The bundle may be anywhere, so it can have no #! line. Its own Python is beside this. */
#ifdef LB_BUNDLED
#define SCRIPT "/python3"
#else
#define SCRIPT "/leakblame-main"
#endif

static void start(char *path, int count, char **words) {
#ifdef LB_BUNDLED
    char **all = calloc(count + 3, sizeof *all);
    if (!all)
        return;
    all[0] = path;
    all[1] = "-m";
    all[2] = "leakblame";
    memcpy(all + 3, words + 1, (count - 1) * sizeof *all);
    words = all;
#endif
    (void)count;
    execv(path, words);
}

static unsigned long bit_if_ignored(int number) {
    struct sigaction action;
    return !sigaction(number, NULL, &action) && action.sa_handler == SIG_IGN ? 1ul << (number - 1)
                                                                             : 0;
}

int main(int count, char **words) {
    char ignored[32], path[PATH_MAX + sizeof SCRIPT] = "";
    snprintf(ignored, sizeof ignored, "%lx", bit_if_ignored(SIGPIPE) | bit_if_ignored(SIGXFSZ));
    const char *allocator = getenv("PYTHONMALLOC");
    if (allocator && !setenv("LEAKBLAME_PYTHONMALLOC", allocator, 1))
        unsetenv("PYTHONMALLOC");
    if (!setenv("LEAKBLAME_IGNORED_SIGNALS", ignored, 1) && realpath("/proc/self/exe", path)) {
        strcpy(strrchr(path, '/'), SCRIPT);
        start(path, count, words);
    }
    fprintf(stderr, "Error: cannot start %s: %s. Mount /proc, or install leakblame again.\n",
            *path ? path : "leakblame", strerror(errno));
    return 2;
}
