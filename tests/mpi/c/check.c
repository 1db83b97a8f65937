#include "check.h"

#include <stdarg.h>

int rank, ranks, next, previous;
const char *const flavor_names[FLAVORS] = {"create", "create on MPI_Alloc_mem", "allocate", "shared", "dynamic"};
static _Thread_local char activity[256];

void take_ranks(MPI_Comm comm) {
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &ranks);
    next = (rank + 1) % ranks;
    previous = (rank + ranks - 1) % ranks;
}

void start(int thread_level) {
    int provided = MPI_THREAD_SINGLE;
    if (thread_level == MPI_THREAD_SINGLE)
        MPI_Init(NULL, NULL);
    else
        MPI_Init_thread(NULL, NULL, thread_level, &provided);
    CHECK(provided >= thread_level);
    take_ranks(MPI_COMM_WORLD);
}

int finish(void) {
    MPI_Finalize();
    if (rank == 0) puts("passed");
    return 0;
}

void doing(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(activity, sizeof activity, format, arguments);
    va_end(arguments);
}

void fail(const char *file, int line, const char *format, ...) {
    char problem[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(problem, sizeof problem, format, arguments);
    va_end(arguments);
    fprintf(stderr, "%s:%d: rank %d: %s [%s]\n", file, line, rank, problem, activity);
    /* The launcher ends the other ranks. After MPI_Abort it may also drop the message. */
    _Exit(1);
}

int class_of(int error_code) {
    int class;
    MPI_Error_class(error_code, &class);
    return class;
}

MPI_Info info_from(const char **pairs) {
    MPI_Info info;
    MPI_Info_create(&info);
    for (; *pairs; pairs += 2) MPI_Info_set(info, pairs[0], pairs[1]);
    return info;
}

MPI_Group group_from(int count, const int *members) {
    MPI_Group world, group;
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_incl(world, count, members, &group);
    MPI_Group_free(&world);
    return group;
}

struct window open_window(enum flavor flavor, MPI_Aint bytes, MPI_Comm comm) {
    struct window w = {.flavor = flavor};
    doing("%s", flavor_names[flavor]);
    if (flavor == CREATE || flavor == DYNAMIC) w.base = malloc(bytes);
    if (flavor == ALLOC_MEM) MPI_Alloc_mem(bytes, MPI_INFO_NULL, &w.base);

    if (flavor == ALLOCATE) {
        MPI_Win_allocate(bytes, 1, MPI_INFO_NULL, comm, &w.base, &w.win);
    } else if (flavor == SHARED) {
        MPI_Win_allocate_shared(bytes, 1, MPI_INFO_NULL, comm, &w.base, &w.win);
    } else if (flavor == DYNAMIC) {
        MPI_Aint address;
        int members;
        MPI_Comm_size(comm, &members);
        CHECK(members <= LENGTH(w.start));
        MPI_Win_create_dynamic(MPI_INFO_NULL, comm, &w.win);
        MPI_Win_attach(w.win, w.base, bytes);
        MPI_Get_address(w.base, &address);
        MPI_Allgather(&address, 1, MPI_AINT, w.start, 1, MPI_AINT, comm);
    } else {
        MPI_Win_create(w.base, bytes, 1, MPI_INFO_NULL, comm, &w.win);
    }
    memset(w.base, 0, bytes);
    settle(&w);
    return w;
}

void close_window(struct window *w) {
    MPI_Win_free(&w->win);
    CHECK(w->win == MPI_WIN_NULL);
    if (w->flavor == CREATE || w->flavor == DYNAMIC) free(w->base);
    if (w->flavor == ALLOC_MEM) MPI_Free_mem(w->base);
}

void settle(const struct window *w) {
    /* The first fence may not promise anything: it would then need to wait for nobody. */
    MPI_Win_fence(0, w->win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, w->win);
}
