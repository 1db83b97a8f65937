/* Keyvals, the attributes cached under them, and their delete callbacks. Any number of ranks. */
#include "check.h"

static struct {
    int calls, key, result;
    MPI_Win win;
    void *value;
} deleted;
static int first, second;

static int record(MPI_Win win, int key, void *value, void *state) {
    CHECK(state == &deleted);
    deleted.calls++, deleted.win = win, deleted.key = key, deleted.value = value;
    /* The window is still whole, also when it is being freed. */
    char name[MPI_MAX_OBJECT_NAME];
    MPI_Win_get_name(win, name, &(int){0});
    CHECK_TEXT(name, "cache");
    return deleted.result;
}

static void check_deleted(MPI_Win win, int key, void *value) {
    CHECK_EQ(deleted.calls, 1);
    CHECK(deleted.win == win && deleted.key == key && deleted.value == value);
    deleted.calls = 0;
}

static void *lookup(MPI_Win win, int key) {
    void *value;
    int found;
    MPI_Win_get_attr(win, key, &value, &found);
    return found ? value : "absent";
}

static struct window named_window(enum flavor flavor) {
    struct window w = open_window(flavor, 8, MPI_COMM_WORLD);
    MPI_Win_set_name(w.win, "cache");
    return w;
}

static void callback_runs_on_replace_delete_and_free(enum flavor flavor) {
    struct window w = named_window(flavor), other = named_window(flavor);
    MPI_Win win = w.win;
    int key;
    MPI_Win_create_keyval(MPI_WIN_DUP_FN, record, &key, &deleted);
    CHECK_TEXT(lookup(win, key), "absent");

    MPI_Win_set_attr(win, key, &first);
    CHECK(lookup(win, key) == &first);
    CHECK_TEXT(lookup(other.win, key), "absent");
    close_window(&other);
    CHECK_EQ(deleted.calls, 0);

    MPI_Win_set_attr(win, key, &second);
    check_deleted(win, key, &first);
    MPI_Win_delete_attr(win, key);
    check_deleted(win, key, &second);
    CHECK_TEXT(lookup(win, key), "absent");

    /* A freed keyval lives on while an attribute uses it, and a new one is not mistaken for it. */
    int freed = key, newer;
    MPI_Win_set_attr(win, key, &first);
    MPI_Win_free_keyval(&key);
    CHECK_EQ(key, MPI_KEYVAL_INVALID);
    MPI_Win_create_keyval(MPI_WIN_NULL_COPY_FN, MPI_WIN_NULL_DELETE_FN, &newer, NULL);
    CHECK_TEXT(lookup(win, newer), "absent");
    MPI_Win_set_attr(win, newer, NULL);
    CHECK(lookup(win, newer) == NULL);
    CHECK_EQ(deleted.calls, 0);
    close_window(&w);
    check_deleted(win, freed, &first);
    MPI_Win_free_keyval(&newer);
}

static void misuse_is_an_error(void) {
    struct window w = named_window(ALLOCATE);
    int key, found;
    void *value;
    MPI_Win_set_errhandler(w.win, MPI_ERRORS_RETURN);
    CHECK_EQ(class_of(MPI_Win_get_attr(w.win, MPI_KEYVAL_INVALID, &value, &found)), MPI_ERR_KEYVAL);
    CHECK(MPI_Win_set_attr(w.win, MPI_WIN_BASE, &first) != MPI_SUCCESS);
    CHECK(lookup(w.win, MPI_WIN_BASE) == w.base);

    MPI_Win_create_keyval(MPI_WIN_NULL_COPY_FN, record, &key, &deleted);
    MPI_Win_set_attr(w.win, key, &first);
    deleted.result = MPI_ERR_OTHER;
    CHECK(MPI_Win_delete_attr(w.win, key) != MPI_SUCCESS);
    check_deleted(w.win, key, &first);
    deleted.result = MPI_SUCCESS;
    close_window(&w);
    MPI_Win_free_keyval(&key);
}

/* Libraries free their windows this way: MPI_Finalize deletes the attributes of MPI_COMM_SELF first. */
static struct window until_finalize;

static int use_and_close(MPI_Comm comm, int key, void *value, void *state) {
    MPI_Win_fence(0, until_finalize.win);
    MPI_Put(&rank, 1, MPI_INT, next, 0, 1, MPI_INT, until_finalize.win);
    MPI_Win_fence(0, until_finalize.win);
    CHECK_EQ(*(int *)until_finalize.base, previous);
    close_window(&until_finalize);
    return MPI_SUCCESS;
}

int main(void) {
    start(MPI_THREAD_SINGLE);
    int key;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, use_and_close, &key, NULL);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
    until_finalize = open_window(ALLOC_MEM, 8, MPI_COMM_WORLD);

    for (enum flavor flavor = 0; flavor < FLAVORS; flavor++) callback_runs_on_replace_delete_and_free(flavor);
    misuse_is_an_error();
    int status = finish();
    CHECK(until_finalize.win == MPI_WIN_NULL);
    return status;
}
