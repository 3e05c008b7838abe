/* stress NAME [LIBRARY]: does that to the allocator, and prints "survived". */
#include <alloca.h>
#include <atomic>
#include <cassert>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <dlfcn.h>
#include <functional>
#include <map>
#include <stdexcept>
#include <string>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <thread>
#include <ucontext.h>
#include <unistd.h>
#include <vector>

static std::atomic<bool> over;
static const char *library;

static void allocate(int rounds = 50) {
    for (int at = 0; at < rounds; at++)
        free(realloc(memset(malloc(100 + at * 37), 1, 100), 5000));
}

static void beside_busy_threads(std::function<void()> work) {
    auto busy = [] {
        while (!over)
            allocate();
    };
    std::thread first(busy), second(busy);
    work();
    over = true;
    first.join();
    second.join();
}

static void await(pid_t child) {
    int status;
    assert(waitpid(child, &status, 0) == child && status == 0);
}

static void forks() {
    beside_busy_threads([] {
        for (int count = 0; count < 200; count++) {
            if (pid_t child = fork()) {
                await(child);
                continue;
            }
            allocate();
            _exit(0);
        }
    });
}

static void children() {
    for (int count = 0; count < 5000; count++) {
        if (pid_t child = vfork())
            await(child);
        else
            execl("/bin/true", "true", nullptr);
    }
}

static void unloading() {
    auto load = [] {
        for (int count = 0; count < 1000; count++) {
            void *handle = dlopen(library, RTLD_NOW);
            ((void (*)(void (*)(int)))dlsym(handle, "call_back"))(allocate);
            dlclose(handle);
        }
    };
    beside_busy_threads([&] {
        std::thread other(load);
        load();
        other.join();
    });
}

static void thread_churn() {
    for (int count = 0; count < 1000; count++) {
        std::vector<std::thread> threads;
        for (int at = 0; at < 4; at++)
            threads.emplace_back([] {
                thread_local std::string freed_at_exit(5000, 'x');
                allocate(10);
            });
        for (auto &thread : threads)
            thread.join();
    }
}

static void small_stacks() {
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 64 << 10);
    auto nearly_full = [](void *) -> void * {
        memset(alloca(36 << 10), 1, 36 << 10);
        allocate(2000);
        return nullptr;
    };
    assert(!pthread_create(&thread, &attributes, nearly_full, nullptr));
    pthread_join(thread, nullptr);
}

static void fibers() {
    static ucontext_t home, fiber;
    for (int count = 0; count < 300; count++) {
        getcontext(&fiber);
        fiber.uc_stack = {mmap(nullptr, 64 << 10, 3, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 0,
                          64 << 10};
        fiber.uc_link = &home;
        makecontext(&fiber, [] { allocate(); }, 0);
        swapcontext(&home, &fiber);
        munmap(fiber.uc_stack.ss_sp, 64 << 10);
    }
}

/* mmap is safe in a handler, and the handler may interrupt the shim. */
static void signal_handlers() {
    static std::atomic<int> handled;
    signal(SIGALRM, [](int) {
        munmap(mmap(nullptr, 1 << 20, 3, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1 << 20);
        handled++;
    });
    itimerval often = {{0, 200}, {0, 200}};
    setitimer(ITIMER_REAL, &often, nullptr);
    beside_busy_threads([] {
        while (handled < 3000)
            allocate();
    });
}

static void exceptions() {
    beside_busy_threads([] {
        int caught = 0;
        for (int count = 0; count < 5000; count++) {
            try {
                std::string held(3000, 'x');
                if (count % 2)
                    throw std::runtime_error(held);
                delete[] new char[(1ul << 60) + count];
            } catch (const std::exception &) {
                caught++;
            }
        }
        assert(caught == 5000);
    });
}

static void recurse(int depth) {
    allocate(1);
    if (depth)
        recurse(depth - 1);
}

/* Each thread frees what another allocated, inside requests. Nothing is left but 1,000 bytes a
 * request. */
static void tables() {
    /* A sanitizer's own malloc must come first, so the shim is then called by hand. */
    void *shim = dlopen(library, RTLD_NOW);
#define FIND(name) static auto name = (decltype(&::name))dlsym(shim, #name)
    FIND(malloc);
    FIND(realloc);
    FIND(free);
    FIND(mmap);
    FIND(munmap);
    static auto begin =
        (void (*)(const char *, const char *))dlsym(shim, "leakblame_request_begin");
    static auto end = (void (*)())dlsym(shim, "leakblame_request_end");
    static std::atomic<void *> passed[64];
    std::vector<std::thread> threads;
    for (unsigned seed = 0; seed < 4; seed++)
        threads.emplace_back([seed]() mutable {
            for (int number = 0; number < 2000; number++) {
                begin("id", number % 2 ? "odd" : "even");
                free(passed[rand_r(&seed) % 64].exchange(
                    realloc(malloc(50), 1 + rand_r(&seed) % 900)));
                munmap(mmap(nullptr, 8192, 3, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 8192);
                memset(malloc(1000), 1, 1000); /* planted: tables */
                end();
            }
        });
    for (auto &thread : threads)
        thread.join();
}

int main(int, char **words) {
    library = words[2];
#define CASE(name) {#name, name}
    std::map<std::string, void (*)()> cases = {
        CASE(forks),        CASE(children),
        CASE(unloading),    CASE(thread_churn),
        CASE(small_stacks), CASE(fibers),
        CASE(tables),       CASE(signal_handlers),
        CASE(exceptions),   {"recursion", [] { recurse(10000); }}};
    cases.at(words[1])();
    puts("survived");
}
