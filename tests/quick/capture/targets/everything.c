/* everything SEGMENT: a leak, a dead worker and an orphan, for the sample capture of a format. */
#include <fcntl.h>
#include <leakblame.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static void *kept[400];

static void serve(int number) {
    if (number % 4 == 0) {
        kept[number] = malloc(4000);
        leakblame_request_fail();
    }
    usleep(7000);
}

int main(int count, char **words) {
    if (!fork()) {
        int fd = shm_open(words[count - 1], O_CREAT | O_RDWR, 0600);
        if (!ftruncate(fd, 1 << 20))
            memset(mmap(NULL, 1 << 20, PROT_WRITE, MAP_SHARED, fd, 0), 1, 1 << 20);
        usleep(500000);
        raise(SIGKILL);
    }
    for (int number = 0; number < 400; number++) {
        char id[32];
        snprintf(id, sizeof id, "req-%d", number);
        leakblame_request_begin(id, "embed");
        serve(number);
        leakblame_request_end();
    }
}
