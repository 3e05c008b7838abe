/* routes ROUTE [free]: finds the driver's functions that way, and makes 40 requests of 64 KiB with
 * each. */
#include <dlfcn.h>
#include <leakblame.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

typedef int function();
#define CALLS(X)                                                                                   \
    X(cuMemHostAlloc, , cuMemFreeHost, )                                                           \
    X(cuMemAllocHost, _v2, cuMemFreeHost, )                                                        \
    X(cuMemHostRegister, _v2, cuMemHostUnregister, )                                               \
    X(cuMemAlloc, _v2, cuMemFree, _v2)                                                             \
    X(cuMemAllocManaged, , cuMemFree, _v2)                                                         \
    X(cuMemAllocPitch, _v2, cuMemFree, _v2)                                                        \
    X(cuMemAllocAsync, , cuMemFreeAsync, )                                                         \
    X(cuMemAllocFromPoolAsync, , cuMemFreeAsync, )                                                 \
    X(cuMemCreate, , cuMemRelease, )
#define DECLARE(take, version, give, give_version) function take##version, give##give_version;
CALLS(DECLARE)

static const char *route;

static function *find(const char *name, const char *whole, function *linked) {
    if (!strcmp(route, "linked"))
        return linked;
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    if (!strcmp(route, "dlsym"))
        return dlsym(driver, whole);
    function *found,
        *ask = dlsym(driver, strcmp(route, "first") ? "cuGetProcAddress_v2" : "cuGetProcAddress");
    if (!strcmp(route, "nested"))
        ask("cuGetProcAddress", &ask, 12000, 0l, NULL);
    ask(name, &found, 12000, strcmp(route, "per-thread") ? 0l : 2l, NULL);
    return found;
}

static void serve(const char *label, function *take, function *give) {
    static char registered[40][65536];
    int on_second_device[] = {1, 0, 1, 1};
    for (int number = 0; number < 40; number++) {
        void *block = registered[number];
        size_t pitch;
        leakblame_request_begin(NULL, label);
        if (strstr(label, "Pitch"))
            take(&block, &pitch, 1000l, 64l, 4);
        else
            take(strstr(label, "Register") ? block : &block, 65536l, on_second_device, 0l);
        if (give)
            give(block, NULL);
        leakblame_request_end();
    }
}

int main(int count, char **words) {
    route = words[1];
#define SERVE(take, version, give, give_version)                                                   \
    serve(#take, find(#take, #take #version, take##version),                                       \
          count > 2 ? find(#give, #give #give_version, give##give_version) : NULL);
    CALLS(SERVE)
}
