/* The timing loop and the output that the C benchmarks share. Each is run as
 *
 *     PROGRAM SECONDS NAME...
 *
 * and prints "result NAME NANOSECONDS BEFORE AFTER" for each name, or "result NAME wrong" if the data
 * was. The last two are a cache line's round trip between the ranks, just before and after.
 * If BENCH_PATIENCE is set, a rank dies when that many seconds pass without a batch ending. */
#ifndef MEASURE_H
#define MEASURE_H

#include <fcntl.h>
#include <math.h>
#include <mpi.h>
#include <sched.h>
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

/* One variable for a program, however many of its files include this one. */
#define PROGRAM_WIDE __attribute__((weak))

PROGRAM_WIDE int rank, ranks;
/* About how long a batch that counts should take. */
PROGRAM_WIDE double budget;
/* Whether there are more than two ranks or threads, which then share the cores. */
PROGRAM_WIDE bool crowded;
/* Whether a rank that has nothing to do gives its core away. Beside two threads it must not: they
 * would spin through its time slices, waiting for its help. */
PROGRAM_WIDE bool yields;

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

/* Some hosts never yield in a blocking call, which in a crowd costs a time slice for each message. */
static inline void await(MPI_Request *request) {
    for (int done; MPI_Test(request, &done, MPI_STATUS_IGNORE), !done;)
        if (yields)
            sched_yield();
}

static inline void meet(void) {
    MPI_Request request;
    if (yields) {
        MPI_Ibarrier(MPI_COMM_WORLD, &request);
        await(&request);
    } else {
        MPI_Barrier(MPI_COMM_WORLD);
    }
}

/* Replaces each value with the greatest that any rank has. */
static inline void greatest(double *values, int count) {
    MPI_Request request;
    MPI_Iallreduce(MPI_IN_PLACE, values, count, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD, &request);
    await(&request);
}

/* The seconds from the first rank's beginning to the last one's end. They share a clock. */
static inline double span(double begin, double end) {
    double times[] = {-begin, end};
    greatest(times, 2);
    return times[0] + times[1];
}

/* Memory that all ranks map. It is no window's, so that it is the same under every library. */
static inline void *map_shared(size_t bytes) {
    char name[32];
    snprintf(name, sizeof name, "/farside-bench-%d", (int)getpid());
    MPI_Bcast(name, sizeof name, MPI_CHAR, ORIGIN, MPI_COMM_WORLD);
    int file = shm_open(name, O_CREAT | O_RDWR, 0600);
    require(file >= 0 && ftruncate(file, bytes) == 0, "cannot make shared memory");
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    require(memory != MAP_FAILED, "cannot map shared memory");
    close(file);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == ORIGIN)
        shm_unlink(name);
    return memory;
}

PROGRAM_WIDE _Atomic int64_t *yardstick;
PROGRAM_WIDE int64_t yardstick_count;

/* Spins until `word` has reached `count`. It yields only if the other rank cannot be running. */
static inline void spin_until(_Atomic int64_t *word, int64_t count) {
    for (int spins = 0; atomic_load_explicit(word, memory_order_acquire) < count;)
        if (++spins % 65536 == 0)
            sched_yield();
}

/* Passes `line`, which counts up from `from`, to the other rank and back n times. */
static inline void bounce(_Atomic int64_t *line, int64_t from, int64_t n) {
    for (int64_t count = from + rank; count < from + 2 * n; count += 2) {
        spin_until(line, count);
        /* Pairs with the other rank's load in `spin_until`. */
        atomic_store_explicit(line, count + 1, memory_order_release);
    }
}

/* Nanoseconds, which tell how far apart the ranks' cores are just now. */
static inline double line_trip(void) {
    enum { TRIES = 5, TRIPS = 100 };
    double best = INFINITY;
    for (int try = 0; try < TRIES; try++, yardstick_count += 2 * TRIPS) {
        double begin = now();
        bounce(yardstick, yardstick_count, TRIPS);
        best = fmin(best, now() - begin);
    }
    return 1e9 * best / TRIPS;
}

/* Puts off the death that ends a hang. */
static inline void show_life(void) {
    const char *patience = getenv("BENCH_PATIENCE");
    alarm(patience ? atoi(patience) : 0);
}

/* For a program that has initialized MPI itself. */
static inline void join(double seconds, bool threads) {
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    require(ranks >= 2, "a benchmark needs two ranks");
    budget = seconds;
    yields = ranks > 2;
    crowded = yields || threads;
    if (!crowded)
        yardstick = map_shared(sizeof *yardstick);
    show_life();
}

/* Asks for threads if the first name does. */
static inline void start(int *argc, char ***argv) {
    bool threads = *argc > 2 && strstr((*argv)[2], "threads=");
    int wanted = threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, provided;
    MPI_Init_thread(argc, argv, wanted, &provided);
    require(provided >= wanted, "this MPI has no threads");
    require(*argc > 2, "usage: mpiexec -n 2 PROGRAM SECONDS NAME...");
    join(atof((*argv)[1]), threads);
}

/* Does some work n times on all ranks. Returns the seconds taken, or NAN if the data was wrong. */
typedef double Batch(int64_t n);

/* Runs ever longer batches until two in a row fill the budget, and prints the origin's mean time in
 * the faster. The others warm up. n is odd, so that work which undoes itself still leaves a trace. */
static inline void measure(const char *name, Batch *batch, int operations_per_turn) {
    struct {
        double seconds, before, after;
    } best = {INFINITY, 0, 0}, last;
    int64_t n = 1;
    bool wrong = false;
    for (int full = 0; full < 2 && !wrong;) {
        last.before = crowded ? 0 : line_trip();
        double seconds = batch(n);
        last.after = crowded ? 0 : line_trip();
        double agreed[] = {isnan(seconds), rank == ORIGIN && !isnan(seconds) ? seconds : 0};
        greatest(agreed, 2);
        show_life();
        wrong = agreed[0];
        last.seconds = agreed[1];
        if (last.seconds < 0.6 * budget) {
            full = 0;
            n = (int64_t)fmax(n + 1, n * fmin(30, budget / last.seconds)) | 1;
        } else if (full++ == 0 || last.seconds < best.seconds) {
            best = last;
        }
    }
    double nanoseconds = 1e9 * best.seconds / n / operations_per_turn;
    if (rank == ORIGIN && wrong)
        printf("result %s wrong\n", name);
    else if (rank == ORIGIN && crowded)
        printf("result %s %.3f\n", name, nanoseconds);
    else if (rank == ORIGIN)
        printf("result %s %.3f %.0f %.0f\n", name, nanoseconds, best.before, best.after);
    fflush(stdout);
}

#endif
