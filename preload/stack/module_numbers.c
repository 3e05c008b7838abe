/* Gives each loaded file a number, and its path and build ID an entry in the capture. */
#include "lookup/lookup.h"
#include "stack.h"

static LB_PER_FILE struct lb_map numbers, by_name;

void lb_read_build_id(const struct lb_module *module, char *hex, size_t capacity) {
    size_t length = 0;
    const uint8_t *id = lb_find_note(module, "GNU", NT_GNU_BUILD_ID, &length);
    for (size_t digit = 0; length * 2 < capacity && digit < length * 2; digit++)
        *hex++ = "0123456789abcdef"[id[digit / 2] >> (digit % 2 ? 0 : 4) & 15];
    *hex = 0;
}

/* Returns 0 if the module could not be given a number. */
uint64_t lb_module_number(const struct lb_module *module) {
    uint64_t key = lb_mix(lb_hash_text(module->path), module->bias) | 1;
    lb_make_room(0);
    lb_lock();
    uint64_t number = lb_map_get(&numbers, key);
    if (!number && numbers.count < (1 << (63 - LB_OFFSET_BITS)) - 1) {
        static LB_PER_FILE char path[1500];
        char build_id[132];
        long length = *module->path && strchr(module->path, '/') && *module->path != '/'
                          ? syscall(SYS_getcwd, path, sizeof path / 2)
                          : 0;
        length = length < 0 ? 0 : length;
        if (length)
            path[length - 1] = '/';
        lb_copy_text(path + length, sizeof path - length,
                     *module->path ? module->path : lb_header->executable);
        lb_read_build_id(module, build_id, sizeof build_id);
        if (lb_append_text(LB_TEXT_MODULE, numbers.count + 1, 0, path, build_id) &&
            lb_map_put(&numbers, key, numbers.count + 1))
            number = numbers.count;
        if (number && strchr(path, '/'))
            lb_map_put(&by_name, lb_hash_text(strrchr(path, '/') + 1), number);
    }
    lb_unlock();
    return number;
}

bool lb_is_called_by(const char *library, int innermost) {
    struct lb_native_frame frames[LB_MAX_NATIVE];
    int count = lb_unwind(frames, NULL);
    lb_lock();
    uint64_t number = lb_map_get(&by_name, lb_hash_text(library));
    lb_unlock();
    for (int i = 0; number && i < LB_MIN(count, innermost); i++)
        if (frames[i].frame >> LB_OFFSET_BITS == number)
            return true;
    return false;
}
