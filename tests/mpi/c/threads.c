/* MPI_THREAD_MULTIPLE: threads that share a window, and threads that make their own. 2 ranks. */
#include "check.h"

#include <pthread.h>

enum { THREADS = 4, ROUNDS = 300, ROW = 16 };
struct memory {
    long tickets, rows[THREADS][ROW];
};
static struct window shared;
static MPI_Comm comms[THREADS];
static long ticket_sums[THREADS];

static void in_threads(void *(*work)(void *), int count) {
    pthread_t threads[THREADS];
    for (intptr_t i = 0; i < count; i++) CHECK_EQ(pthread_create(&threads[i], NULL, work, (void *)i), 0);
    for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
}

static void *share_an_epoch(void *argument) {
    intptr_t thread = (intptr_t)argument;
    MPI_Aint row = shared.start[next] + offsetof(struct memory, rows[thread]);
    doing("%s, thread %d", flavor_names[shared.flavor], (int)thread);
    ticket_sums[thread] = 0;
    for (long round = 0; round < ROUNDS; round++) {
        long one = 1, ticket = -1, out[] = {round, thread}, back[2];
        MPI_Datatype spread;
        MPI_Request request;
        MPI_Type_vector(2, 1, 1 + (round + thread) % (ROW - 1), MPI_LONG, &spread);
        MPI_Type_commit(&spread);
        MPI_Fetch_and_op(&one, &ticket, MPI_LONG, next, shared.start[next], MPI_SUM, shared.win);
        MPI_Put(out, 2, MPI_LONG, next, row, 1, spread, shared.win);
        round % 2 ? MPI_Win_flush(next, shared.win) : MPI_Win_flush_all(shared.win);
        ticket_sums[thread] += ticket;

        MPI_Rget(back, 2, MPI_LONG, next, row, 1, spread, shared.win, &request);
        MPI_Type_free(&spread);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK_BYTES(back, out, sizeof out);
    }
    return NULL;
}

/* Thread i locks rank i, so one of them is often blocked while the other must go on. */
static void *lock_one_rank(void *argument) {
    int target = (intptr_t)argument;
    for (int round = 0; round < ROUNDS; round++) {
        long value;
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, shared.win);
        MPI_Get(&value, 1, MPI_LONG, target, shared.start[target], 1, MPI_LONG, shared.win);
        MPI_Win_flush(target, shared.win);
        value--;
        MPI_Put(&value, 1, MPI_LONG, target, shared.start[target], 1, MPI_LONG, shared.win);
        MPI_Win_unlock(target, shared.win);
    }
    return NULL;
}

static void *make_own_windows(void *argument) {
    intptr_t thread = (intptr_t)argument;
    for (int round = 0; round < FLAVORS; round++) {
        struct window w = open_window((round + thread) % FLAVORS, sizeof(long), comms[thread]);
        long mark = 100 * thread + round;
        MPI_Win_fence(0, w.win);
        MPI_Put(&mark, 1, MPI_LONG, next, w.start[next], 1, MPI_LONG, w.win);
        MPI_Win_fence(0, w.win);
        CHECK_EQ(*(long *)w.base, mark);
        close_window(&w);
    }
    return NULL;
}

int main(void) {
    start(MPI_THREAD_MULTIPLE);
    for (enum flavor flavor = 0; flavor < FLAVORS; flavor++) {
        shared = open_window(flavor, sizeof(struct memory), MPI_COMM_WORLD);
        MPI_Win_lock_all(0, shared.win);
        in_threads(share_an_epoch, THREADS);
        MPI_Win_unlock_all(shared.win);
        long tickets = THREADS * ROUNDS, sum = 0;
        for (int i = 0; i < THREADS; i++) sum += ticket_sums[i];
        CHECK_EQ(sum, tickets * (tickets - 1) / 2);
        settle(&shared);

        in_threads(lock_one_rank, ranks);
        settle(&shared);
        CHECK_EQ(*(long *)shared.base, tickets - ranks * ROUNDS);
        close_window(&shared);
    }

    for (int i = 0; i < THREADS; i++) MPI_Comm_dup(MPI_COMM_WORLD, &comms[i]);
    in_threads(make_own_windows, THREADS);
    for (int i = 0; i < THREADS; i++) MPI_Comm_free(&comms[i]);
    return finish();
}
