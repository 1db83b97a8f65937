/* Two ranks on one core pass a token. The one that polls for it must soon give the core away. */
#define _GNU_SOURCE
#include "check.h"

#include <errno.h>
#include <sched.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum polling { FETCH, FLUSH_ALL, SYNC, REQUEST, WAYS };
/* No processor polls that often in one turn on the core, and a load only makes it fewer. */
enum { ROUNDS = 20, MOST_POLLS = 2000000 };

/* These two stand in front of the C library's, to note that this thread has offered its core. */
static _Thread_local volatile int gave_way;

int sched_yield(void) {
    gave_way = 1;
    return syscall(SYS_sched_yield);
}

int clock_nanosleep(clockid_t clock, int flags, const struct timespec *time, struct timespec *left) {
    gave_way = 1;
    return syscall(SYS_clock_nanosleep, clock, flags, time, left) ? errno : 0;
}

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
    long one = 1;
    doing("polling in way %d", way);
    MPI_Win_lock_all(0, w.win);
    for (long round = 0; round < ROUNDS; round++) {
        long polls = 0;
        for (gave_way = 0; !gave_way && polls < MOST_POLLS; polls++) poll(&w, way);
        if (!gave_way) FAIL("kept the core for %ld polls", polls);
        while (poll(&w, way) < round + rank) {}
        MPI_Accumulate(&one, 1, MPI_LONG, next, 0, 1, MPI_LONG, MPI_SUM, w.win);
        MPI_Win_flush(next, w.win);
    }
    MPI_Win_unlock_all(w.win);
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
