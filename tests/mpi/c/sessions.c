/* Windows in a program that opens a session and never calls MPI_Init. Any number of ranks. */
#include "check.h"

int main(void) {
    MPI_Session session;
    MPI_Group group;
    MPI_Comm comm;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "farside.sessions", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    take_ranks(comm);

    for (enum flavor flavor = 0; flavor < FLAVORS; flavor++) {
        struct window w = open_window(flavor, sizeof(int), comm);
        int mark = rank + 1, back;
        MPI_Request request;
        MPI_Win_post(group, 0, w.win);
        MPI_Win_start(group, 0, w.win);
        MPI_Put(&mark, 1, MPI_INT, next, w.start[next], 1, MPI_INT, w.win);
        MPI_Win_complete(w.win);
        MPI_Win_wait(w.win);
        CHECK_EQ(*(int *)w.base, previous + 1);
        settle(&w);

        MPI_Win_lock_all(0, w.win);
        MPI_Rget(&back, 1, MPI_INT, next, w.start[next], 1, MPI_INT, w.win, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK_EQ(back, mark);
        MPI_Win_unlock_all(w.win);
        close_window(&w);
    }

    MPI_Comm_free(&comm);
    MPI_Group_free(&group);
    MPI_Session_finalize(&session);
    if (rank == 0) puts("passed");
    return 0;
}
