/* Hints: their defaults, how values are read, which may change, and what they do. 2 ranks. */
#include "check.h"

static const char *hint(MPI_Win win, const char *key) {
    static char value[256];
    MPI_Info info;
    int found;
    MPI_Win_get_info(win, &info);
#if MPI_VERSION >= 4
    MPI_Info_get_string(info, key, &(int){sizeof value}, value, &found);
#else
    MPI_Info_get(info, key, sizeof value - 1, value, &found);
#endif
    MPI_Info_free(&info);
    return found ? value : "(absent)";
}

static MPI_Win allocate(const char *key, const char *value, long **base) {
    MPI_Info info = INFO(key, value);
    MPI_Win win;
    doing("%s=%s", key, value);
    MPI_Win_allocate(64, sizeof(long), info, MPI_COMM_WORLD, base, &win);
    MPI_Info_free(&info);
    return win;
}

static void set(MPI_Win win, const char *key, const char *value) {
    MPI_Info info = INFO(key, value);
    MPI_Win_set_info(win, info);
    MPI_Info_free(&info);
}

static void still_adds(MPI_Win win, long *base) {
    long one = 1;
    *base = 0;
    MPI_Win_fence(0, win);
    for (int target = 0; target < ranks; target++) MPI_Accumulate(&one, 1, MPI_LONG, target, 0, 1, MPI_LONG, MPI_SUM, win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    CHECK_EQ(*base, ranks);
}

static const struct {
    const char *key, *initial, *other;
    bool may_change;
} hints[] = {
    {"no_locks", "false", "true", true},
    {"accumulate_ordering", "rar,raw,war,waw", "none", true},
    {"accumulate_ops", "same_op_no_op", "same_op", true},
    {"same_size", "false", "true", true},
    {"same_disp_unit", "false", "true", true},
    {"alloc_shared_noncontig", "false", "true", true},
    {"alloc_shm", "true", "false", true},
    {"which_accumulate_ops", "any_op", "sum", false},
    {"accumulate_noncontig_dtype", "true", "false", false},
    {"accumulate_max_bytes", "unlimited", "8", false},
    {"disable_shm_accumulate", "false", "true", false},
    {"coll_attach", "false", "true", false},
    {"symheap_required", "false", "true", false},
};

static void each_hint_is_reported(void) {
    long *base;
    MPI_Win plain = allocate("no_such_key", "1", &base);
    CHECK_TEXT(hint(plain, "no_such_key"), "(absent)");
    CHECK(strcmp(hint(plain, "mpi_accumulate_granularity"), "(absent)"));
    for (int i = 0; i < LENGTH(hints); i++) {
        MPI_Win win = allocate(hints[i].key, hints[i].other, &base);
        CHECK_TEXT(hint(win, hints[i].key), hints[i].other);
        still_adds(win, base);
        MPI_Win_free(&win);

        CHECK_TEXT(hint(plain, hints[i].key), hints[i].initial);
        set(plain, hints[i].key, hints[i].other);
        CHECK_TEXT(hint(plain, hints[i].key), hints[i].may_change ? hints[i].other : hints[i].initial);
    }
    /* Setting one hint leaves the others as they were. */
    CHECK_TEXT(hint(plain, "no_locks"), "true");
    MPI_Win_free(&plain);

    struct window created = open_window(CREATE, 8, MPI_COMM_WORLD);
    CHECK_TEXT(hint(created.win, "alloc_shm"), "false");
    close_window(&created);
}

static void values_are_read_as_whole_words(void) {
    static const char *const cases[][3] = {
        {"no_locks", " TRUE ", "true"},
        {"no_locks", "truest", "false"},
        {"accumulate_ordering", "WAW , rar", "rar,waw"},
        {"which_accumulate_ops", "no_op, compare_and_swap,sum", "cswap,sum,no_op"},
        {"which_accumulate_ops", "summary", "any_op"},
        {"accumulate_max_bytes", "-1", "unlimited"},
        {"accumulate_max_bytes", "abc", "unlimited"},
    };
    for (int i = 0; i < LENGTH(cases); i++) {
        long *base;
        MPI_Win win = allocate(cases[i][0], cases[i][1], &base);
        CHECK_TEXT(hint(win, cases[i][0]), cases[i][2]);
        MPI_Win_free(&win);
    }
}

static void locks_work_unless_all_ranks_gave_them_up(void) {
    for (int cleared = 0; cleared < 2; cleared++) {
        long *base, value = 40 + cleared;
        MPI_Win win = allocate("no_locks", cleared || rank == 0 ? "true" : "false", &base);
        if (cleared) set(win, "no_locks", "false");
        if (rank == 0) {
            MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, win);
            MPI_Put(&value, 1, MPI_LONG, 1, 0, 1, MPI_LONG, win);
            MPI_Win_unlock(1, win);
        }
        MPI_Win_fence(0, win);
        if (rank == 1) CHECK_EQ(*base, value);
        MPI_Win_free(&win);
    }
}

static void hints_place_memory(void) {
    long *base;
    MPI_Win win = allocate("mpi_minimum_memory_alignment", "16384", &base);
    CHECK_EQ((uintptr_t)base % 16384, 0);
    MPI_Win_free(&win);

    win = allocate("symheap_required", "true", &base);
    MPI_Aint address = (MPI_Aint)base;
    MPI_Bcast(&address, 1, MPI_AINT, 0, MPI_COMM_WORLD);
    CHECK_EQ((MPI_Aint)base, address);
    MPI_Win_free(&win);
}

int main(void) {
    start(MPI_THREAD_SINGLE);
    CHECK_EQ(ranks, 2);
    each_hint_is_reported();
    values_are_read_as_whole_words();
    locks_work_unless_all_ranks_gave_them_up();
    hints_place_memory();
    return finish();
}
