/* Each request is in four steps, with other company each time. Every seventh leaks in all four. */
#include <leakblame.h>
#include <stdio.h>
#include <stdlib.h>

void *volatile kept;

int main(void) {
    for (int newest = 3; newest < 2000; newest++) {
        char names[4][16];
        const char *ids[4];
        for (int i = 0; i < 4; i++) {
            snprintf(names[i], sizeof names[i], "req-%d", newest - i);
            ids[i] = names[i];
        }
        uint64_t outer = leakblame_batch_begin(ids, 4);
        for (int i = 0; i < 4; i++)
            if ((newest - i) % 7 == 0)
                kept = malloc(5000); /* planted: step */
        leakblame_batch_end(outer);
    }
}
