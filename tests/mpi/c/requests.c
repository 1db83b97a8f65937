/* RMA requests, mixed with the host's, in every call that waits or tests. Any number of ranks. */
#include "check.h"

enum { PUT, RECEIVE, GET, SEND, NOTHING, ACCUMULATE, BARRIER, GET_ACCUMULATE, TO_NULL_RANK, REQUESTS };
enum call { WAIT, TEST, WAITALL, TESTALL, WAITANY, TESTANY, WAITSOME, TESTSOME, GET_STATUS,
#if MPI_VERSION * 10 + MPI_SUBVERSION >= 41
    GET_STATUS_ALL,
#endif
    CALLS };

static void complete(enum call call, MPI_Request *requests, MPI_Status *statuses) {
    int done = 0, count, indices[REQUESTS];
    MPI_Status some[REQUESTS];
    switch (call) {
    case WAIT:
        for (int i = 0; i < REQUESTS; i++) MPI_Wait(&requests[i], &statuses[i]);
        break;
    case TEST:
        for (int i = 0; i < REQUESTS; i += done) MPI_Test(&requests[i], &done, &statuses[i]);
        break;
    case WAITALL: MPI_Waitall(REQUESTS, requests, statuses); break;
    case TESTALL:
        while (!done) MPI_Testall(REQUESTS, requests, &done, statuses);
        break;
    case WAITANY:
    case TESTANY:
    case WAITSOME:
    case TESTSOME:
        /* Each active request is reported exactly once. */
        for (unsigned left = (1u << REQUESTS) - 1 - (1u << NOTHING); left;) {
            if (call == WAITANY) MPI_Waitany(REQUESTS, requests, indices, some), count = 1;
            if (call == TESTANY) MPI_Testany(REQUESTS, requests, indices, &count, some);
            if (call == WAITSOME) MPI_Waitsome(REQUESTS, requests, &count, indices, some);
            if (call == TESTSOME) MPI_Testsome(REQUESTS, requests, &count, indices, some);
            CHECK(count != MPI_UNDEFINED);
            for (int i = 0; i < count; i++) {
                CHECK(indices[i] >= 0 && indices[i] < REQUESTS && left >> indices[i] & 1);
                left -= 1u << indices[i];
                statuses[indices[i]] = some[i];
            }
        }
        break;
    case GET_STATUS:
        for (int i = 0; i < REQUESTS; i += done) MPI_Request_get_status(requests[i], &done, &statuses[i]);
        break;
    default:
#if MPI_VERSION * 10 + MPI_SUBVERSION >= 41
        while (!done) MPI_Request_get_status_all(REQUESTS, requests, &done, statuses);
#endif
        break;
    }
}

enum { LONGEST = 30000 };
struct memory {
    int put[LONGEST], get[LONGEST], sum[LONGEST];
};
#define AT(field) (w->start[next] + (MPI_Aint)offsetof(struct memory, field))

static void mixed_requests(const struct window *w, enum call call, int count) {
    static int out[LONGEST], got[LONGEST], fetched[LONGEST];
    struct memory *mine = w->base;
    MPI_Request requests[REQUESTS] = {[NOTHING] = MPI_REQUEST_NULL};
    MPI_Status statuses[REQUESTS];
    int received = -1;
    doing("%s, call %d, %d elements", flavor_names[w->flavor], call, count);
    for (int i = 0; i < count; i++) {
        out[i] = i + call, mine->get[i] = i - rank;
        mine->put[i] = mine->sum[i] = got[i] = fetched[i] = -1;
    }
    settle(w);

    MPI_Win_lock_all(0, w->win);
    MPI_Rput(out, count, MPI_INT, next, AT(put), count, MPI_INT, w->win, &requests[PUT]);
    MPI_Irecv(&received, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &requests[RECEIVE]);
    MPI_Rget(got, count, MPI_INT, next, AT(get), count, MPI_INT, w->win, &requests[GET]);
    MPI_Issend(&rank, 1, MPI_INT, next, 17, MPI_COMM_WORLD, &requests[SEND]);
    MPI_Raccumulate(out, count, MPI_INT, next, AT(sum), count, MPI_INT, MPI_SUM, w->win, &requests[ACCUMULATE]);
    MPI_Ibarrier(MPI_COMM_WORLD, &requests[BARRIER]);
    MPI_Rget_accumulate(out, count, MPI_INT, fetched, count, MPI_INT, next, AT(sum), count, MPI_INT, MPI_SUM, w->win,
                        &requests[GET_ACCUMULATE]);
    MPI_Rget(got, 1, MPI_INT, MPI_PROC_NULL, 0, 1, MPI_INT, w->win, &requests[TO_NULL_RANK]);
    for (int i = 0; i < REQUESTS; i++) CHECK((requests[i] == MPI_REQUEST_NULL) == (i == NOTHING));

    /* With no flush, results are here and the origin's buffer is free. */
    complete(call, requests, statuses);
    CHECK(received == previous && statuses[RECEIVE].MPI_SOURCE == previous && statuses[RECEIVE].MPI_TAG == 17);
    for (int i = 0; i < count; i++) {
        CHECK_EQ(got[i], i - next);
        CHECK_EQ(fetched[i], i + (int)call - 1);
        out[i] = 0;
    }
    if (call >= GET_STATUS) MPI_Waitall(REQUESTS, requests, statuses);
    for (int i = 0; i < REQUESTS; i++) CHECK(requests[i] == MPI_REQUEST_NULL);
    MPI_Win_unlock_all(w->win);
    settle(w);
    for (int i = 0; i < count; i++) CHECK(mine->put[i] == i + (int)call && mine->sum[i] == 2 * mine->put[i] - 1);
}

static void many_requests_outlive_their_epoch(const struct window *w) {
    enum { MANY = 5000 };
    static MPI_Request requests[MANY];
    static int got[MANY];
    memset(got, 0, sizeof got);
    MPI_Win_lock(MPI_LOCK_SHARED, next, 0, w->win);
    for (int i = 0; i < MANY; i++)
        MPI_Rget(&got[i], 1, MPI_INT, next, AT(get) + i * sizeof(int), 1, MPI_INT, w->win, &requests[i]);
    MPI_Win_unlock(next, w->win);
    for (int i = 0; i < MANY; i++) {
        int done;
        CHECK_EQ(got[i], i - next);
        MPI_Test(&requests[i], &done, MPI_STATUS_IGNORE);
        CHECK(done);
    }
}

/* Only the target can refuse this, so between nodes the error comes from the wait. */
static void a_refused_fetch_is_reported(const struct window *w) {
    MPI_Request request;
    int value = 7, class;
    MPI_Win_set_errhandler(w->win, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    MPI_Win_lock_all(0, w->win);
    MPI_Win_flush(next, w->win);
    int code = MPI_Rget(&value, 1, MPI_INT, next, w->start[next] + sizeof(struct memory), 1, MPI_INT, w->win, &request);
    if (code == MPI_SUCCESS) code = MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Error_class(code, &class);
    CHECK(class == MPI_ERR_RMA_RANGE && value == 7);
    CHECK_EQ(MPI_Win_unlock_all(w->win), MPI_SUCCESS);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_ARE_FATAL);
}

/* MPI forbids this, but MPICH and Open MPI allow it. */
static void requests_in_an_active_epoch(const struct window *w, bool fence) {
    struct memory *mine = w->base;
    MPI_Group origin = GROUP(previous), target = GROUP(next);
    MPI_Request request;
    int value = -1;
    doing("%s, %s", flavor_names[w->flavor], fence ? "fence" : "start");
    settle(w);
    mine->get[0] = 50 + rank, mine->put[0] = -1;
    if (fence) MPI_Win_fence(0, w->win);
    if (!fence) MPI_Win_post(origin, 0, w->win), MPI_Win_start(target, 0, w->win);
    MPI_Rget(&value, 1, MPI_INT, next, AT(get), 1, MPI_INT, w->win, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK_EQ(value, 50 + next);
    MPI_Rput(&value, 1, MPI_INT, next, AT(put), 1, MPI_INT, w->win, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    value = 0;
    if (fence) MPI_Win_fence(MPI_MODE_NOSUCCEED, w->win);
    if (!fence) MPI_Win_complete(w->win), MPI_Win_wait(w->win);
    CHECK_EQ(mine->put[0], 50 + rank);
    MPI_Group_free(&origin);
    MPI_Group_free(&target);
}

int main(int argc, char **argv) {
    (void)argv;
    start(MPI_THREAD_SINGLE);
    for (enum flavor flavor = 0; flavor < FLAVORS; flavor++) {
        struct window w = open_window(flavor, sizeof(struct memory), MPI_COMM_WORLD);
        for (enum call call = 0; call < CALLS; call++) {
            mixed_requests(&w, call, 1);
            mixed_requests(&w, call, LONGEST);
        }
        many_requests_outlive_their_epoch(&w);
        requests_in_an_active_epoch(&w, true);
        requests_in_an_active_epoch(&w, false);
        /* A host need not check. */
        if (argc > 1) a_refused_fetch_is_reported(&w);
        close_window(&w);
    }
    return finish();
}
