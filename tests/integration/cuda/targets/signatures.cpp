/* What the shim assumes of CUDA's headers. test_cuda_headers.py writes listed.h. */
#include <cstddef>
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <cupti.h>
#include <type_traits>

enum Action {
    HOST,
    REGISTER,
    DEVICE,
    ASYNC,
    PITCHED,
    CREATE,
    STREAM,
    EVENT,
    GRAPH,
    FREE,
    RELEASE,
    RETAIN,
    MAP,
    UNMAP,
    DESTROY,
    RESET,
    LET_GO,
    RESET_CURRENT
};

/* o: points to a word, s: a size or a handle, p: another pointer, i: an int. */
template <class T> constexpr char letter() {
    using To = std::remove_pointer_t<T>;
    if constexpr (std::is_pointer_v<T> && std::is_scalar_v<To>)
        return sizeof(To) == 8 ? 'o' : 'p';
    else
        return std::is_pointer_v<T>     ? 'p'
               : !std::is_integral_v<T> ? '?'
               : sizeof(T) == 8         ? 's'
                                        : 'i';
}

constexpr bool starts(const char *text, const char *start) {
    return !*start || (*text == *start && starts(text + 1, start + 1));
}

constexpr bool named(const char *one, const char *other) {
    return starts(one, other) && starts(other, one);
}

template <class Result, class... Parameters>
constexpr bool fits(Result (*)(Parameters...), Action action) {
    const char letters[] = {letter<Parameters>()..., 0};
    const char *wanted[] = {"os", "ps", "os", "os",   "ooss", "osp", "o", "o", "o",
                            "p",  "s",  "op", "ssss", "ss",   "p",   "i", "i", ""};
    return sizeof(Result) == 4 && sizeof...(Parameters) <= 6 &&
           (starts(letters, wanted[action]) || (action == FREE && starts(letters, "s")));
}

#define QUOTED(name) #name
#define TEXT(name) QUOTED(name)

static_assert(offsetof(CUmemAllocationProp, location.type) == 8 &&
              CU_MEM_LOCATION_TYPE_DEVICE == 1);
static_assert(offsetof(CUmemAllocationProp, location.id) == 12);
static_assert(CUPTI_CB_DOMAIN_DRIVER_API == 1 && CUPTI_API_ENTER == 0);
static_assert(offsetof(CUpti_CallbackData, functionParams) == 16);
static_assert(offsetof(CUpti_CallbackData, functionReturnValue) == 24);
static_assert(offsetof(CUpti_CallbackData, correlationData) == 56);
#include "listed.h"
