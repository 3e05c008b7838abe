/* PyTorch's real caching allocator, from a CUDA wheel, behind the calls that tensors.py makes. */
#include <c10/cuda/CUDACachingAllocator.h>

namespace cache = c10::cuda::CUDACachingAllocator;

extern "C" void *take(size_t size) {
    static bool is_started = (cache::init(1), true);
    try {
        return is_started ? cache::raw_alloc(size) : nullptr;
    } catch (const c10::OutOfMemoryError &) {
        return nullptr;
    }
}

extern "C" void give_back(void *block, size_t) {
    cache::raw_delete(block);
}
