/* Times a two-sided round trip in a program that makes no window. A name is a length in bytes. */
#include "measure.h"

static int64_t *message;
static int words;

/* Each rank counts the first word up before it passes the message on. */
static double batch(int64_t n) {
    for (int index = 0; index < words; index++)
        message[index] = rank == ORIGIN ? index : -1;
    MPI_Barrier(MPI_COMM_WORLD);
    double begin = now();
    for (int64_t turn = 0; turn < n; turn++) {
        if (rank == TARGET)
            MPI_Recv(message, words, MPI_INT64_T, ORIGIN, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        message[0]++;
        MPI_Send(message, words, MPI_INT64_T, 1 - rank, 0, MPI_COMM_WORLD);
        if (rank == ORIGIN)
            MPI_Recv(message, words, MPI_INT64_T, TARGET, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    double seconds = now() - begin;
    bool right = message[0] == 2 * n;
    for (int index = 1; index < words; index++)
        right &= message[index] == index;
    return right ? seconds : NAN;
}

int main(int argc, char **argv) {
    start(&argc, &argv);
    for (int index = 2; index < argc; index++) {
        words = atoi(argv[index]) / 8;
        require(words > 0, "a message has at least 8 bytes");
        message = page_aligned(8 * (size_t)words);
        measure(argv[index], batch, 1);
        free(message);
    }
    MPI_Finalize();
}
