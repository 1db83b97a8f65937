/* Counts the packets that each cell of ../mpi/cells.c takes, by giving it the counter in the file
 * PACKET_COUNTER for a clock. In place of the seconds, the first argument is the number of turns. */
#include "../mpi/measure.h"

static double packets(void) {
    /* The kernel reuses a reading for 10 ms. */
    usleep(30000);
    FILE *file = fopen(getenv("PACKET_COUNTER"), "r");
    double count;
    require(file && fscanf(file, "%lf", &count) == 1, "cannot read the packet counter");
    fclose(file);
    return count;
}

/* The first batch may set up connections, so it does not count. */
static void count_packets(const char *name, Batch *batch, int operations_per_turn) {
    double first = batch(1), count = batch(budget);
    int wrong = isnan(first + count);
    MPI_Allreduce(MPI_IN_PLACE, &wrong, 1, MPI_INT, MPI_LOR, MPI_COMM_WORLD);
    if (rank == ORIGIN && wrong)
        printf("result %s wrong\n", name);
    else if (rank == ORIGIN)
        printf("result %s %.3f\n", name, count / budget / operations_per_turn);
    fflush(stdout);
}

#define now packets
#define measure count_packets
#include "../mpi/cells.c"
