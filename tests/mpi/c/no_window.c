/* A two-sided program. It prints its threads, for the runner to compare with and without farside. 2 ranks. */
#include "check.h"

#include <glob.h>

int main(void) {
    start(MPI_THREAD_SINGLE);
    int *message;
    MPI_Request request;
    MPI_Alloc_mem(sizeof *message, MPI_INFO_NULL, &message);
    MPI_Irecv(message, 1, MPI_INT, previous, 0, MPI_COMM_WORLD, &request);
    MPI_Send(&rank, 1, MPI_INT, next, 0, MPI_COMM_WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK_EQ(*message, previous);
    MPI_Free_mem(message);

    glob_t threads;
    CHECK_EQ(glob("/proc/self/task/*", 0, NULL, &threads), 0);
    if (rank == 0) printf("%zu threads\n", threads.gl_pathc);
    globfree(&threads);
    return finish();
}
