/* Neither library starves the other, and a busy target starves nobody. A fault here is a hang. 2 ranks. */
#include "check.h"

#include <sched.h>
#include <unistd.h>

enum blocked_in { FENCE, LOCK, WAIT, FREE, CALLS };

/* Rank 0 starts a send and a receive, and blocks in farside until rank 1 has finished both. Large strided
 * messages need the host's attention at both ends. */
static void messages_move_while_blocked(enum flavor flavor, enum blocked_in call) {
    enum { COUNT = 100000 };
    static int out[2 * COUNT], in[2 * COUNT];
    struct window w = open_window(flavor, 8, MPI_COMM_WORLD);
    MPI_Group other = GROUP(next);
    MPI_Request requests[2];
    MPI_Status statuses[2];
    MPI_Datatype strided;
    MPI_Type_vector(COUNT, 1, 2, MPI_INT, &strided);
    MPI_Type_commit(&strided);
    out[2 * COUNT - 2] = 10 * call + rank, in[2 * COUNT - 2] = -1;

    if (call == LOCK && rank == 1) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, w.win);
    MPI_Barrier(MPI_COMM_WORLD);
    /* Long enough for rank 0 to stop spinning and go to sleep. */
    if (rank == 1) usleep(20000);
    MPI_Irecv(in, 1, strided, next, 0, MPI_COMM_WORLD, &requests[0]);
    MPI_Issend(out, 1, strided, next, 0, MPI_COMM_WORLD, &requests[1]);
    if (rank == 1) MPI_Waitall(2, requests, statuses);

    if (call == FENCE) settle(&w);
    if (call == LOCK && rank == 0) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, w.win);
        MPI_Put(out, 1, MPI_INT, 1, w.start[1], 1, MPI_INT, w.win);
    }
    if (call == LOCK) MPI_Win_unlock(1, w.win);
    if (call == WAIT && rank == 0) MPI_Win_post(other, 0, w.win), MPI_Win_wait(w.win);
    if (call == WAIT && rank == 1) MPI_Win_start(other, 0, w.win), MPI_Win_complete(w.win);
    close_window(&w);

    MPI_Waitall(2, requests, statuses);
    CHECK_EQ(in[2 * COUNT - 2], 10 * call + previous);
    MPI_Type_free(&strided);
    MPI_Group_free(&other);
}

/* Thousands of fragments, each too small to notice. At one for each of rank 0's naps this would not end. */
static void long_message_moves_while_asleep(void) {
    enum { BLOCKS = 1 << 19, BLOCK = 512 };
    char *bytes = calloc(BLOCKS, 2 * BLOCK), *last = bytes + (2L * BLOCKS - 2) * BLOCK;
    struct window w = open_window(ALLOCATE, 8, MPI_COMM_WORLD);
    MPI_Request request;
    MPI_Datatype strided;
    MPI_Type_vector(BLOCKS, BLOCK, 2 * BLOCK, MPI_BYTE, &strided);
    MPI_Type_commit(&strided);
    if (rank == 0) {
        *last = 42;
        MPI_Isend(bytes, 1, strided, 1, 0, MPI_COMM_WORLD, &request);
    } else {
        usleep(500000);
        MPI_Irecv(bytes, 1, strided, 0, 0, MPI_COMM_WORLD, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    close_window(&w);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK_EQ(*last, 42);
    MPI_Type_free(&strided);
    free(bytes);
}

/* Rank 1 waits for rank 0's epochs to end: inside its host, or in no MPI call at all. */
static void target_need_not_help(enum flavor flavor, bool inside_host) {
    enum { ROUNDS = 100, COUNT = 5000 };
    static long ones[COUNT];
    struct window w = open_window(flavor, (COUNT + 1) * sizeof(long), MPI_COMM_WORLD);
    volatile long *mine = w.base;
    if (rank == 0) {
        for (int i = 0; i < COUNT; i++) ones[i] = 1;
        for (long round = 0, seen; round < ROUNDS; round++) {
            MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, w.win);
            MPI_Accumulate(ones, COUNT, MPI_LONG, 1, w.start[1], COUNT, MPI_LONG, MPI_SUM, w.win);
            MPI_Fetch_and_op(ones, &seen, MPI_LONG, 1, w.start[1], MPI_SUM, w.win);
            MPI_Win_unlock(1, w.win);
            CHECK_EQ(seen, 2 * round + 1);
        }
        MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, w.win);
        MPI_Put(ones, 1, MPI_LONG, 1, w.start[1] + COUNT * sizeof(long), 1, MPI_LONG, w.win);
        MPI_Win_unlock(1, w.win);
    }
    if (inside_host) MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 1) {
        while (!mine[COUNT]) sched_yield();
        __atomic_thread_fence(__ATOMIC_ACQUIRE);
        CHECK(mine[0] == 2 * ROUNDS && mine[COUNT - 1] == ROUNDS);
    }
    close_window(&w);
}

int main(void) {
    start(MPI_THREAD_SINGLE);
    CHECK_EQ(ranks, 2);
    for (enum blocked_in call = 0; call < CALLS; call++) {
        messages_move_while_blocked(CREATE, call);
        messages_move_while_blocked(ALLOCATE, call);
    }
    long_message_moves_while_asleep();
    for (enum flavor flavor = 0; flavor < FLAVORS; flavor++) {
        target_need_not_help(flavor, true);
        target_need_not_help(flavor, false);
    }
    return finish();
}
