/* The `_c` forms of MPI 4. With the argument `huge`, one transfer whose count needs them. 2 ranks. */
#include "check.h"

#include <limits.h>

static void use_each_operation(MPI_Win win, long *mine) {
    long out[] = {rank + 1, 10}, got[4][2];
    MPI_Request requests[4];
    MPI_Status statuses[4];
    for (int i = 0; i < 8; i++) mine[i] = 100;
    MPI_Win_fence(0, win);
    MPI_Put_c(out, 2, MPI_LONG, next, 0, 2, MPI_LONG, win);
    MPI_Get_c(got[0], 2, MPI_LONG, next, 2, 2, MPI_LONG, win);
    MPI_Accumulate_c(out, 2, MPI_LONG, next, 4, 2, MPI_LONG, MPI_SUM, win);
    MPI_Get_accumulate_c(out, 2, MPI_LONG, got[1], 2, MPI_LONG, next, 4, 2, MPI_LONG, MPI_SUM, win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);

    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, next, 0, win);
    MPI_Rput_c(out, 2, MPI_LONG, next, 6, 2, MPI_LONG, win, &requests[0]);
    MPI_Rget_c(got[2], 2, MPI_LONG, next, 0, 2, MPI_LONG, win, &requests[1]);
    MPI_Raccumulate_c(out, 2, MPI_LONG, next, 4, 2, MPI_LONG, MPI_SUM, win, &requests[2]);
    MPI_Rget_accumulate_c(out, 2, MPI_LONG, got[3], 2, MPI_LONG, next, 4, 2, MPI_LONG, MPI_SUM, win, &requests[3]);
    MPI_Waitall(4, requests, statuses);
    MPI_Win_unlock(next, win);
    MPI_Win_fence(0, win);

    long expected_got[] = {100, 100, 100 + out[0], 110, out[0], 10, 100 + 3 * out[0], 130}, sent = previous + 1;
    long expected_mine[] = {sent, 10, 100, 100, 100 + 4 * sent, 140, sent, 10};
    CHECK_BYTES(got, expected_got, sizeof got);
    CHECK_BYTES(mine, expected_mine, sizeof expected_mine);
}

static void each_form(void) {
    long own[8], *base, *part;
    MPI_Aint bytes, unit;
    MPI_Win win;
    MPI_Win_create_c(own, sizeof own, sizeof(long), MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    use_each_operation(win, own);
    MPI_Win_free(&win);

    MPI_Win_allocate_c(sizeof own, sizeof(long), MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win);
    use_each_operation(win, base);
    MPI_Win_free(&win);

    MPI_Win_allocate_shared_c(sizeof own, sizeof(long), MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win);
    use_each_operation(win, base);
    MPI_Win_shared_query_c(win, next, &bytes, &unit, &part);
    CHECK(bytes == sizeof own && unit == sizeof(long) && part[0] == rank + 1);
    MPI_Win_free(&win);
}

/* Also more than one cross-memory system call moves. */
static void count_past_int_max(void) {
    const MPI_Count count = (MPI_Count)INT_MAX + 4098, step = 999983;
    /* Mostly untouched, so that only the target's pages cost memory. */
    char *bytes = calloc(count + 1, 1);
    CHECK(bytes);
    for (MPI_Count i = count - 1; rank == 0 && i >= 0; i -= step) bytes[i] = 1 + i % 100;
    MPI_Win win;
    MPI_Win_create_c(bytes, count + 1, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_fence(0, win);
    if (rank == 0) MPI_Put_c(bytes, count, MPI_BYTE, 1, 1, count, MPI_BYTE, win);
    MPI_Win_fence(0, win);
    for (MPI_Count i = count - 1; rank == 1 && i >= 0; i -= step) CHECK(bytes[i + 1] == 1 + i % 100 && bytes[i] == 0);
    MPI_Win_free(&win);
    free(bytes);
}

int main(int argc, char **argv) {
    start(MPI_THREAD_SINGLE);
    argc > 1 && !strcmp(argv[1], "huge") ? count_past_int_max() : each_form();
    return finish();
}
