/* Uses of datatypes that random ones do not reach: lifetimes, absolute addresses, and extremes. 2 ranks. */
#include "check.h"

enum { INTS = 1 << 18 };
static int numbers[INTS];

static MPI_Datatype committed(MPI_Datatype type) {
    MPI_Type_commit(&type);
    return type;
}

static MPI_Datatype two_ints(int apart) {
    MPI_Datatype type;
    MPI_Type_vector(2, 1, apart, MPI_INT, &type);
    return committed(type);
}

/* Puts numbers[0..count) through one item of `type`, which is freed at once. */
static void put_and_free(const struct window *w, int count, int index, MPI_Datatype type) {
    MPI_Put(numbers, count, MPI_INT, next, w->start[next] + index * sizeof(int), 1, type, w->win);
    MPI_Type_free(&type);
}

static int *begin(const struct window *w) {
    memset(w->base, 0, INTS * sizeof(int));
    MPI_Win_fence(0, w->win);
    return w->base;
}

static void handle_is_reused_within_an_epoch(const struct window *w) {
    int *mine = begin(w);
    for (int row = 0; row < 30; row++) put_and_free(w, 2, 32 * row, two_ints(row + 1));
    MPI_Win_fence(0, w->win);
    for (int row = 0; row < 30; row++)
        for (int column = 0; column < 32; column++)
            CHECK_EQ(mine[32 * row + column], column == 0 ? 1 : column == row + 1 ? 2 : 0);
}

static void copies_outlive_a_used_type(const struct window *w) {
    int *mine = begin(w);
    MPI_Datatype original = two_ints(2), copy, twice;
    MPI_Put(numbers, 2, MPI_INT, next, w->start[next], 1, original, w->win);
    MPI_Type_dup(original, &copy);
    MPI_Type_contiguous(2, original, &twice);
    MPI_Type_free(&original);
    put_and_free(w, 2, 3, two_ints(1));
    put_and_free(w, 2, 5, copy);
    put_and_free(w, 4, 8, committed(twice));
    MPI_Win_fence(0, w->win);
    int expected[] = {1, 0, 2, 1, 2, 1, 0, 2, 1, 0, 2, 3, 0, 4, 0};
    CHECK_BYTES(mine, expected, sizeof expected);
}

static void negative_extent_runs_backwards(const struct window *w) {
    int *mine = begin(w);
    MPI_Datatype backwards;
    MPI_Type_create_resized(MPI_INT, 0, -(MPI_Aint)sizeof(int), &backwards);
    MPI_Type_commit(&backwards);
    MPI_Put(numbers, 4, MPI_INT, next, w->start[next] + 3 * sizeof(int), 4, backwards, w->win);
    MPI_Type_free(&backwards);
    MPI_Win_fence(0, w->win);
    CHECK_BYTES(mine, ((int[]){4, 3, 2, 1, 0}), 5 * sizeof(int));
}

static void origin_may_repeat_and_fall_short(const struct window *w) {
    int *mine = begin(w);
    MPI_Datatype same = two_ints(0), empty;
    MPI_Type_contiguous(0, MPI_INT, &empty);
    /* As with a receive, the target's layout may have room for more than is sent. */
    MPI_Put(numbers, 1, same, next, w->start[next], 3, MPI_INT, w->win);
    put_and_free(w, 0, 2, committed(empty));
    MPI_Type_free(&same);
    MPI_Win_fence(0, w->win);
    CHECK_BYTES(mine, ((int[]){1, 1, 0}), 3 * sizeof(int));
}

static void deep_and_long_types(const struct window *w) {
    enum { BLOCKS = INTS / 4 };
    static int indices[BLOCKS];
    int *mine = begin(w);
    MPI_Datatype deep = two_ints(2), scattered;
    for (int level = 1; level < 32; level++) {
        MPI_Datatype inner = deep;
        MPI_Type_create_hindexed_block(1, 1, &(MPI_Aint){sizeof(int)}, inner, &deep);
        MPI_Type_free(&inner);
    }
    put_and_free(w, 2, 0, committed(deep));

    /* An odd multiplier permutes the indices. */
    for (unsigned i = 0; i < BLOCKS; i++) indices[i] = 2 * (i * 40503u % BLOCKS);
    MPI_Type_create_indexed_block(BLOCKS, 1, indices, MPI_INT, &scattered);
    put_and_free(w, BLOCKS, 64, committed(scattered));
    MPI_Win_fence(0, w->win);
    CHECK(mine[31] == 1 && mine[32] == 0 && mine[33] == 2);
    for (int i = 0; i < BLOCKS; i++) CHECK(mine[64 + indices[i]] == i + 1 && mine[65 + indices[i]] == 0);
}

static MPI_Datatype absolute(int *first, int *second) {
    MPI_Aint addresses[2];
    MPI_Datatype type;
    MPI_Get_address(first, &addresses[0]);
    MPI_Get_address(second, &addresses[1]);
    MPI_Type_create_hindexed_block(2, 1, addresses, MPI_INT, &type);
    return committed(type);
}

static void buffers_may_be_mpi_bottom(const struct window *w) {
    int *mine = begin(w), on_stack = 50, old = -1;
    static int in_data;
    MPI_Datatype from = absolute(&on_stack, &numbers[6]), to = absolute(&in_data, &old);
    MPI_Aint at = w->start[next];
    MPI_Put(MPI_BOTTOM, 1, from, next, at, 2, MPI_INT, w->win);
    MPI_Win_fence(0, w->win);
    MPI_Get_accumulate(MPI_BOTTOM, 1, from, MPI_BOTTOM, 1, to, next, at, 2, MPI_INT, MPI_SUM, w->win);
    MPI_Accumulate(MPI_BOTTOM, 1, from, next, at, 2, MPI_INT, MPI_SUM, w->win);
    MPI_Win_fence(0, w->win);
    CHECK(in_data == 50 && old == 7);
    MPI_Get(MPI_BOTTOM, 1, to, next, at, 2, MPI_INT, w->win);
    MPI_Win_fence(0, w->win);
    CHECK(in_data == 150 && old == 21 && mine[0] == 150 && mine[1] == 21);
    MPI_Type_free(&from);
    MPI_Type_free(&to);
}

static void layout_may_span_attached_regions(void) {
    static int in_data;
    int on_stack = 0;
    MPI_Aint mine[2], theirs[2];
    MPI_Datatype both;
    MPI_Win win;
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_attach(win, &on_stack, sizeof(int));
    MPI_Win_attach(win, &in_data, sizeof(int));
    MPI_Get_address(&on_stack, &mine[0]);
    MPI_Get_address(&in_data, &mine[1]);
    MPI_Sendrecv(mine, 2, MPI_AINT, previous, 0, theirs, 2, MPI_AINT, next, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Type_create_hindexed_block(2, 1, theirs, MPI_INT, &both);
    MPI_Win_fence(0, win);
    put_and_free(&(struct window){.win = win}, 2, 0, committed(both));
    MPI_Win_fence(0, win);
    CHECK(on_stack == 1 && in_data == 2);
    MPI_Win_free(&win);
}

int main(void) {
    start(MPI_THREAD_SINGLE);
    for (int i = 0; i < INTS; i++) numbers[i] = i + 1;
    for (enum flavor flavor = 0; flavor < FLAVORS; flavor++) {
        struct window w = open_window(flavor, INTS * sizeof(int), MPI_COMM_WORLD);
        handle_is_reused_within_an_epoch(&w);
        copies_outlive_a_used_type(&w);
        negative_extent_runs_backwards(&w);
        origin_may_repeat_and_fall_short(&w);
        deep_and_long_types(&w);
        buffers_may_be_mpi_bottom(&w);
        close_window(&w);
    }
    layout_may_span_attached_regions();
    return finish();
}
