/* hungry CAUSE: outgrows a 128 MiB limit at start-up, by a leak or by one request; or, if modest,
 * does not. */
#include <leakblame.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void *take(size_t bytes) {
    return memset(malloc(bytes), 1, bytes);
}

int main(int count, char **words) {
    const char *cause = words[count - 1];
    take(strcmp(cause, "start-up") ? 1 << 20 : 256 << 20);
    for (int number = 0; number < 300; number++) {
        char id[32];
        snprintf(id, sizeof id, "req-%d", number);
        leakblame_request_begin(id, "infer");
        void *block = take(!strcmp(cause, "request") && number == 100 ? 200 << 20 : 1 << 20);
        if (strcmp(cause, "leak"))
            free(block);
        usleep(10000);
        leakblame_request_end();
    }
}
