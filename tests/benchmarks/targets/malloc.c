/* Nothing but malloc and free, of 16 to 527 bytes, with 1,024 blocks alive. */
#include <stdlib.h>

void churn(int count) {
    void *blocks[1024] = {0};
    for (unsigned state = 1; count--;) {
        state = state * 1664525 + 1013904223;
        free(blocks[state >> 22]);
        blocks[state >> 22] = malloc(16 + (state >> 8 & 511));
    }
    for (int at = 0; at < 1024; at++)
        free(blocks[at]);
}
