// Each request leaks 4,000 bytes by three forms of new, frees as much by others, and, with no
// argument, catches a bad_alloc.
#include <leakblame.h>
#include <new>
#include <vector>

namespace serving {
struct alignas(64) Aligned {
    char bytes[1024];
};

template <typename Element> struct Pool {
    static void take(int count) {
        new Element[count], new (std::nothrow) Element[976], new Aligned; /* planted: new */
    }
};
} // namespace serving

int main(int count, char **) {
    for (int number = 0; number < 500; number++) {
        leakblame_request_begin(nullptr, "operators");
        serving::Pool<char>::take(2000);
        std::vector<long> passing(500);
        delete new serving::Aligned;
        delete[] new char[3000];
        try {
            if (count == 1)
                passing.reserve(1ul << 50);
        } catch (const std::bad_alloc &) {
        }
        leakblame_request_end();
    }
}
