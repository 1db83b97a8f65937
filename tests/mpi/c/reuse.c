/* What farside keeps from one call to the next never shows: freed datatypes, groups, and locks that it
 * has left open. 2 ranks. */
#include "check.h"

enum { INTS = 64, CONSTRUCTORS = 11, ROUNDS = 5 };
static const int numbers[] = {1, 2, 3};

/* Three ints, the last at 2 + `gap`, by each constructor. Contiguous has no gap. */
static MPI_Datatype made(int constructor, int gap) {
    MPI_Datatype type, ints[] = {MPI_INT, MPI_INT};
    int lengths[] = {2, 1}, starts[] = {0, 2 + gap}, each[] = {0, 1, 2 + gap};
    MPI_Aint bytes[] = {0, 4 * (2 + gap)}, each_bytes[] = {0, 4, 4 * (2 + gap)};
    switch (constructor) {
    case 0: MPI_Type_contiguous(3, MPI_INT, &type); break;
    case 1: MPI_Type_vector(3, 1, 1 + gap / 2, MPI_INT, &type); break;
    case 2: MPI_Type_create_hvector(3, 1, 4 + 2 * gap, MPI_INT, &type); break;
    case 3: MPI_Type_indexed(2, lengths, starts, MPI_INT, &type); break;
    case 4: MPI_Type_create_hindexed(2, lengths, bytes, MPI_INT, &type); break;
    case 5: MPI_Type_create_indexed_block(3, 1, each, MPI_INT, &type); break;
    case 6: MPI_Type_create_hindexed_block(3, 1, each_bytes, MPI_INT, &type); break;
    case 7: MPI_Type_create_struct(2, lengths, bytes, ints, &type); break;
    case 8:
    case 9: {
        /* Made from another, which is freed at once. */
        MPI_Datatype inner = made(constructor == 8 ? 7 : 1, gap);
        if (constructor == 8) MPI_Type_create_resized(inner, 0, 64, &type);
        else MPI_Type_contiguous(1, inner, &type);
        MPI_Type_free(&inner);
        break;
    }
    default:
        MPI_Type_create_subarray(2, (int[]){3, 1 + gap / 2}, (int[]){3, 1}, (int[]){0, 0}, MPI_ORDER_C, MPI_INT, &type);
    }
    MPI_Type_commit(&type);
    return type;
}

/* A put through the type lands where the host's own unpacking does. */
static void use(const struct window *w, MPI_Datatype type, int last) {
    int *mine = w->base, expected[INTS] = {0}, position = 0;
    MPI_Unpack(numbers, sizeof numbers, &position, expected, 1, type, MPI_COMM_SELF);
    CHECK_EQ(expected[last], 3);
    memset(mine, 0, sizeof expected);
    MPI_Win_fence(0, w->win);
    MPI_Put(numbers, 3, MPI_INT, next, w->start[next], 1, type, w->win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, w->win);
    CHECK_BYTES(mine, expected, sizeof expected);
}

static void a_type_made_again_is_what_was_asked_for(const struct window *w) {
    for (int round = 0; round < ROUNDS; round++)
        for (int constructor = 0; constructor < CONSTRUCTORS; constructor++)
            for (int gap = 0; gap <= 4; gap += 2) {
                doing("constructor %d with a gap of %d", constructor, gap);
                MPI_Datatype twins[] = {made(constructor, gap), made(constructor, gap)};
                CHECK(twins[0] != twins[1]);
                for (int twin = 0; twin < 2; twin++) {
                    use(w, twins[twin], constructor ? 2 + gap : 2);
                    MPI_Type_free(&twins[twin]);
                    CHECK(twins[twin] == MPI_DATATYPE_NULL);
                }
            }
}

static int deletions;

static int count_deletion(MPI_Datatype type, int key, void *value, void *state) {
    (void)type, (void)key, (void)value, (void)state;
    deletions++;
    return MPI_SUCCESS;
}

static void a_new_type_has_no_name_or_attribute(const struct window *w) {
    int key;
    MPI_Type_create_keyval(MPI_TYPE_NULL_COPY_FN, count_deletion, &key, NULL);
    for (int round = 0; round < 3 * ROUNDS; round++) {
        char name[MPI_MAX_OBJECT_NAME];
        int found, length, before = deletions;
        void *value;
        MPI_Datatype type = made(1, 6);
        MPI_Type_get_attr(type, key, &value, &found);
        MPI_Type_get_name(type, name, &length);
        CHECK(!found && strcmp(name, "mine") != 0);
        if (round % 3 == 1) MPI_Type_set_attr(type, key, &key);
        if (round % 3 == 2) MPI_Type_set_name(type, "mine");
        use(w, type, 8);
        MPI_Type_free(&type);
        CHECK_EQ(deletions - before, round % 3 == 1);
    }
    MPI_Type_free_keyval(&key);
}

/* MPICH gives a part's own handle, whose freeing must not pass for that of the part. */
static void a_second_reference_changes_nothing(const struct window *w) {
    for (int round = 0; round < ROUNDS; round++) {
        char name[MPI_MAX_OBJECT_NAME];
        int count, length;
        MPI_Datatype part = made(1, 8), whole, second;
        use(w, part, 10);
        if (round % 2) MPI_Type_set_name(part, "mine");
        MPI_Type_contiguous(2, part, &whole);
        MPI_Type_get_contents(whole, 1, 0, 1, &count, &(MPI_Aint){0}, &second);
        MPI_Type_free(&second);
        MPI_Type_free(&whole);
        MPI_Datatype twin = made(1, 8);
        MPI_Type_get_name(twin, name, &length);
        CHECK(twin != part && strcmp(name, "mine") != 0);
        use(w, part, 10);
        MPI_Type_free(&twin);
        MPI_Type_free(&part);
    }
}

/* It must come before any other attribute is set. */
static void a_kept_type_does_not_keep_its_parts_attributes(const struct window *w) {
    int key, before = deletions;
    MPI_Datatype part = made(1, 10), whole;
    use(w, part, 12);
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Type_contiguous(1, part, &whole);
        MPI_Type_commit(&whole);
        use(w, whole, 12);
        MPI_Type_free(&whole);
    }
    MPI_Type_create_keyval(MPI_TYPE_NULL_COPY_FN, count_deletion, &key, NULL);
    MPI_Type_set_attr(part, key, &key);
    MPI_Type_free(&part);
    CHECK_EQ(deletions - before, 1);
    MPI_Type_free_keyval(&key);
}

/* Long recipes that differ only in the middle, and more of them than are remembered. */
static void long_types_are_told_apart(const struct window *w) {
    enum { BLOCKS = 400 };
    static int lengths[BLOCKS], starts[BLOCKS];
    lengths[BLOCKS / 2] = 3;
    for (int round = 0; round < 120; round++) {
        MPI_Datatype type;
        starts[BLOCKS / 2] = round / 3;
        MPI_Type_indexed(BLOCKS, lengths, starts, MPI_INT, &type);
        MPI_Type_commit(&type);
        use(w, type, round / 3 + 2);
        MPI_Type_free(&type);
    }
}

static void a_groups_handle_may_come_to_name_another(const struct window *w) {
    for (int round = 0; round < 2 * ROUNDS; round++) {
        int other = round % 2 ? next : rank, mark = 10 * round + rank;
        MPI_Group group = GROUP(other);
        MPI_Win_post(group, 0, w->win);
        MPI_Win_start(group, 0, w->win);
        MPI_Group_free(&group);
        MPI_Put(&mark, 1, MPI_INT, other, w->start[other], 1, MPI_INT, w->win);
        MPI_Win_complete(w->win);
        MPI_Win_wait(w->win);
        CHECK_EQ(*(int *)w->base, 10 * round + other);
    }
}

/* Long runs of each kind of single update, by one rank and by both, with longer ones in between. */
static void no_update_is_lost_between_runs(const struct window *w) {
    enum { RUN = 1500, PHASES = 12 };
    const int64_t ones[] = {1, 1};
    const double one = 1;
    MPI_Aint at = w->start[0];
    memset(w->base, 0, 32);
    settle(w);
    MPI_Win_lock_all(0, w->win);
    for (int phase = 0; phase < PHASES; phase++) {
        for (int turn = 0; turn < RUN && (rank == 0 || phase % 2); turn++) {
            int64_t old, seen, raised;
            MPI_Accumulate(&one, 1, MPI_DOUBLE, 0, at + 16, 1, MPI_DOUBLE, MPI_SUM, w->win);
            MPI_Fetch_and_op(ones, &old, MPI_INT64_T, 0, at, MPI_SUM, w->win);
            MPI_Fetch_and_op(NULL, &seen, MPI_INT64_T, 0, at + 8, MPI_NO_OP, w->win);
            MPI_Win_flush(0, w->win);
            do {
                old = seen, raised = seen + 1;
                MPI_Compare_and_swap(&raised, &old, &seen, MPI_INT64_T, 0, at + 8, w->win);
                MPI_Win_flush(0, w->win);
            } while (seen != old);
        }
        MPI_Accumulate(ones, 2, MPI_INT64_T, 0, at, 2, MPI_INT64_T, MPI_SUM, w->win);
    }
    MPI_Win_unlock_all(w->win);
    settle(w);
    if (rank == 0) {
        int64_t singles = RUN * (PHASES + PHASES / 2), *sums = w->base;
        CHECK(sums[0] == singles + 2 * PHASES && sums[1] == sums[0] && ((double *)w->base)[2] == singles);
    }
}

int main(void) {
    start(MPI_THREAD_SINGLE);
    struct window w = open_window(ALLOCATE, INTS * sizeof(int), MPI_COMM_WORLD);
    a_type_made_again_is_what_was_asked_for(&w);
    a_second_reference_changes_nothing(&w);
    a_kept_type_does_not_keep_its_parts_attributes(&w);
    a_new_type_has_no_name_or_attribute(&w);
    long_types_are_told_apart(&w);
    a_groups_handle_may_come_to_name_another(&w);
    no_update_is_lost_between_runs(&w);
    close_window(&w);
    return finish();
}
