/* Two ranks on one core pass a token. The one that polls for it must soon give the core away. */
#define _GNU_SOURCE
#include "check.h"

#include <sched.h>
#include <time.h>

enum polling { FETCH, FLUSH_ALL, SYNC, REQUEST, WAYS };
enum { ROUNDS = 40, MOST_POLLS = 20000 };

static long poll(const struct window *w, enum polling way) {
    long value;
    MPI_Request request;
    if (way == FETCH) {
        MPI_Fetch_and_op(NULL, &value, MPI_LONG, rank, 0, MPI_NO_OP, w->win);
        MPI_Win_flush(rank, w->win);
    } else if (way == REQUEST) {
        MPI_Rget_accumulate(NULL, 0, MPI_LONG, &value, 1, MPI_LONG, rank, 0, 1, MPI_LONG, MPI_NO_OP, w->win, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    } else {
        way == SYNC ? MPI_Win_sync(w->win) : MPI_Win_flush_all(w->win);
        value = *(volatile long *)w->base;
    }
    return value;
}

static void pass_the_token(enum polling way) {
    struct window w = open_window(ALLOCATE, sizeof(long), MPI_COMM_WORLD);
    long polls = 0, one = 1;
    doing("polling in way %d", way);
    MPI_Win_lock_all(0, w.win);
    double began = MPI_Wtime();
    clock_t used = clock();
    for (long round = 0; round < ROUNDS; round++) {
        while (poll(&w, way) < round + rank) polls++;
        MPI_Accumulate(&one, 1, MPI_LONG, next, 0, 1, MPI_LONG, MPI_SUM, w.win);
        MPI_Win_flush(next, w.win);
    }
    double share = (double)(clock() - used) / CLOCKS_PER_SEC / (MPI_Wtime() - began), both;
    MPI_Win_unlock_all(w.win);
    MPI_Allreduce(&share, &both, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    /* With a third process on the core, ranks rightly hold on to it for longer. */
    if (both > 0.9 && polls / ROUNDS > MOST_POLLS) FAIL("polled %ld times in a round", polls / ROUNDS);
    close_window(&w);
}

int main(void) {
    start(MPI_THREAD_SINGLE);
    CHECK_EQ(ranks, 2);
    int core = sched_getcpu();
    MPI_Bcast(&core, 1, MPI_INT, 0, MPI_COMM_WORLD);
    cpu_set_t cores;
    CPU_ZERO(&cores);
    CPU_SET(core, &cores);
    CHECK_EQ(sched_setaffinity(0, sizeof cores, &cores), 0);
    MPI_Barrier(MPI_COMM_WORLD);
    for (enum polling way = 0; way < WAYS; way++) pass_the_token(way);
    return finish();
}
