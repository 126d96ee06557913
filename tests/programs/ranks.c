/* An MPI job whose rank 1 computes three times as long, so that the others wait for it. */
#include "common.h"
#include <mpi.h>

TRACED void compute(int rank) {
    usleep(rank == 1 ? 60000 : 20000);
    NO_TAIL_CALL();
}

TRACED void exchange(void) {
    MPI_Barrier(MPI_COMM_WORLD);
    NO_TAIL_CALL();
}

int main(int count, char **words) {
    int rank;
    MPI_Init(&count, &words);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int step = 0; step < 20; step++) {
        compute(rank);
        exchange();
    }
    return MPI_Finalize();
}
