/* What a window reports about itself: attributes, name, group, integer handle and shared parts. 3 ranks. */
#include "check.h"

#include <unistd.h>

static void *attribute(MPI_Win win, int key) {
    void *value;
    int found;
    MPI_Win_get_attr(win, key, &value, &found);
    CHECK(found);
    return value;
}

static void check_attributes(MPI_Win win, int flavor, void *base, MPI_Aint bytes, int unit) {
    CHECK(attribute(win, MPI_WIN_BASE) == base);
    CHECK_EQ(*(MPI_Aint *)attribute(win, MPI_WIN_SIZE), bytes);
    CHECK_EQ(*(int *)attribute(win, MPI_WIN_DISP_UNIT), unit);
    CHECK_EQ(*(int *)attribute(win, MPI_WIN_CREATE_FLAVOR), flavor);
    CHECK_EQ(*(int *)attribute(win, MPI_WIN_MODEL), MPI_WIN_UNIFIED);
}

/* Rank 0 exposes nothing. */
static MPI_Aint bytes_of(int owner) { return 96 * owner; }
static int unit_of(int owner) { return 1 + 2 * owner; }

static void displacements_use_the_targets_unit(MPI_Win win, char *base) {
    char mark = 'a' + rank;
    if (rank) memset(base, 0, bytes_of(rank));
    MPI_Win_fence(0, win);
    for (int target = 1; target < ranks; target++) MPI_Put(&mark, 1, MPI_CHAR, target, rank, 1, MPI_CHAR, win);
    MPI_Win_fence(0, win);
    for (int origin = 0; rank && origin < ranks; origin++) CHECK_EQ(base[origin * unit_of(rank)], 'a' + origin);
}

static void each_rank_has_its_own_size_and_unit(void) {
    char own[bytes_of(ranks)], *base;
    MPI_Aint bytes = bytes_of(rank);
    int unit = unit_of(rank);
    MPI_Win win;

    MPI_Win_create(rank ? own : NULL, bytes, unit, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    check_attributes(win, MPI_WIN_FLAVOR_CREATE, rank ? own : NULL, bytes, unit);
    displacements_use_the_targets_unit(win, own);
    MPI_Win_free(&win);

    for (int shared = 0; shared < 2; shared++) {
        (shared ? MPI_Win_allocate_shared : MPI_Win_allocate)(bytes, unit, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win);
        CHECK((base == NULL) == (rank == 0));
        check_attributes(win, shared ? MPI_WIN_FLAVOR_SHARED : MPI_WIN_FLAVOR_ALLOCATE, base, bytes, unit);
        displacements_use_the_targets_unit(win, base);
        MPI_Win_free(&win);
    }

    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    check_attributes(win, MPI_WIN_FLAVOR_DYNAMIC, MPI_BOTTOM, 0, 1);
    MPI_Win_free(&win);
}

static void shared_parts_can_be_loaded(bool apart) {
    MPI_Info info = INFO("alloc_shared_noncontig", apart ? "true" : "false");
    char *base, *part[3], *first;
    MPI_Aint bytes;
    int unit;
    MPI_Win win;
    MPI_Win_allocate_shared(bytes_of(rank), unit_of(rank), info, MPI_COMM_WORLD, &base, &win);
    MPI_Info_free(&info);
    if (rank) memset(base, rank, bytes_of(rank));
    MPI_Win_fence(0, win);

    for (int owner = 0; owner < ranks; owner++) {
        MPI_Win_shared_query(win, owner, &bytes, &unit, &part[owner]);
        CHECK_EQ(bytes, bytes_of(owner));
        CHECK_EQ(unit, unit_of(owner));
        if (owner) CHECK_EQ(part[owner][bytes - 1], owner);
        if (owner && apart) CHECK_EQ((uintptr_t)part[owner] % sysconf(_SC_PAGESIZE), 0);
    }
    if (rank) CHECK(part[rank] == base);
    if (!apart) CHECK(part[2] == part[1] + bytes_of(1));

    MPI_Win_shared_query(win, MPI_PROC_NULL, &bytes, &unit, &first);
    CHECK(first == part[1] && bytes == bytes_of(1) && unit == unit_of(1));
    MPI_Win_free(&win);
}

static void shared_query_answers_for_other_flavors(const struct window *w) {
    int *part, unit;
    MPI_Aint bytes;
    *(int *)w->base = 10 + rank;
    settle(w);
    MPI_Win_shared_query(w->win, next, &bytes, &unit, &part);
    CHECK_EQ(bytes, w->flavor == CREATE ? 0 : 64);
    if (bytes) CHECK_EQ(*part, 10 + next);
}

static void name_is_kept_and_truncated(MPI_Win win) {
    char name[MPI_MAX_OBJECT_NAME], too_long[2 * MPI_MAX_OBJECT_NAME] = {0};
    int length;
    MPI_Win_get_name(win, name, &length);
    CHECK_TEXT(name, "");
    CHECK_EQ(length, 0);

    MPI_Win_set_name(win, " halo cells");
    MPI_Win_get_name(win, name, &length);
    CHECK_TEXT(name, " halo cells");
    CHECK_EQ(length, 11);

    memset(too_long, 'x', sizeof too_long - 1);
    MPI_Win_set_name(win, too_long);
    MPI_Win_get_name(win, name, &length);
    CHECK_EQ(length, MPI_MAX_OBJECT_NAME - 1);
    CHECK_EQ(strspn(name, "x"), length);
    CHECK_EQ(name[length], 0);
}

static void group_is_a_copy_of_the_communicators(MPI_Win win) {
    for (int again = 0; again < 2; again++) {
        MPI_Group group, world = GROUP(0, 1, 2);
        int relation;
        MPI_Win_get_group(win, &group);
        MPI_Group_compare(group, world, &relation);
        CHECK_EQ(relation, MPI_IDENT);
        MPI_Group_free(&group);
        MPI_Group_free(&world);
    }
}

static void handle_converts_to_an_integer_and_back(MPI_Win win) {
#ifndef MPI_ABI_VERSION
    CHECK(MPI_Win_f2c(MPI_Win_c2f(win)) == win);
#endif
#if MPI_VERSION >= 5
    CHECK(MPI_Win_fromint(MPI_Win_toint(win)) == win);
#endif
}

int main(void) {
    start(MPI_THREAD_SINGLE);
    CHECK_EQ(ranks, 3);
    each_rank_has_its_own_size_and_unit();
    shared_parts_can_be_loaded(false);
    shared_parts_can_be_loaded(true);
    handle_converts_to_an_integer_and_back(MPI_WIN_NULL);
    for (enum flavor flavor = 0; flavor < FLAVORS; flavor++) {
        struct window w = open_window(flavor, 64, MPI_COMM_WORLD);
        name_is_kept_and_truncated(w.win);
        group_is_a_copy_of_the_communicators(w.win);
        handle_converts_to_an_integer_and_back(w.win);
        if (flavor != DYNAMIC) shared_query_answers_for_other_flavors(&w);
        close_window(&w);
    }
    return finish();
}
