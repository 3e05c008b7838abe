/* month DAYS SLOW LATE PAUSES: a server with a clock of its own, which the shim reads too, so that
 * days pass in moments. It serves about a request a second, more by day. PAUSES times a day it
 * prints the time and waits for a line.
 *
 * It keeps a cache for a minute, one for a day and a buffer that it flushes each night. Each
 * embedding leaks SLOW bytes, and in the last ten minutes LATE more. */
#include <leakblame.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { DAY = 86400, MOST_KEPT = 1 << 18 };
static double start, elapsed;

int clock_gettime(clockid_t clock, struct timespec *now) {
    if (clock != CLOCK_MONOTONIC || !start)
        return syscall(SYS_clock_gettime, clock, now);
    elapsed += 1e-6;
    *now = (struct timespec){start + elapsed, fmod(start + elapsed, 1) * 1e9};
    return 0;
}

struct cache {
    void *blocks[MOST_KEPT];
    double born[MOST_KEPT];
    long first, end;
};

static void keep(struct cache *cache, void *block) {
    cache->born[cache->end % MOST_KEPT] = elapsed;
    cache->blocks[cache->end++ % MOST_KEPT] = block;
}

static void expire(struct cache *cache, double before) {
    while (cache->first < cache->end && cache->born[cache->first % MOST_KEPT] < before)
        free(cache->blocks[cache->first++ % MOST_KEPT]);
}

static void embed(size_t slow, size_t late) {
    static struct cache minute, day, log;
    static void *volatile lost;
    keep(&minute, malloc(3000));
    keep(&day, malloc(100));
    keep(&log, malloc(120));
    expire(&minute, elapsed - 60);
    expire(&day, elapsed - DAY);
    expire(&log, floor(elapsed / DAY + 0.5) * DAY - DAY / 2);
    if (slow)
        lost = malloc(slow); /* planted: slow */
    if (late)
        lost = malloc(late); /* planted: late */
    (void)lost;
}

int main(int count, char **words) {
    (void)count;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    start = now.tv_sec + now.tv_nsec / 1e9;
    double end = atof(words[1]) * DAY, pause = 0;
    for (long number = 0; elapsed < end; number++) {
        char id[32];
        snprintf(id, sizeof id, "req-%ld", number);
        leakblame_request_begin(id, number % 4 ? "POST /embed" : "GET /health");
        if (number % 4)
            embed(atoi(words[2]), elapsed > end - 600 ? atoi(words[3]) : 0);
        leakblame_request_end();
        elapsed += 1 / (1 + 0.5 * sin(2 * M_PI * elapsed / DAY));
        if (elapsed >= pause + DAY / atof(words[4]) || elapsed >= end) {
            printf("%.0f\n", (start + (pause = elapsed)) * 1e9);
            fflush(stdout);
            getchar();
        }
    }
}
