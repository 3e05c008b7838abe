/* hungry CAUSE: outgrows a 128 MiB limit at start-up, by a leak of large blocks or a `drip` of
 * small ones, by one request, or by one in each of several `workers`; or stays within it until it
 * is stopped, with a small leak if it is `crowded`. */
#include <leakblame.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void *take(size_t bytes) {
    return memset(malloc(bytes), 1, bytes);
}

/* As `docker stop` does: SIGTERM to the recorder, which passes it on. */
static void stop(void) {
    sigset_t term;
    sigemptyset(&term);
    sigaddset(&term, SIGTERM);
    sigprocmask(SIG_BLOCK, &term, NULL);
    kill(getppid(), SIGTERM);
    sigwait(&term, &(int){0});
}

/* An emulated guest is so slow that the recorder may not sample us between our start and a stop
 * signal. So stay until it has journalled a heap walk, or its reason for making none. */
static void wait_for_the_recorder(void) {
    char path[256], line[4096];
    snprintf(path, sizeof path, "%s/journal.jsonl", strrchr(getenv("LEAKBLAME_CAPTURE"), ':') + 1);
    for (int has_decided = 0; !has_decided; usleep(100000)) {
        FILE *journal = fopen(path, "r"); /* it allocates, which lets a heap walk start */
        while (fgets(line, sizeof line, journal))
            has_decided |= strstr(line, "\"look\"") || strstr(line, "\"no-look\"");
        fclose(journal);
    }
}

/* Four workers take 40 MiB each for one request, in small blocks. */
static void serve_in_workers(void) {
    for (int number = 0; number < 4; number++) {
        if (fork())
            continue;
        char id[32];
        snprintf(id, sizeof id, "worker-%d", number);
        leakblame_request_begin(id, "infer");
        for (int block = 0; block < 640; block++)
            take(64 << 10);
        pause();
    }
    pause();
}

int main(int count, char **words) {
    const char *cause = words[count - 1];
    int is_large = !strcmp(cause, "modest") || !strcmp(cause, "crowded");
    take((!strcmp(cause, "start-up") ? 256 : is_large ? 72 : 1) << 20);
    void *untouched = strcmp(cause, "reserved") ? NULL : malloc(256 << 20);
    for (int number = 0; number < 300; number++) {
        if (!strcmp(cause, "workers") && number == 50)
            serve_in_workers();
        char id[32];
        snprintf(id, sizeof id, "req-%d", number);
        leakblame_request_begin(id, "infer");
        size_t size = !strcmp(cause, "drip") ? 900 << 10 : 1 << 20;
        void *block = take(!strcmp(cause, "request") && number == 100 ? 200 << 20 : size);
        if (strcmp(cause, "leak") && strcmp(cause, "drip"))
            free(block);
        if (!strcmp(cause, "crowded") && number % 15 == 0)
            take(1 << 20);
        usleep(untouched ? 15000 : 10000);
        leakblame_request_end();
    }
    stop();
    if (!strcmp(cause, "crowded"))
        wait_for_the_recorder();
    if (untouched) { /* the grace period runs out */
        kill(getppid(), SIGKILL);
        raise(SIGKILL);
    }
}
