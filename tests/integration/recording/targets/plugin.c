/* A library that allocates before the shim's constructor has run, while glibc holds its locale
 * lock. */
#include <locale.h>

static locale_t made;

__attribute__((constructor)) static void start(void) {
    made = newlocale(LC_ALL_MASK, "C.UTF-8", NULL);
}

__attribute__((destructor)) static void stop(void) {
    freelocale(made);
}

void call_back(void (*function)(int)) {
    function(10);
}
