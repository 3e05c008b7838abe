/* Built by the real nvcc. Every fourth request leaks 1 MiB of pinned and 2 MiB of device memory. */
#include <cstdio>
#include <dlfcn.h>
#include <leakblame.h>

static void serve(int number) {
    void *host = nullptr, *device = nullptr;
    cudaHostAlloc(&host, 1 << 20, 0); /* planted: pinned */
    cudaMalloc(&device, 2 << 20);
    if (number % 4) {
        cudaFreeHost(host);
        cudaFree(device);
    }
}

int main() {
    cudaFree(nullptr);
    for (int number = 0; number < 200; number++) {
        char id[32];
        snprintf(id, sizeof id, "req-%d", number);
        leakblame_request_begin(id, "embed");
        serve(number);
        leakblame_request_end();
    }
    if (void *print = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "stand_in_print_handed"))
        ((void (*)())print)();
}
