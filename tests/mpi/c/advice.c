/* Many small operations on memory from the argument, `malloc` or `MPI_Alloc_mem`. The runner reads what
 * the counters say about them. 2 ranks. */
#include "check.h"

enum { ROUNDS = 20000 };

int main(int argc, char **argv) {
    start(MPI_THREAD_SINGLE);
    CHECK_EQ(argc, 2);
    struct window w = open_window(strcmp(argv[1], "malloc") ? ALLOC_MEM : CREATE, sizeof(long), MPI_COMM_WORLD);
    long one = 1;
    MPI_Win_lock_all(0, w.win);
    for (int i = 0; i < ROUNDS; i++) {
        MPI_Accumulate(&one, 1, MPI_LONG, next, 0, 1, MPI_LONG, MPI_SUM, w.win);
        MPI_Win_flush(next, w.win);
    }
    MPI_Win_unlock_all(w.win);
    settle(&w);
    CHECK_EQ(*(long *)w.base, ROUNDS);
    close_window(&w);
    return finish();
}
