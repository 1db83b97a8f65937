/* Every operation, on every flavor, under every kind of synchronization. Any number of ranks. */
#include "check.h"

enum mode { FENCE, FENCE_ASSERTED, POST_WAIT, POST_TEST, POST_NOCHECK, EXCLUSIVE, SHARED_LOCK, LOCK_ALL, MODES };

static void open_epoch(enum mode mode, MPI_Win win) {
    MPI_Group origin = GROUP(previous), target = GROUP(next);
    switch (mode) {
    case FENCE: MPI_Win_fence(0, win); break;
    case FENCE_ASSERTED: MPI_Win_fence(MPI_MODE_NOPRECEDE | MPI_MODE_NOSTORE, win); break;
    case POST_WAIT:
    case POST_TEST:
        MPI_Win_post(origin, 0, win);
        MPI_Win_start(target, 0, win);
        break;
    case POST_NOCHECK:
        MPI_Win_post(origin, MPI_MODE_NOCHECK | MPI_MODE_NOSTORE, win);
        MPI_Barrier(MPI_COMM_WORLD);
        MPI_Win_start(target, MPI_MODE_NOCHECK, win);
        break;
    case EXCLUSIVE: MPI_Win_lock(MPI_LOCK_EXCLUSIVE, next, 0, win); break;
    case SHARED_LOCK: MPI_Win_lock(MPI_LOCK_SHARED, next, MPI_MODE_NOCHECK, win); break;
    default: MPI_Win_lock_all(0, win);
    }
    MPI_Group_free(&origin);
    MPI_Group_free(&target);
}

/* Afterwards this rank's operations are complete, and so are those aimed at it. */
static void close_epoch(enum mode mode, const struct window *w) {
    switch (mode) {
    case FENCE: MPI_Win_fence(0, w->win); return;
    case FENCE_ASSERTED: MPI_Win_fence(MPI_MODE_NOSUCCEED | MPI_MODE_NOPUT, w->win); return;
    case POST_WAIT:
    case POST_NOCHECK:
        MPI_Win_complete(w->win);
        MPI_Win_wait(w->win);
        return;
    case POST_TEST:
        MPI_Win_complete(w->win);
        for (int done = 0; !done;) MPI_Win_test(w->win, &done);
        return;
    case LOCK_ALL: MPI_Win_unlock_all(w->win); break;
    default: MPI_Win_unlock(next, w->win);
    }
    settle(w);
}

enum { LONGEST = 40000 };
struct memory {
    long put[LONGEST], get[LONGEST], add[LONGEST], exchange[LONGEST], fetch, hit, miss;
};
#define AT(field) (w->start[next] + (MPI_Aint)offsetof(struct memory, field))

static long owned(int owner, int i) { return 1000000L * (owner + 1) + i; }
static long sent(int sender, int i) { return -7L * i - sender - 1; }

static void each_operation(const struct window *w, enum mode mode, int count) {
    static long out[LONGEST], got[LONGEST], exchanged[LONGEST];
    struct memory *mine = w->base;
    int checked = count < LONGEST ? count + 1 : count;
    doing("%s, mode %d, %d elements", flavor_names[w->flavor], mode, count);
    for (int i = 0; i < checked; i++) {
        mine->put[i] = mine->get[i] = mine->add[i] = mine->exchange[i] = owned(rank, i);
        out[i] = sent(rank, i);
        got[i] = exchanged[i] = 0;
    }
    mine->fetch = mine->hit = mine->miss = owned(rank, 0);
    long right = owned(next, 0), wrong = right + 1, fetched, hit, miss;
    settle(w);

    open_epoch(mode, w->win);
    MPI_Put(out, count, MPI_LONG, next, AT(put), count, MPI_LONG, w->win);
    MPI_Get(got, count, MPI_LONG, next, AT(get), count, MPI_LONG, w->win);
    MPI_Accumulate(out, count, MPI_LONG, next, AT(add), count, MPI_LONG, MPI_SUM, w->win);
    MPI_Get_accumulate(out, count, MPI_LONG, exchanged, count, MPI_LONG, next, AT(exchange), count, MPI_LONG,
                       MPI_REPLACE, w->win);
    MPI_Fetch_and_op(out, &fetched, MPI_LONG, next, AT(fetch), MPI_SUM, w->win);
    MPI_Compare_and_swap(out, &right, &hit, MPI_LONG, next, AT(hit), w->win);
    MPI_Compare_and_swap(out, &wrong, &miss, MPI_LONG, next, AT(miss), w->win);
    close_epoch(mode, w);

    for (int i = 0; i < checked; i++) {
        bool moved = i < count;
        CHECK_EQ(mine->put[i], moved ? sent(previous, i) : owned(rank, i));
        CHECK_EQ(got[i], moved ? owned(next, i) : 0);
        CHECK_EQ(mine->add[i], owned(rank, i) + (moved ? sent(previous, i) : 0));
        CHECK_EQ(mine->exchange[i], moved ? sent(previous, i) : owned(rank, i));
        CHECK_EQ(exchanged[i], moved ? owned(next, i) : 0);
    }
    CHECK(fetched == right && hit == right && miss == right);
    CHECK_EQ(mine->fetch, owned(rank, 0) + sent(previous, 0));
    CHECK_EQ(mine->hit, sent(previous, 0));
    CHECK_EQ(mine->miss, owned(rank, 0));
}

static void flushes_complete_operations(const struct window *w) {
    for (int all = 0; all < 2; all++) {
        long value = 50 + all, back = 0;
        MPI_Win_lock_all(0, w->win);
        MPI_Put(&value, 1, MPI_LONG, next, AT(hit), 1, MPI_LONG, w->win);
        all ? MPI_Win_flush_local_all(w->win) : MPI_Win_flush_local(next, w->win);
        value = -1;
        all ? MPI_Win_flush_all(w->win) : MPI_Win_flush(next, w->win);
        MPI_Barrier(MPI_COMM_WORLD);
        MPI_Win_sync(w->win);
        CHECK_EQ(((struct memory *)w->base)->hit, 50 + all);

        MPI_Get(&back, 1, MPI_LONG, next, AT(hit), 1, MPI_LONG, w->win);
        all ? MPI_Win_flush_local_all(w->win) : MPI_Win_flush_local(next, w->win);
        CHECK_EQ(back, 50 + all);
        MPI_Win_unlock_all(w->win);
        settle(w);
    }
}

static void small_accumulate_does_not_overtake_large(const struct window *w) {
    static long zeros[LONGEST];
    long five = 5, seen = 0;
    MPI_Win_lock(MPI_LOCK_SHARED, next, 0, w->win);
    MPI_Accumulate(zeros, LONGEST, MPI_LONG, next, AT(add), LONGEST, MPI_LONG, MPI_REPLACE, w->win);
    MPI_Accumulate(&five, 1, MPI_LONG, next, AT(add[LONGEST - 1]), 1, MPI_LONG, MPI_SUM, w->win);
    /* With MPI_NO_OP the origin's arguments are ignored. */
    MPI_Get_accumulate(NULL, 0, MPI_DATATYPE_NULL, &seen, 1, MPI_LONG, next, AT(add[LONGEST - 1]), 1, MPI_LONG,
                       MPI_NO_OP, w->win);
    MPI_Win_unlock(next, w->win);
    CHECK_EQ(seen, 5);
    settle(w);
}

static void null_rank_and_empty_operations_do_nothing(const struct window *w) {
    long one = 1, result = 77, *first = w->base;
    *first = 33;
    MPI_Win_fence(0, w->win);
    for (int count = 0; count < 2; count++) {
        int target = count ? MPI_PROC_NULL : next;
        MPI_Put(&one, count, MPI_LONG, target, AT(put), count, MPI_LONG, w->win);
        MPI_Get(&result, count, MPI_LONG, target, AT(put), count, MPI_LONG, w->win);
        MPI_Accumulate(&one, count, MPI_LONG, target, AT(put), count, MPI_LONG, MPI_SUM, w->win);
        MPI_Get_accumulate(&one, count, MPI_LONG, &result, count, MPI_LONG, target, AT(put), count, MPI_LONG,
                           MPI_SUM, w->win);
    }
    /* Bytes have no sum, but mpi4py asks for that of none. */
    MPI_Get_accumulate(&one, 0, MPI_BYTE, &result, 0, MPI_BYTE, next, AT(put), 0, MPI_BYTE, MPI_SUM, w->win);
    MPI_Fetch_and_op(&one, &result, MPI_LONG, MPI_PROC_NULL, 0, MPI_SUM, w->win);
    MPI_Compare_and_swap(&one, &one, &result, MPI_LONG, MPI_PROC_NULL, 0, w->win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, w->win);
    /* The null rank needs no epoch: a halo exchange locks only the neighbours that exist. */
    MPI_Get(&result, 1, MPI_LONG, MPI_PROC_NULL, 0, 1, MPI_LONG, w->win);
    CHECK_EQ(result, 77);
    CHECK_EQ(*first, 33);
}

static void exclusive_lock_excludes(const struct window *w) {
    enum { ROUNDS = 50 };
    long *counter = w->base, value;
    *counter = 0;
    settle(w);
    for (int i = 0; i < ROUNDS; i++) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, w->win);
        MPI_Get(&value, 1, MPI_LONG, 0, w->start[0], 1, MPI_LONG, w->win);
        MPI_Win_flush(0, w->win);
        value++;
        MPI_Put(&value, 1, MPI_LONG, 0, w->start[0], 1, MPI_LONG, w->win);
        MPI_Win_unlock(0, w->win);
    }
    settle(w);
    CHECK_EQ(*counter, rank ? 0 : ROUNDS * ranks);
}

int main(void) {
    start(MPI_THREAD_SINGLE);
    for (enum flavor flavor = 0; flavor < FLAVORS; flavor++) {
        struct window w = open_window(flavor, sizeof(struct memory), MPI_COMM_WORLD);
        flushes_complete_operations(&w);
        small_accumulate_does_not_overtake_large(&w);
        null_rank_and_empty_operations_do_nothing(&w);
        exclusive_lock_excludes(&w);
        for (enum mode mode = 0; mode < MODES; mode++) {
            each_operation(&w, mode, 1);
            each_operation(&w, mode, 301);
            each_operation(&w, mode, LONGEST);
        }
        close_window(&w);
    }
    return finish();
}
