/* The timing loop and the output that the C benchmarks share. Each is run on two ranks as
 *
 *     PROGRAM SECONDS NAME...
 *
 * and prints "result NAME NANOSECONDS BEFORE AFTER" for each name, or "result NAME wrong" if the data
 * was. The last two are a cache line's round trip between the ranks, just before and after. */
#ifndef MEASURE_H
#define MEASURE_H

#include <fcntl.h>
#include <math.h>
#include <mpi.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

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

/* A line that both ranks map. It is no window's, so that it is the same under every library. */
static _Atomic int64_t *yardstick;

static inline void map_yardstick(void) {
    char name[32];
    snprintf(name, sizeof name, "/farside-bench-%d", (int)getpid());
    MPI_Bcast(name, sizeof name, MPI_CHAR, ORIGIN, MPI_COMM_WORLD);
    int file = shm_open(name, O_CREAT | O_RDWR, 0600);
    require(file >= 0 && ftruncate(file, sizeof *yardstick) == 0, "cannot make shared memory");
    yardstick = mmap(NULL, sizeof *yardstick, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    require(yardstick != MAP_FAILED, "cannot map shared memory");
    close(file);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == ORIGIN)
        shm_unlink(name);
}

/* Passes `line`, which counts up from `from`, to the other rank and back n times. */
static inline void bounce(_Atomic int64_t *line, int64_t from, int64_t n) {
    for (int64_t count = from + rank; count < from + 2 * n; count += 2) {
        while (atomic_load_explicit(line, memory_order_acquire) != count) {
        }
        /* Pairs with the other rank's load above. */
        atomic_store_explicit(line, count + 1, memory_order_release);
    }
}

/* Nanoseconds, which tell how far apart the ranks' cores are just now. */
static inline double line_trip(void) {
    enum { TRIES = 5, TRIPS = 100 };
    static int64_t count;
    double best = INFINITY;
    for (int try = 0; try < TRIES; try++, count += 2 * TRIPS) {
        double begin = now();
        bounce(yardstick, count, TRIPS);
        best = fmin(best, now() - begin);
    }
    return 1e9 * best / TRIPS;
}

static inline void start(int *argc, char ***argv) {
    int size;
    MPI_Init(argc, argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    require(size == 2 && *argc > 2, "usage: mpiexec -n 2 PROGRAM SECONDS NAME...");
    budget = atof((*argv)[1]);
    map_yardstick();
}

/* Does some work n times on both ranks. Returns the seconds taken, or NAN if the data was wrong. */
typedef double Batch(int64_t n);

/* Runs ever longer batches until one fills the budget, and prints the origin's mean time in that
 * one. The shorter ones warm up, and the first never counts, because it may set up a connection. */
static inline void measure(const char *name, Batch *batch, int operations_per_turn) {
    int64_t n = 1;
    for (bool warm = false;; warm = true) {
        double before = line_trip(), seconds = batch(n), after = line_trip();
        int wrong = isnan(seconds);
        MPI_Allreduce(MPI_IN_PLACE, &wrong, 1, MPI_INT, MPI_LOR, MPI_COMM_WORLD);
        MPI_Bcast(&seconds, 1, MPI_DOUBLE, ORIGIN, MPI_COMM_WORLD);
        if (wrong || (warm && seconds >= 0.7 * budget)) {
            if (rank == ORIGIN && wrong)
                printf("result %s wrong\n", name);
            else if (rank == ORIGIN)
                printf("result %s %.3f %.0f %.0f\n", name, 1e9 * seconds / n / operations_per_turn,
                       before, after);
            fflush(stdout);
            return;
        }
        n = fmax(n + 1, n * fmin(10, budget / seconds));
    }
}

#endif
