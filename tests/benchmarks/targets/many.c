/* many REQUESTS: each leaves five blocks, from 512 stacks. Three stay, and two last for a tenth of
 * the run. */
#include <leakblame.h>
#include <stdio.h>
#include <stdlib.h>

static void *take(unsigned path, int depth) {
    if (!depth)
        return malloc(24);
    if (path & 1)
        return take(path / 2, depth - 1);
    return take(path / 2, depth - 1);
}

int main(int count, char **words) {
    int requests = atoi(words[count - 1]), window = requests / 5;
    void **cache = calloc(window, sizeof *cache);
    for (int number = 0; number < requests; number++) {
        char id[32], label[32];
        snprintf(id, sizeof id, "req-%d", number);
        snprintf(label, sizeof label, "POST /route-%d", number % 7);
        leakblame_request_begin(id, label);
        for (int at = 0; at < 3; at++)
            take(rand(), 9);
        for (int at = number * 2; at < number * 2 + 2; at++) {
            free(cache[at % window]);
            cache[at % window] = malloc(24);
        }
        leakblame_request_end();
    }
}
