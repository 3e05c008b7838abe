/* Loses blocks along 64 paths of one depth, again and again. A block's size tells its path. */
#include <alloca.h>
#include <stdlib.h>

static void *volatile lost;
static volatile int turns[2];
static size_t padding;

static void __attribute__((noinline)) take(unsigned left, int depth, size_t size) {
#ifdef PADDED
    ((volatile char *)alloca(16 + padding * (size % 3)))[0] = 0;
#endif
    if (!depth) {
        lost = malloc(size);
    } else if (left & 1) {
        take(left / 2, depth - 1, size);
        turns[0]++;
    } else {
        take(left / 2, depth - 1, size);
        turns[1] += 2;
    }
}

int main(void) {
    for (int round = 0; round < 50 * 64; round++) {
        unsigned path = round < 64 ? round : rand() % 64;
        padding = rand() % 3 * 16;
        take(path, 6, 1000 + path);
    }
}
