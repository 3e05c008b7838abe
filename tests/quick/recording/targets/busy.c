/* Each request allocates and frees 400 MB in small blocks, and leaks one large block. */
#include <leakblame.h>
#include <stdlib.h>
#include <string.h>

#define REQUESTS 64
static void *kept[REQUESTS];

int main(void) {
    for (int number = 0; number < REQUESTS; number++) {
        leakblame_request_begin("id", "busy");
        for (int block = 0; block < 12500; block++)
            free(malloc(32000));
        kept[number] = memset(malloc(1 << 20), 1, 1 << 20);
        leakblame_request_end();
    }
}
