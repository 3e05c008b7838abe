/* Tells the strings that the program's code spells out from those that are its users' data. Only
 * the former may enter a capture. They are known by identity, so equal data is not taken for one.
 */
#include "walk.h"

#define LARGEST_RECORD 64
enum { SIZE = 16, STRING_STATE = 32, INTERNED = 3 };

struct lb_set lb_names_in_code, lb_literals;

bool lb_file_has(const void *code, const char *part) {
    char file[512];
    lb_python_encode(LB_AT(lb_object *, code, lb_python.layout->code_file), file, sizeof file);
    return strstr(file, part);
}

/* A dict display has its keys in a tuple of their own. A string of one character is left out, as
 * CPython has only one of each, for code and data alike. */
static void note_literals(const lb_object *constants, bool is_nested) {
    for (intptr_t i = lb_tuple_length(constants); i--;) {
        const lb_object *constant = lb_tuple_item(constants, i);
        if (constant->type == lb_python.PyUnicode_Type && LB_AT(intptr_t, constant, SIZE) > 1)
            lb_set_add(&lb_literals, (uintptr_t)constant);
        else if (constant->type == lb_python.PyTuple_Type && !is_nested)
            note_literals(constant, true);
    }
}

/* Code with a file such as "<string>" may have been compiled from a user's data. Libraries have so
 * many literals that one of them could be any word. */
static bool is_the_programs_own(const lb_object *code) {
    static const lb_object *last_file;
    static bool last_answer;
    const lb_object *file = LB_AT(lb_object *, code, lb_python.layout->code_file);
    if (file != last_file)
        last_answer = lb_file_has(code, ".py") && !lb_file_has(code, "<") &&
                      !lb_file_has(code, "-packages/") && !lb_file_has(code, "/python3.");
    last_file = file;
    return last_answer;
}

void lb_note_code(const lb_object *code) {
    const lb_object *names = LB_AT(lb_object *, code, lb_python.layout->code_names);
    for (intptr_t i = lb_tuple_length(names); i--;)
        lb_set_add(&lb_names_in_code, (uintptr_t)lb_python.PyTuple_GetItem((lb_object *)names, i));
    if (is_the_programs_own(code))
        note_literals(LB_AT(lb_object *, code, lb_python.layout->code_constants), false);
}

/* Whether the object is a small dict whose keys all came from code, as attributes' and settings'
 * do. A module's top-level code is freed once it has run, but its names stay interned. */
bool lb_is_record(lb_object *object) {
    lb_object *key, *value;
    if (!lb_is_a(object, LB_IS_DICT) || LB_AT(intptr_t, object, SIZE) > LARGEST_RECORD)
        return false;
    for (intptr_t at = 0; lb_python.PyDict_Next(object, &at, &key, &value);)
        if (key->type != lb_python.PyUnicode_Type ||
            !(LB_AT(uint8_t, key, STRING_STATE) & INTERNED ||
              lb_set_has(&lb_literals, (uintptr_t)key)))
            return false;
    return true;
}
