/* Each class of error: its message has the figures, no memory changes, and the window stays usable. 2 ranks. */
#include "check.h"

#include <sys/resource.h>

#define REFUSED(call, class, words) refused(call, class, words, __LINE__)

static void refused(int code, int class, const char *words, int line) {
    char message[MPI_MAX_ERROR_STRING];
    int length;
    MPI_Error_string(code, message, &length);
    if (class_of(code) != class || !strstr(message, words) || length != (int)strlen(message))
        fail(__FILE__, line, "expected class %d with \"%s\", got class %d: %s", class, words, class_of(code), message);
}

enum { BYTES = 64 };
static long out[BYTES] = {1, 2, 3, 4, 5, 6, 7, 8, 9}, in[BYTES];
static const char zeros[BYTES];

static void user_op(void *from, void *to, int *count, MPI_Datatype *type) { FAIL("a user's operation ran"); }

/* One long inside so many derived types. */
static MPI_Datatype nested(int levels) {
    MPI_Datatype type = MPI_LONG;
    for (int level = 0; level < levels; level++) {
        MPI_Datatype inner = type;
        MPI_Type_create_resized(inner, 0, sizeof(long), &type);
        if (level) MPI_Type_free(&inner);
    }
    MPI_Type_commit(&type);
    return type;
}

static void too_deep(MPI_Win win, MPI_Aint at) {
    MPI_Datatype past = nested(257), limit = nested(256);
    REFUSED(MPI_Put(out, 1, MPI_LONG, 1, at, 1, past, win), MPI_ERR_TYPE, "256 levels");
    CHECK_EQ(MPI_Put(zeros, 1, MPI_LONG, 1, at, 1, limit, win), MPI_SUCCESS);
    MPI_Type_free(&past);
    MPI_Type_free(&limit);
}

static void bad_arguments(MPI_Win win, MPI_Aint at) {
    MPI_Datatype mixed;
    MPI_Op op;
    MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, 8}, (MPI_Datatype[]){MPI_LONG, MPI_DOUBLE}, &mixed);
    MPI_Type_commit(&mixed);
    MPI_Op_create(user_op, true, &op);

    REFUSED(MPI_Put(out, 1, MPI_LONG, 7, at, 1, MPI_LONG, win), MPI_ERR_RANK, "rank 7");
    REFUSED(MPI_Get(in, 1, MPI_LONG, -77, at, 1, MPI_LONG, win), MPI_ERR_RANK, "rank -77");
    REFUSED(MPI_Win_flush(7, win), MPI_ERR_RANK, "rank 7");
    REFUSED(MPI_Put(out, -3, MPI_LONG, 1, at, 1, MPI_LONG, win), MPI_ERR_COUNT, "-3");
    REFUSED(MPI_Put(out, 3, MPI_LONG, 1, at, 2, MPI_LONG, win), MPI_ERR_COUNT, "24 bytes");
    REFUSED(MPI_Put(out, 1, MPI_LONG, 1, at, 1, MPI_DATATYPE_NULL, win), MPI_ERR_TYPE, "NULL");
    REFUSED(MPI_Accumulate(out, 1, MPI_LONG, 1, at, 1, MPI_DOUBLE, MPI_SUM, win), MPI_ERR_TYPE, "at the target");
    REFUSED(MPI_Accumulate(out, 1, mixed, 1, at, 1, mixed, MPI_SUM, win), MPI_ERR_TYPE, "one element type");
    REFUSED(MPI_Compare_and_swap(out, zeros, in, MPI_DOUBLE, 1, at, win), MPI_ERR_TYPE, "compare-and-swap");
    REFUSED(MPI_Accumulate(out, 1, MPI_DOUBLE, 1, at, 1, MPI_DOUBLE, MPI_BOR, win), MPI_ERR_OP, "bor is not defined");
    REFUSED(MPI_Accumulate(out, 1, MPI_2INT, 1, at, 1, MPI_2INT, MPI_SUM, win), MPI_ERR_OP, "sum is not defined");
    REFUSED(MPI_Fetch_and_op(out, in, MPI_LONG, 1, at, MPI_MAXLOC, win), MPI_ERR_OP, "maxloc is not defined");
    REFUSED(MPI_Fetch_and_op(out, in, MPI_C_FLOAT_COMPLEX, 1, at, MPI_MAX, win), MPI_ERR_OP, "max is not defined");
    REFUSED(MPI_Accumulate(out, 1, MPI_LONG, 1, at, 1, MPI_LONG, op, win), MPI_ERR_OP, "predefined");
    MPI_Op_free(&op);
    MPI_Type_free(&mixed);
}

/* Where only the target can tell, the error comes from the call that completes the operation. */
static int completed(int code, MPI_Win win) { return code ? code : MPI_Win_flush(1, win); }

static void out_of_range(const struct window *w) {
    MPI_Win win = w->win;
    MPI_Aint at = w->start[1];
    MPI_Datatype backwards, straddling;
    MPI_Type_vector(2, 1, -2, MPI_LONG, &backwards);
    MPI_Type_vector(2, 1, 8, MPI_LONG, &straddling);
    MPI_Type_commit(&backwards);
    MPI_Type_commit(&straddling);
#define OUT_OF_RANGE(call, words) \
    REFUSED(completed(call, win), MPI_ERR_RMA_RANGE, w->flavor == DYNAMIC ? "rank 1 has not attached" : words)

    OUT_OF_RANGE(MPI_Put(out, 2, MPI_LONG, 1, at + 56, 2, MPI_LONG, win),
                 "put of 16 bytes at offset 56 passes the end of rank 1's 64-byte window");
    OUT_OF_RANGE(MPI_Get(in, 9, MPI_LONG, 1, at, 9, MPI_LONG, win), "get of 72 bytes at offset 0");
    OUT_OF_RANGE(MPI_Accumulate(out, 1, MPI_LONG, 1, at + 57, 1, MPI_LONG, MPI_SUM, win), "offset 57");
    OUT_OF_RANGE(MPI_Fetch_and_op(out, in, MPI_LONG, 1, at + 64, MPI_SUM, win), "offset 64");
    OUT_OF_RANGE(MPI_Compare_and_swap(out, zeros, in, MPI_LONG, 1, at + 64, win), "offset 64");
    /* The first block of each is inside the window. */
    OUT_OF_RANGE(MPI_Put(out, 2, MPI_LONG, 1, at + 8, 1, backwards, win), "passes the start");
    OUT_OF_RANGE(MPI_Get_accumulate(out, 2, MPI_LONG, in, 2, MPI_LONG, 1, at, 1, straddling, MPI_SUM, win),
                 "passes the end");
    REFUSED(completed(MPI_Put(out, 2, MPI_LONG, 1, INT64_MAX - 7, 2, MPI_LONG, win), win), MPI_ERR_RMA_RANGE, "rank 1");
    if (w->flavor != DYNAMIC) REFUSED(MPI_Put(out, 1, MPI_LONG, 1, -8, 1, MPI_LONG, win), MPI_ERR_DISP, "-8");
    MPI_Type_free(&backwards);
    MPI_Type_free(&straddling);
}

static void outside_an_epoch(MPI_Win win, MPI_Aint at) {
    MPI_Request request;
    REFUSED(MPI_Put(out, 1, MPI_LONG, 1, at, 1, MPI_LONG, win), MPI_ERR_RMA_SYNC, "put to rank 1 is outside");
    REFUSED(MPI_Rget(in, 1, MPI_LONG, 1, at, 1, MPI_LONG, win, &request), MPI_ERR_RMA_SYNC, "rank 1");
    REFUSED(MPI_Win_unlock(1, win), MPI_ERR_RMA_SYNC, "unlock of rank 1");
    REFUSED(MPI_Win_flush(1, win), MPI_ERR_RMA_SYNC, "flush");
    REFUSED(MPI_Win_unlock_all(win), MPI_ERR_RMA_SYNC, "none is open");
    REFUSED(MPI_Win_complete(win), MPI_ERR_RMA_SYNC, "none is open");
    REFUSED(MPI_Win_wait(win), MPI_ERR_RMA_SYNC, "none is open");
    REFUSED(MPI_Win_lock(4321, 1, 0, win), MPI_ERR_LOCKTYPE, "4321");
    REFUSED(MPI_Win_lock(MPI_LOCK_SHARED, 1, MPI_MODE_NOPUT, win), MPI_ERR_ASSERT, "NOPUT");
    REFUSED(MPI_Win_lock(MPI_LOCK_SHARED, 2, 0, win), MPI_ERR_RANK, "rank 2");
}

static void while_rank_1_is_locked(MPI_Win win, MPI_Aint own) {
    MPI_Win copy = win;
    REFUSED(MPI_Put(out, 1, MPI_LONG, 0, own, 1, MPI_LONG, win), MPI_ERR_RMA_SYNC, "put to rank 0 is outside");
    REFUSED(MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, win), MPI_ERR_RMA_SYNC, "rank 1 is already locked");
    REFUSED(MPI_Win_lock_all(0, win), MPI_ERR_RMA_SYNC, "is not allowed while");
    REFUSED(MPI_Win_start(MPI_GROUP_EMPTY, 0, win), MPI_ERR_RMA_SYNC, "is not allowed while");
    REFUSED(MPI_Win_fence(0, win), MPI_ERR_RMA_SYNC, "is not allowed while");
    REFUSED(MPI_Win_free(&copy), MPI_ERR_RMA_SYNC, "is not allowed while");
    CHECK(copy == win);
}

static void attachment(const struct window *w) {
    char *base = w->base;
    if (w->flavor == DYNAMIC) {
        REFUSED(MPI_Win_attach(w->win, base + 60, 24), MPI_ERR_RMA_ATTACH, "overlap the 64 bytes");
        REFUSED(MPI_Win_attach(w->win, in, -5), MPI_ERR_SIZE, "-5");
        REFUSED(MPI_Win_detach(w->win, base + 8), MPI_ERR_BASE, "no attached region begins");
        REFUSED(MPI_Win_shared_query(w->win, 1, &(MPI_Aint){0}, &(int){0}, &base), MPI_ERR_RMA_FLAVOR, "dynamic");
    } else {
        REFUSED(MPI_Win_attach(w->win, in, 8), MPI_ERR_RMA_FLAVOR, "attach does not apply");
        REFUSED(MPI_Win_detach(w->win, base), MPI_ERR_RMA_FLAVOR, "detach does not apply");
    }
}

static void misuse_a_window(enum flavor flavor) {
    struct window w = open_window(flavor, BYTES, MPI_COMM_WORLD);
    MPI_Win_set_errhandler(w.win, MPI_ERRORS_RETURN);
    if (rank == 0) {
        attachment(&w);
        outside_an_epoch(w.win, w.start[1]);
        CHECK_EQ(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, w.win), MPI_SUCCESS);
        bad_arguments(w.win, w.start[1]);
        too_deep(w.win, w.start[1]);
        out_of_range(&w);
        while_rank_1_is_locked(w.win, w.start[0]);
        CHECK_EQ(MPI_Win_unlock(1, w.win), MPI_SUCCESS);
    }
    MPI_Win_set_errhandler(w.win, MPI_ERRORS_ARE_FATAL);
    settle(&w);
    CHECK_BYTES(w.base, zeros, BYTES);
    CHECK_BYTES(in, zeros, BYTES);

    MPI_Win_fence(0, w.win);
    MPI_Put(out, BYTES, MPI_BYTE, next, w.start[next], BYTES, MPI_BYTE, w.win);
    MPI_Win_fence(0, w.win);
    CHECK_BYTES(w.base, out, BYTES);
    close_window(&w);
}

/* Rank 1 passes the bad argument, and the call fails on rank 0 as well. */
static void creation_fails_everywhere(void) {
    MPI_Comm world = MPI_COMM_WORLD;
    MPI_Info none = MPI_INFO_NULL, ordering = INFO("accumulate_ordering", rank ? "sideways" : "none");
    MPI_Aint petabyte = (MPI_Aint)1 << 50;
    MPI_Win win;
    void *base;
    doing("creation");
#define FAILS(call, class, words) REFUSED(call, class, rank ? words : "rank 1")
    FAILS(MPI_Win_create(in, rank ? -5 : 8, 1, none, world, &win), MPI_ERR_SIZE, "size -5");
    FAILS(MPI_Win_create(in, 8, 1 - rank, none, world, &win), MPI_ERR_DISP, "unit 0");
    FAILS(MPI_Win_create(rank ? NULL : in, 24, 1, none, world, &win), MPI_ERR_BASE, "24 bytes");
    FAILS(MPI_Win_create_dynamic(ordering, world, &win), MPI_ERR_ARG, "sideways");
    REFUSED(MPI_Win_allocate(rank ? petabyte : 8, 1, none, world, &base, &win), MPI_ERR_NO_MEM, "bytes");
    REFUSED(MPI_Win_allocate_shared(petabyte, 1, none, world, &base, &win), MPI_ERR_NO_MEM, "bytes");
    REFUSED(MPI_Alloc_mem(petabyte, none, &base), MPI_ERR_NO_MEM, "bytes");
    MPI_Info_free(&ordering);

    MPI_Comm between;
    MPI_Intercomm_create(MPI_COMM_SELF, 0, world, next, 0, &between);
    REFUSED(MPI_Win_create_dynamic(none, between, &win), MPI_ERR_COMM, "communicator");
    MPI_Comm_free(&between);
}

/* Shared memory is a file to the kernel, so a limit on the size of files rules it out. */
static void memory_cannot_be_shared(void) {
    enum { LARGE = 1 << 28 };
    struct rlimit usual;
    int *base;
    CHECK_EQ(getrlimit(RLIMIT_FSIZE, &usual), 0);
    CHECK_EQ(setrlimit(RLIMIT_FSIZE, &(struct rlimit){LARGE / 2, usual.rlim_max}), 0);
    MPI_Win win;
    REFUSED(MPI_Win_allocate_shared(LARGE, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win), MPI_ERR_RMA_SHARED,
            "file size limit");

    /* An allocated window falls back to private memory. */
    CHECK_EQ(MPI_Win_allocate(LARGE, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win), MPI_SUCCESS);
    CHECK_EQ(setrlimit(RLIMIT_FSIZE, &usual), 0);
    *base = -1;
    MPI_Win_fence(0, win);
    MPI_Put(&rank, 1, MPI_INT, next, 0, 1, MPI_INT, win);
    MPI_Win_fence(0, win);
    CHECK_EQ(*base, previous);
    MPI_Win_free(&win);
}

static void handle_names_no_window(void) {
    struct window w = open_window(ALLOCATE, BYTES, MPI_COMM_WORLD);
    MPI_Win stale = w.win;
    close_window(&w);
    REFUSED(MPI_Win_fence(0, stale), MPI_ERR_WIN, "no live window");
    CHECK_EQ(class_of(MPI_Put(out, 1, MPI_LONG, 1, 0, 1, MPI_LONG, MPI_WIN_NULL)), MPI_ERR_WIN);
}

int main(void) {
    start(MPI_THREAD_SINGLE);
    CHECK_EQ(ranks, 2);
    /* An error that belongs to no window goes to the first before MPI 4, and since then to the second. */
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    for (enum flavor flavor = 0; flavor < FLAVORS; flavor++) misuse_a_window(flavor);
    creation_fails_everywhere();
    memory_cannot_be_shared();
    handle_names_no_window();
    return finish();
}
