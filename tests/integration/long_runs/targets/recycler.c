/* recycler WORKERS REQUESTS [FIRST_LEAKY]: runs so many workers in turn. Each request leaks 5,000
 * bytes, from that worker on. */
#include <leakblame.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static void *volatile lost;

int main(int count, char **words) {
    int first_leaky = count > 3 ? atoi(words[3]) : 0;
    for (int worker = 0; worker < atoi(words[1]); worker++) {
        if (fork()) {
            wait(NULL);
            continue;
        }
        for (int number = 0; number < atoi(words[2]); number++) {
            leakblame_request_begin("an-id", "work");
            if (worker >= first_leaky)
                lost = malloc(5000);
            leakblame_request_end();
            usleep(300);
        }
        exit(0);
    }
}
