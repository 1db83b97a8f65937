/* The hot paths, for driver/instructions.py to count under callgrind. Each name is FLAVOR/PATH.
 *
 * Only what `counted` calls is counted, and after each call of it the origin prints "counted NAME
 * OPERATIONS". Nothing in it waits for the target. */
#include "measure.h"
#include "memory.h"

/* Few enough that a ring or a link takes them all without a flush. */
enum { OPERATIONS = 32, WARM_UPS = 32, TRIES = 3, COLUMN = 64, BYTES = 4096 };

static MPI_Win window;
static MPI_Datatype column;
static int64_t value = 1, old, row[COLUMN];

#define PATH(name, ...)                                                                            \
    static void name(void) {                                                                       \
        for (int turn = 0; turn < OPERATIONS; turn++) {                                            \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
    }
#define WORD 1, MPI_INT64_T

PATH(put, MPI_Put(&value, WORD, TARGET, 8 * turn, WORD, window))
PATH(get, MPI_Get(&row[turn], WORD, TARGET, 8 * turn, WORD, window))
PATH(accumulate, MPI_Accumulate(&value, WORD, TARGET, 8 * turn, WORD, MPI_SUM, window))
PATH(fetch_and_op, MPI_Fetch_and_op(&value, &row[turn], MPI_INT64_T, TARGET, 0, MPI_SUM, window))
PATH(compare_and_swap, MPI_Compare_and_swap(&old, &old, &row[turn], MPI_INT64_T, TARGET, 0, window))
PATH(flush, MPI_Win_flush(TARGET, window))
PATH(lock, MPI_Win_lock(MPI_LOCK_EXCLUSIVE, TARGET, 0, window), MPI_Win_unlock(TARGET, window))
PATH(strided, MPI_Put(row, COLUMN, MPI_INT64_T, TARGET, 0, 1, column, window))

#define NAMES "put get acc fetch-add cas flush lock strided"
static void (*const PATHS[])(void) = {put,   get,  accumulate, fetch_and_op, compare_and_swap,
                                      flush, lock, strided};

__attribute__((noipa)) void counted(void (*path)(void)) {
    path();
    /* A tail call would leave this function before the path had run. */
    __asm__ volatile("");
}

static void count(const char *name, void (*path)(void)) {
    if (path != lock)
        MPI_Win_lock(MPI_LOCK_SHARED, TARGET, 0, window);
    for (int try = -WARM_UPS; try < TRIES; try++) {
        try < 0 ? path() : counted(path);
        if (try >= 0)
            printf("counted %s %d\n", name, OPERATIONS);
        if (path != lock)
            MPI_Win_flush(TARGET, window);
    }
    if (path != lock)
        MPI_Win_unlock(TARGET, window);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Type_vector(COLUMN, 1, 2, MPI_INT64_T, &column);
    MPI_Type_commit(&column);
    yields = true;
    for (int index = 1; index < argc; index++) {
        char flavor[32] = "", path[32] = "";
        sscanf(argv[index], "%31[^/]/%31s", flavor, path);
        Memory memory = place_among(MEMORY_NAMES, flavor);
        void *base = open_window(memory, obtain(memory, BYTES), BYTES, &window);
        if (rank == ORIGIN)
            count(argv[index], PATHS[place_among(NAMES, path)]);
        meet();
        close_window(memory, base, &window);
        release(memory, base);
    }
    MPI_Type_free(&column);
    MPI_Finalize();
}
