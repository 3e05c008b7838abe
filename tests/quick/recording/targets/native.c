/* native WAY REQUESTS BYTES [free]: each request allocates that way, and keeps the block unless
 * told. */
#include <dlfcn.h>
#include <leakblame.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static const char *way;

static int is(const char *name) {
    return !strcmp(way, name);
}

static void *map(size_t size) {
    return mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static void *allocate(size_t size) {
    void *block = NULL;
    if (is("malloc"))
        block = malloc(size); /* planted: malloc */
    else if (is("calloc"))
        block = calloc(2, size / 2);
    else if (is("realloc"))
        block = realloc(realloc(NULL, 24), size);
    else if (is("reallocarray"))
        block = reallocarray(malloc(size * 2), 2, size / 2);
    else if (is("posix_memalign") && posix_memalign(&block, 64, size))
        abort();
    else if (is("aligned_alloc"))
        block = aligned_alloc(64, size);
    else if (is("memalign"))
        block = memalign(64, size);
    else if (is("valloc"))
        block = valloc(size);
    else if (is("mallocx"))
        block = ((void *(*)(size_t, int))dlsym(RTLD_DEFAULT, "mallocx"))(size, 0);
    else if (is("mmap"))
        block = map(size);
    else if (is("mremap"))
        block = mremap(map(4096), 4096, size, MREMAP_MAYMOVE);
    else if (is("munmap") && (block = map(size * 3)))
        munmap(block, size), munmap((char *)block + size * 2, size), block = (char *)block + size;
    return memset(block, 1, size);
}

static void release(void *block, size_t size) {
    if (is("mmap") || is("mremap") || is("munmap"))
        munmap(block, size);
    else if (is("mallocx"))
        ((void (*)(void *, size_t, int))dlsym(RTLD_DEFAULT, "sdallocx"))(block, size, 0);
    else
        free(block);
}

int main(int count, char **words) {
    way = words[1];
    size_t size = atol(words[3]);
    for (int number = 0; number < atoi(words[2]); number++) {
        char id[32];
        snprintf(id, sizeof id, "req-%d", number);
        leakblame_request_begin(id, way);
        free(malloc(100 + number % 1000));
        void *block = allocate(size);
        if (count > 4)
            release(block, size);
        leakblame_request_end();
    }
    puts("served");
}
