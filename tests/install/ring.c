/* An MPI program that knows nothing of farside. Given an argument, it makes no window. */
#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv) {
    int rank, size, *part;
    MPI_Win window;
    MPI_Init(&argc, &argv);
    if (argc > 1) return MPI_Finalize();
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    int sent = rank + 100;
    MPI_Win_allocate(sizeof rank, sizeof rank, MPI_INFO_NULL, MPI_COMM_WORLD, &part, &window);
    MPI_Win_fence(0, window);
    MPI_Put(&sent, 1, MPI_INT, (rank + 1) % size, 0, 1, MPI_INT, window);
    MPI_Win_fence(0, window);
    int right = *part == (rank + size - 1) % size + 100;
    MPI_Win_free(&window);
    MPI_Finalize();
    return !right;
}
