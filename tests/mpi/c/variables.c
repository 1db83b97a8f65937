/* farside's counters as MPI_T performance variables, beside the host's own. 2 ranks. */
#include "check.h"

#define OK(call) CHECK_EQ(call, MPI_SUCCESS)

struct variable {
    char name[256];
    int class, binding, read_only, continuous;
    MPI_Datatype type;
};

static int describe(int index, struct variable *v) {
    char description[1024];
    int name_length = sizeof v->name, description_length = sizeof description, verbosity, atomic;
    MPI_T_enum enumeration;
    int code = MPI_T_pvar_get_info(index, v->name, &name_length, &verbosity, &v->class, &v->type, &enumeration,
                                   description, &description_length, &v->binding, &v->read_only, &v->continuous, &atomic);
    if (code == MPI_SUCCESS && !strncmp(v->name, "farside_", 8)) {
        CHECK_EQ(name_length, strlen(v->name) + 1);
        CHECK(description_length > 1 && description[0]);
    }
    return code;
}

static MPI_T_pvar_handle watch(MPI_T_pvar_session session, int index, const struct variable *v) {
    MPI_T_pvar_handle handle;
    int count;
    CHECK_EQ(v->binding, MPI_T_BIND_NO_OBJECT);
    OK(MPI_T_pvar_handle_alloc(session, index, NULL, &handle, &count));
    CHECK_EQ(count, 1);
    if (!v->continuous) OK(MPI_T_pvar_start(session, handle));
    return handle;
}

static unsigned long long read_count(MPI_T_pvar_session session, MPI_T_pvar_handle handle) {
    unsigned long long value;
    OK(MPI_T_pvar_read(session, handle, &value));
    return value;
}

static void put(MPI_Win win, int times) {
    MPI_Win_lock(MPI_LOCK_SHARED, next, 0, win);
    for (int i = 0; i < times; i++) MPI_Put(&rank, 1, MPI_INT, next, 4 * i, 1, MPI_INT, win);
    MPI_Win_unlock(next, win);
}

int main(void) {
    /* Tools start before MPI does. */
    int provided, variables, ours = 0, timers = 0;
    OK(MPI_T_init_thread(MPI_THREAD_SINGLE, &provided));
    start(MPI_THREAD_SINGLE);
    MPI_T_pvar_session session;
    MPI_T_pvar_handle windows = MPI_T_PVAR_HANDLE_NULL, direct = MPI_T_PVAR_HANDLE_NULL;
    OK(MPI_T_pvar_session_create(&session));
    OK(MPI_T_pvar_get_num(&variables));

    struct variable v;
    for (int i = 0, index; i < variables; i++) {
        /* Open MPI keeps the indices of components that it has closed. */
        if (describe(i, &v) != MPI_SUCCESS) continue;
        doing("%s", v.name);
        OK(MPI_T_pvar_get_index(v.name, v.class, &index));
        CHECK_EQ(index, i);
        if (strncmp(v.name, "farside_", 8)) continue;

        ours++, timers += v.class == MPI_T_PVAR_CLASS_TIMER;
        MPI_T_pvar_handle handle = watch(session, i, &v);
        read_count(session, handle);
        if (!strcmp(v.name, "farside_windows")) {
            windows = handle;
        } else if (!strcmp(v.name, "farside_direct_operations")) {
            CHECK(v.type == MPI_UNSIGNED_LONG_LONG && v.class == MPI_T_PVAR_CLASS_COUNTER);
            direct = handle;
        } else {
            OK(MPI_T_pvar_handle_free(session, &handle));
            CHECK(handle == MPI_T_PVAR_HANDLE_NULL);
        }
    }
    doing("%d of %d variables are farside's", ours, variables);
    CHECK(timers > 0 && windows != MPI_T_PVAR_HANDLE_NULL && direct != MPI_T_PVAR_HANDLE_NULL);
    CHECK(describe(variables, &v) != MPI_SUCCESS);
#ifdef OPEN_MPI
    CHECK(ours < variables);
#endif

    struct window w = open_window(ALLOCATE, 64, MPI_COMM_WORLD);
    CHECK_EQ(read_count(session, windows), 1);
    put(w.win, 12);
    CHECK_EQ(read_count(session, direct), 12);
    OK(MPI_T_pvar_stop(session, direct));
    put(w.win, 5);
    CHECK_EQ(read_count(session, direct), 12);
    OK(MPI_T_pvar_reset(session, direct));
#ifdef MPI_ABI_VERSION /* where MPICH 5.0 itself crashes on MPI_T_PVAR_ALL_HANDLES */
    OK(MPI_T_pvar_start(session, direct));
#else
    OK(MPI_T_pvar_start(session, MPI_T_PVAR_ALL_HANDLES));
#endif
    put(w.win, 3);
    close_window(&w);
    CHECK_EQ(read_count(session, direct), 3);

    OK(MPI_T_pvar_handle_free(session, &windows));
    OK(MPI_T_pvar_handle_free(session, &direct));
    OK(MPI_T_pvar_session_free(&session));
    OK(MPI_T_finalize());
    return finish();
}
