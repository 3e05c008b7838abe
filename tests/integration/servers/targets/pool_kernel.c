/* A kernel whose second thread keeps what it allocates. */
#include <omp.h>
#include <stdlib.h>
#include <string.h>

void compute(int bytes) {
#pragma omp parallel num_threads(2)
    if (omp_get_thread_num() && bytes)
        memset(malloc(bytes), 1, bytes); /* planted: pool thread */
}
