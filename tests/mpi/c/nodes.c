/* Windows that span nodes, beside a shared one on each node. The argument is the number of nodes. */
#include "check.h"

enum { TURNS = 10, LONG = 100000 };

struct memory {
    int counted, summed, from[8], data[LONG];
};

#define AT(w, target, member) ((w)->start[target] + (MPI_Aint)offsetof(struct memory, member))

static void everyone_puts_to_everyone(const struct window *w) {
    const struct memory *mine = w->base;
    int mark = rank + 1;
    MPI_Win_fence(MPI_MODE_NOPRECEDE, w->win);
    for (int to = 0; to < ranks; to++) MPI_Put(&mark, 1, MPI_INT, to, AT(w, to, from[rank]), 1, MPI_INT, w->win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, w->win);
    for (int from = 0; from < ranks; from++) CHECK_EQ(mine->from[from], from + 1);
}

/* Rank 0's neighbours on its node and the ranks on other nodes meet at one lock and one element. */
static void everyone_counts(const struct window *w) {
    const struct memory *mine = w->base;
    for (int turn = 0; turn < TURNS; turn++) {
        int count, one = 1;
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, w->win);
        MPI_Get(&count, 1, MPI_INT, 0, AT(w, 0, counted), 1, MPI_INT, w->win);
        MPI_Win_flush(0, w->win);
        count++;
        MPI_Put(&count, 1, MPI_INT, 0, AT(w, 0, counted), 1, MPI_INT, w->win);
        MPI_Win_unlock(0, w->win);

        MPI_Win_lock_all(0, w->win);
        MPI_Accumulate(&one, 1, MPI_INT, 0, AT(w, 0, summed), 1, MPI_INT, MPI_SUM, w->win);
        MPI_Win_unlock_all(w->win);
    }
    /* Some ranks wait in the host MPI while others still need them as targets. */
    MPI_Barrier(MPI_COMM_WORLD);
    settle(w);
    CHECK_EQ(mine->counted, rank == 0 ? TURNS * ranks : 0);
    CHECK_EQ(mine->summed, rank == 0 ? TURNS * ranks : 0);
}

static void strided_data_goes_round(const struct window *w) {
    static int data[LONG / 2];
    const struct memory *mine = w->base;
    MPI_Group origin = GROUP(previous), target = GROUP(next);
    MPI_Datatype every_other;
    MPI_Type_vector(LENGTH(data), 1, 2, MPI_INT, &every_other);
    MPI_Type_commit(&every_other);
    for (int i = 0; i < LENGTH(data); i++) data[i] = i * ranks + rank;

    MPI_Win_post(origin, 0, w->win);
    MPI_Win_start(target, 0, w->win);
    MPI_Put(data, LENGTH(data), MPI_INT, next, AT(w, next, data), 1, every_other, w->win);
    MPI_Win_complete(w->win);
    MPI_Win_wait(w->win);
    for (int i = 0; i < LONG; i++) CHECK_EQ(mine->data[i], i % 2 ? 0 : i / 2 * ranks + previous);
    MPI_Type_free(&every_other), MPI_Group_free(&origin), MPI_Group_free(&target);
}

static void each_node_shares_memory(int nodes) {
    MPI_Comm node;
    int all = ranks;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    take_ranks(node);
    CHECK_EQ(ranks * nodes, all);
    struct window w = open_window(SHARED, sizeof(struct memory), node);
    everyone_puts_to_everyone(&w);
    close_window(&w);
    MPI_Comm_free(&node);
    take_ranks(MPI_COMM_WORLD);
}

int main(int argc, char **argv) {
    start(MPI_THREAD_SINGLE);
    CHECK(argc == 2 && ranks <= 8);
    for (enum flavor flavor = 0; flavor < FLAVORS; flavor++) {
        if (flavor == SHARED) continue;
        struct window w = open_window(flavor, sizeof(struct memory), MPI_COMM_WORLD);
        everyone_puts_to_everyone(&w);
        everyone_counts(&w);
        strided_data_goes_round(&w);
        close_window(&w);
    }
    each_node_shares_memory(atoi(argv[1]));
    return finish();
}
