/* A STAND-IN for the shared CUDA runtime. Like the real one, it looks the driver up once. */
#include <dlfcn.h>
#include <stddef.h>

int cudaHostAlloc(void **out, size_t size, unsigned flags) {
    static int (*allocate)(void **, size_t, unsigned);
    if (!allocate) {
        int (*find)(const char *, void *, int, long, int *) =
            dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuGetProcAddress_v2");
        find("cuMemHostAlloc", &allocate, 12000, 0, NULL);
    }
    return allocate(out, size, flags);
}
