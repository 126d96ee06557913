/* Regions on four threads, as C and as C++; with OpenMP, on its threads. */
#include "common.h"
#include "datool.h"

#ifdef __cplusplus
extern "C" {
#endif
TRACED void helper(void) {
    usleep(1000);
    NO_TAIL_CALL();
}

/* Starts with a marker, has no frame, and leaves one region in three without its end. */
TRACED int lookup(int key) {
    DATOOL_BEGIN("search");
    if (key % 3 == 0)
        return 0;
    DATOOL_END("search");
    return 1;
}
#ifdef __cplusplus
}
#endif

static void *work(void *index) {
    for (int round = 0; round < 6; round++) {
        DATOOL_BEGIN("time step");
        DATOOL_BEGIN("100% {halo}");
        helper();
        DATOOL_END("100% {halo}");
        lookup(round);
        DATOOL_END("time step");
    }
    return index;
}

int main(void) {
    hold();
#ifdef _OPENMP
#pragma omp parallel num_threads(4)
    work(NULL);
#else
    run_threads(4, work);
#endif
    return 0;
}
