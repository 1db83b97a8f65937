/* Errors reach the right handler. With the argument `fatal`, the default one must end the job. 2 ranks. */
#include "check.h"

static struct {
    int calls, code;
    MPI_Win win;
    MPI_Comm comm;
} seen;

static void on_window(MPI_Win *win, int *code, ...) {
    seen.calls++, seen.win = *win, seen.code = *code;
    /* A handler may call MPI, on this window too. */
    char name[MPI_MAX_OBJECT_NAME];
    MPI_Win_get_name(*win, name, &(int){0});
}

static void on_communicator(MPI_Comm *comm, int *code, ...) { seen.calls++, seen.comm = *comm, seen.code = *code; }

static void check_seen(int class) {
    CHECK_EQ(seen.calls, 1);
    CHECK_EQ(class_of(seen.code), class);
    seen.calls = 0;
}

static void check_handler(MPI_Win win, MPI_Errhandler expected) {
    /* Each query gives a reference to free, which must not use up the window's own. */
    for (int i = 0; i < 10; i++) {
        MPI_Errhandler handler;
        MPI_Win_get_errhandler(win, &handler);
        CHECK(handler == expected);
        MPI_Errhandler_free(&handler);
        CHECK(handler == MPI_ERRHANDLER_NULL);
    }
}

static void window_calls_its_handler(enum flavor flavor) {
    struct window w = open_window(flavor, 8, MPI_COMM_WORLD);
    check_handler(w.win, MPI_ERRORS_ARE_FATAL);

    MPI_Errhandler handler, decoy;
    MPI_Win_create_errhandler(on_window, &handler);
    MPI_Win_set_errhandler(w.win, handler);
    check_handler(w.win, handler);
    /* The window keeps the handler alive, so the next one made does not take its place. */
    MPI_Errhandler_free(&handler);
    MPI_Comm_create_errhandler(on_communicator, &decoy);

    seen.win = MPI_WIN_NULL;
    int code = MPI_Win_unlock(next, w.win);
    check_seen(MPI_ERR_RMA_SYNC);
    CHECK(seen.win == w.win && class_of(code) == MPI_ERR_RMA_SYNC);

    CHECK_EQ(MPI_Win_call_errhandler(w.win, MPI_ERR_OTHER), MPI_SUCCESS);
    check_seen(MPI_ERR_OTHER);

    MPI_Win_set_errhandler(w.win, MPI_ERRORS_RETURN);
    check_handler(w.win, MPI_ERRORS_RETURN);
    CHECK_EQ(class_of(MPI_Win_unlock(next, w.win)), MPI_ERR_RMA_SYNC);
    CHECK_EQ(seen.calls, 0);
    MPI_Errhandler_free(&decoy);
    close_window(&w);
}

static void creation_calls_the_communicators_handler(void) {
    MPI_Comm comm;
    MPI_Errhandler handler;
    MPI_Win win;
    void *base;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Comm_create_errhandler(on_communicator, &handler);
    MPI_Comm_set_errhandler(comm, handler);
    CHECK_EQ(class_of(MPI_Win_allocate(-1, 1, MPI_INFO_NULL, comm, &base, &win)), MPI_ERR_SIZE);
    check_seen(MPI_ERR_SIZE);
    CHECK(seen.comm == comm);

    struct window w = open_window(ALLOCATE, 8, comm);
    check_handler(w.win, MPI_ERRORS_ARE_FATAL);
    close_window(&w);
    MPI_Errhandler_free(&handler);
    MPI_Comm_free(&comm);
}

static void overrun_under_the_default_handler(void) {
    struct window w = open_window(ALLOCATE, 64, MPI_COMM_WORLD);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Win_fence(0, w.win);
    if (rank == 0) MPI_Put((char[16]){0}, 16, MPI_BYTE, 1, 56, 16, MPI_BYTE, w.win);
    MPI_Win_fence(0, w.win);
    close_window(&w);
}

int main(int argc, char **argv) {
    start(MPI_THREAD_SINGLE);
    if (argc > 1 && !strcmp(argv[1], "fatal")) {
        overrun_under_the_default_handler();
    } else {
        for (enum flavor flavor = 0; flavor < FLAVORS; flavor++) window_calls_its_handler(flavor);
        creation_calls_the_communicators_handler();
    }
    return finish();
}
