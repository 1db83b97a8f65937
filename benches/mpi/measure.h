/* The timing loop and the output that the C benchmarks share. Each is run on two ranks as
 *
 *     PROGRAM SECONDS NAME...
 *
 * and prints "result NAME NANOSECONDS" for each name, or "result NAME wrong" if the data was. */
#ifndef MEASURE_H
#define MEASURE_H

#include <math.h>
#include <mpi.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define LENGTH(array) (sizeof(array) / sizeof *(array))

enum { ORIGIN, TARGET };

static int rank;
/* About how long the batch that counts should take. */
static double budget;

static inline double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

static inline void require(bool condition, const char *what) {
    if (!condition) {
        fprintf(stderr, "benchmark: %s\n", what);
        MPI_Abort(MPI_COMM_WORLD, 2);
    }
}

static inline void *page_aligned(size_t bytes) {
    void *memory = NULL;
    require(posix_memalign(&memory, 4096, bytes) == 0, "out of memory");
    return memset(memory, 0, bytes);
}

static inline void start(int *argc, char ***argv) {
    int size;
    MPI_Init(argc, argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    require(size == 2 && *argc > 2, "usage: mpiexec -n 2 PROGRAM SECONDS NAME...");
    budget = atof((*argv)[1]);
}

/* Does some work n times on both ranks. Returns the seconds taken, or NAN if the data was wrong. */
typedef double Batch(int64_t n);

/* Runs ever longer batches until one fills the budget, and prints the origin's mean time in that
 * one. The shorter ones warm up, and the first never counts, because it may set up a connection. */
static inline void measure(const char *name, Batch *batch, int operations_per_turn) {
    int64_t n = 1;
    for (bool warm = false;; warm = true) {
        double seconds = batch(n);
        int wrong = isnan(seconds);
        MPI_Allreduce(MPI_IN_PLACE, &wrong, 1, MPI_INT, MPI_LOR, MPI_COMM_WORLD);
        MPI_Bcast(&seconds, 1, MPI_DOUBLE, ORIGIN, MPI_COMM_WORLD);
        if (wrong || (warm && seconds >= 0.7 * budget)) {
            if (rank == ORIGIN && wrong)
                printf("result %s wrong\n", name);
            else if (rank == ORIGIN)
                printf("result %s %.3f\n", name, 1e9 * seconds / n / operations_per_turn);
            fflush(stdout);
            return;
        }
        n = fmax(n + 1, n * fmin(10, budget / seconds));
    }
}

#endif
