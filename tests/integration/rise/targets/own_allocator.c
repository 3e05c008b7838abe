/* A library that hands out blocks from one large reservation, and has a table that doubles. */
#include <string.h>
#include <sys/mman.h>

#define BLOCK (128 << 10)

static char *arena, *table;
static size_t count, room;

static char *map(size_t size) {
    return mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

__attribute__((constructor)) static void reserve(void) {
    arena = map(256 << 20);
}

void predict(int frees) {
    if (count == room) {
        room += room / 2 + 16;
        table = memset(map(room * 4096), 1, room * 4096);
    }
    memset(arena + count * BLOCK, 1, BLOCK);
    count += !frees;
}
