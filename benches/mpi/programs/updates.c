/* Random updates to a table of which each rank holds `size` words, a power of two. In a step each
 * rank adds to 1,024 of them and flushes. By hand these are the processor's atomic additions. */
#include "program.h"

enum { STEP = 1024 };

static size_t bytes(void) { return size * sizeof(uint64_t); }

static uint64_t first_state(int origin) { return 0x9e3779b97f4a7c15u * (origin + 1); }

static uint64_t next(uint64_t *state) {
    *state ^= *state << 13;
    *state ^= *state >> 7;
    return *state ^= *state << 17;
}

static int owner_of(uint64_t value) { return (value >> 32) * ranks >> 32; }
static size_t index_of(uint64_t value) { return value & (size - 1); }

static void update(int64_t steps) {
    uint64_t state = first_state(rank), values[STEP];
    MPI_Win_lock_all(0, window);
    for (int64_t step = 0; step < steps; step++) {
        for (uint64_t *value = values; value < values + STEP; value++) {
            *value = next(&state);
            MPI_Accumulate(value, 1, MPI_UINT64_T, owner_of(*value),
                           index_of(*value) * sizeof *value, 1, MPI_UINT64_T, MPI_SUM, window);
        }
        MPI_Win_flush_all(window);
    }
    MPI_Win_unlock_all(window);
}

static void update_by_hand(int64_t steps) {
    _Atomic uint64_t *tables[ranks];
    for (int owner = 0; owner < ranks; owner++)
        tables[owner] = part_of(owner);
    uint64_t state = first_state(rank);
    for (int64_t count = 0; count < steps * STEP; count++) {
        uint64_t value = next(&state);
        /* The barrier before the check orders it. */
        atomic_fetch_add_explicit(&tables[owner_of(value)][index_of(value)], value,
                                  memory_order_relaxed);
    }
}

static double run(int64_t steps) {
    require((size & (size - 1)) == 0, "the table's size must be a power of two");
    uint64_t *table = mine;
    begin_local();
    memset(table, 0, bytes());
    end_local();

    double seconds = -now();
    (by_hand ? update_by_hand : update)(steps);
    seconds += now();

    /* Taking every rank's updates back must leave zeros. */
    begin_local();
    for (int origin = 0; origin < ranks; origin++) {
        uint64_t state = first_state(origin);
        for (int64_t count = 0; count < steps * STEP; count++) {
            uint64_t value = next(&state);
            table[index_of(value)] -= owner_of(value) == rank ? value : 0;
        }
    }
    bool right = true;
    for (int index = 0; index < size; index++)
        right &= table[index] == 0;
    end_local();
    return outcome(seconds, right);
}

const Program UPDATES = {"updates", bytes, run};
