/* One rank loads the GPU runtime named by the argument. Windows made after that are the host's on every
 * rank, and work beside one of farside's with the same keyval, handler and datatype. 2 ranks. */
#include "check.h"

#include <dlfcn.h>

static int deletions, errors;
static int on_delete(MPI_Win win, int key, void *value, void *state) { return deletions++, MPI_SUCCESS; }
static void on_error(MPI_Win *win, int *code, ...) { errors++; }

int main(int argc, char **argv) {
    start(MPI_THREAD_SINGLE);
    CHECK_EQ(argc, 2);
    enum { WINDOWS = 4 };
    struct window windows[WINDOWS] = {open_window(CREATE, 16, MPI_COMM_WORLD)};
    if (rank == 1) CHECK(dlopen(argv[1], RTLD_NOW));
    windows[1] = open_window(CREATE, 16, MPI_COMM_WORLD);
    windows[2] = open_window(ALLOC_MEM, 16, MPI_COMM_WORLD);
    windows[3] = open_window(ALLOCATE, 16, MPI_COMM_WORLD);

    int key, out[] = {rank + 1, 7}, back[WINDOWS][2];
    MPI_Errhandler handler;
    MPI_Datatype spread;
    MPI_Request requests[WINDOWS];
    MPI_Status statuses[WINDOWS];
    MPI_Win_create_keyval(MPI_WIN_NULL_COPY_FN, on_delete, &key, NULL);
    MPI_Win_create_errhandler(on_error, &handler);
    MPI_Type_vector(2, 1, 3, MPI_INT, &spread);
    MPI_Type_commit(&spread);

    for (int i = 0; i < WINDOWS; i++) {
        MPI_Win win = windows[i].win;
        MPI_Win_set_attr(win, key, &windows[i]);
        MPI_Win_set_errhandler(win, handler);
        MPI_Win_fence(0, win);
        MPI_Put(out, 2, MPI_INT, next, 0, 1, spread, win);
        MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
        MPI_Win_lock_all(0, win);
        MPI_Rget(back[i], 2, MPI_INT, next, 0, 1, spread, win, &requests[i]);
    }
    MPI_Errhandler_free(&handler);
    MPI_Waitall(WINDOWS, requests, statuses);
    for (int i = 0; i < WINDOWS; i++) MPI_Win_unlock_all(windows[i].win);

    for (int i = 0; i < WINDOWS; i++) {
        void *value;
        int found;
        doing("window %d", i);
        CHECK_BYTES(back[i], out, sizeof out);
        CHECK_BYTES(windows[i].base, ((int[]){previous + 1, 0, 0, 7}), 16);
        MPI_Win_get_attr(windows[i].win, key, &value, &found);
        CHECK(found && value == &windows[i]);
        MPI_Win_call_errhandler(windows[i].win, MPI_ERR_OTHER);
        close_window(&windows[i]);
        CHECK(errors == i + 1 && deletions == i + 1);
    }
    MPI_Type_free(&spread);
    MPI_Win_free_keyval(&key);
    return finish();
}
