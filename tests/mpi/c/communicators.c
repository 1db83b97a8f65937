/* Windows on communicators other than the world, each freed before its window is used. 3 ranks. */
#include "check.h"

/* Ranks in the calls count within the window's group, whatever they are in the world. */
static void pass_world_ranks_round(const struct window *w, MPI_Group expected) {
    MPI_Group group, origin, target, world = GROUP(0, 1, 2);
    int relation, member, members, mark = rank + 1, *mine = w->base;
    MPI_Win_get_group(w->win, &group);
    MPI_Group_compare(group, expected, &relation);
    CHECK_EQ(relation, MPI_IDENT);
    MPI_Group_rank(group, &member);
    MPI_Group_size(group, &members);
    int before = (member + members - 1) % members, after = (member + 1) % members, in_world[2];
    MPI_Group_translate_ranks(group, 2, (int[]){before, after}, world, in_world);

    /* These groups derive from the world's, so farside has to translate them. */
    origin = GROUP(in_world[0]), target = GROUP(in_world[1]);
    MPI_Win_post(origin, 0, w->win);
    MPI_Win_start(target, 0, w->win);
    MPI_Put(&mark, 1, MPI_INT, after, w->start[after], 1, MPI_INT, w->win);
    MPI_Win_complete(w->win);
    MPI_Win_wait(w->win);
    CHECK_EQ(*mine, in_world[0] + 1);
    settle(w);

    int back;
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, after, 0, w->win);
    MPI_Get(&back, 1, MPI_INT, after, w->start[after], 1, MPI_INT, w->win);
    MPI_Win_unlock(after, w->win);
    CHECK_EQ(back, mark);
    MPI_Group_free(&group), MPI_Group_free(&origin), MPI_Group_free(&target), MPI_Group_free(&world);
}

int main(void) {
    start(MPI_THREAD_SINGLE);
    CHECK_EQ(ranks, 3);
    /* A pair and a single rank; the world reversed; another pair, reversed; every rank alone; the world rotated. */
    int colors[] = {rank % 2, 0, rank > 0, rank, 0}, keys[] = {rank, -rank, -rank, 0, next};
    struct window windows[LENGTH(colors)][FLAVORS];
    MPI_Group groups[LENGTH(colors)];

    /* The first window leaves a rank out, and each communicator takes the handle of the one before. */
    for (int i = 0; i < LENGTH(colors); i++) {
        MPI_Comm comm;
        MPI_Comm_split(MPI_COMM_WORLD, colors[i], keys[i], &comm);
        MPI_Comm_group(comm, &groups[i]);
        for (enum flavor flavor = 0; flavor < FLAVORS; flavor++) windows[i][flavor] = open_window(flavor, 8, comm);
        MPI_Comm_free(&comm);
    }
    for (int i = 0; i < LENGTH(colors); i++) {
        for (enum flavor flavor = 0; flavor < FLAVORS; flavor++) {
            doing("communicator %d, %s", i, flavor_names[flavor]);
            pass_world_ranks_round(&windows[i][flavor], groups[i]);
            close_window(&windows[i][flavor]);
        }
        MPI_Group_free(&groups[i]);
    }

    /* Not collective: only one rank makes this window. */
    if (rank == 1) {
        MPI_Group self = GROUP(rank);
        struct window w = open_window(ALLOCATE, 8, MPI_COMM_SELF);
        pass_world_ranks_round(&w, self);
        close_window(&w);
        MPI_Group_free(&self);
    }
    return finish();
}
