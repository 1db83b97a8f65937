/* The loops that are timed: a cell's operations, and the synchronization around each turn of them. */
#include "wide.h"

/* So that each verb gets a loop of its own, which decides nothing as it runs. */
#define INLINED static inline __attribute__((always_inline))

INLINED void issue(Verb verb, const Actor *actor, MPI_Op op, int slot, MPI_Request *request) {
    const Layout *o = &origin_layout, *t = &target_layout;
    char *from = actor->source + slot * o->bytes, *to = actor->result + slot * o->bytes;
    MPI_Win window = actor->window;
#define SOURCE from, o->count, o->type
#define RESULT to, o->count, o->type
#define PLACE actor->target, actor->displacement + slot * t->bytes
#define THERE PLACE, t->count, t->type
    switch (verb) {
    case PUT:
        MPI_Put(SOURCE, THERE, window);
        break;
    case GET:
        MPI_Get(RESULT, THERE, window);
        break;
    case ACC:
        MPI_Accumulate(SOURCE, THERE, op, window);
        break;
    case GETACC:
        MPI_Get_accumulate(SOURCE, RESULT, THERE, op, window);
        break;
    case FOP:
        MPI_Fetch_and_op(from, to, t->type, PLACE, op, window);
        break;
    case RPUT:
        MPI_Rput(SOURCE, THERE, window, request);
        break;
    case RGET:
        MPI_Rget(RESULT, THERE, window, request);
        break;
    case RACC:
        MPI_Raccumulate(SOURCE, THERE, op, window, request);
        break;
    default:
        MPI_Rget_accumulate(SOURCE, RESULT, THERE, op, window, request);
    }
}

enum { REUSED = -1 };

INLINED void issue_turn(Verb verb, const Actor *actor, MPI_Op op, int batch, int variant) {
    enum { MOST_REQUESTS = 256 };
    MPI_Request requests[MOST_REQUESTS];
    MPI_Status statuses[MOST_REQUESTS];
    bool fresh = variant != REUSED;
    if (fresh) {
        make_type(&origin_layout, variant);
        make_type(&target_layout, variant);
    }
    if (verb >= RPUT)
        require(batch <= MOST_REQUESTS, "too many requests in a batch");
    for (int slot = 0; slot < batch; slot++)
        issue(verb, actor, op, slot, verb >= RPUT ? &requests[slot] : NULL);
    if (fresh) {
        free_type(&origin_layout);
        free_type(&target_layout);
    }
    if (verb >= RPUT && batch == 1)
        MPI_Wait(requests, MPI_STATUS_IGNORE);
    else if (verb >= RPUT)
        MPI_Waitall(batch, requests, statuses);
}

INLINED void begin_turn(Sync sync, const Actor *actor) {
    if (sync == LOCK || sync == LOCK_SHARED || sync == LOCK_NOCHECK)
        MPI_Win_lock(sync == LOCK_SHARED ? MPI_LOCK_SHARED : MPI_LOCK_EXCLUSIVE, actor->target,
                     sync == LOCK_NOCHECK ? MPI_MODE_NOCHECK : 0, actor->window);
    else if (sync == LOCK_ALL)
        MPI_Win_lock_all(0, actor->window);
    else if (sync == FENCE_ASSERTED)
        MPI_Win_fence(MPI_MODE_NOPRECEDE | MPI_MODE_NOSTORE, actor->window);
    if (sync >= PSCW && actor->exposes)
        MPI_Win_post(actor->origins, 0, actor->window);
    if (sync >= PSCW && actor->issues)
        MPI_Win_start(actor->targets, 0, actor->window);
}

INLINED void end_turn(Sync sync, const Actor *actor) {
    MPI_Win window = actor->window;
    switch (sync) {
    case FLUSH:
    case BUSY:
        MPI_Win_flush(actor->target, window);
        break;
    case FLUSH_LOCAL:
        MPI_Win_flush_local(actor->target, window);
        break;
    case FLUSH_ALL:
        MPI_Win_flush_all(window);
        break;
    case FLUSH_LOCAL_ALL:
        MPI_Win_flush_local_all(window);
        break;
    case FLUSH_SYNC:
        MPI_Win_flush(actor->target, window);
        MPI_Win_sync(window);
        break;
    case LOCK:
    case LOCK_SHARED:
    case LOCK_NOCHECK:
        MPI_Win_unlock(actor->target, window);
        break;
    case LOCK_ALL:
        MPI_Win_unlock_all(window);
        break;
    case FENCE:
    case FENCE_ASSERTED:
        MPI_Win_fence(sync == FENCE ? 0 : MPI_MODE_NOSUCCEED | MPI_MODE_NOSTORE, window);
        break;
    case PSCW:
    case PSCW_TEST:
        if (actor->issues)
            MPI_Win_complete(window);
        if (actor->exposes && sync == PSCW)
            MPI_Win_wait(window);
        for (int done = !actor->exposes || sync == PSCW; !done;)
            MPI_Win_test(window, &done);
    }
}

INLINED void repeat(Verb verb, const Actor *actor, int64_t n) {
    MPI_Op op = mpi_op(cell.op);
    /* A fetch's request says that it is over, so nobody would flush after it. */
    bool flushes = verb != RGET;
    if (cell.sync == FLUSH && cell.batch == 1 && !cell.fresh) {
        for (int64_t turn = 0; turn < n; turn++) {
            issue_turn(verb, actor, op, 1, REUSED);
            if (flushes)
                end_turn(FLUSH, actor);
        }
        return;
    }
    Sync sync = cell.sync;
    for (int64_t turn = 0; turn < n; turn++) {
        begin_turn(sync, actor);
        if (actor->issues)
            issue_turn(verb, actor, op, cell.batch, cell.fresh ? (n - 1 - turn) % cell.fresh : REUSED);
        if (flushes || sync != FLUSH)
            end_turn(sync, actor);
    }
    /* Work that local completion has only queued is part of the time. */
    if (sync == FLUSH_LOCAL || sync == FLUSH_LOCAL_ALL)
        end_turn(FLUSH, actor);
}

/* Goes on until it has won n times. In a batch nobody competes, so all slots win or lose together. */
static void count_by_swapping(const Actor *actor, int64_t n) {
    int batch = cell.batch, extent = cell.element->extent;
    int64_t expected[batch], next[batch], old[batch];
    int64_t mask = extent == 8 ? -1 : (INT64_C(1) << 8 * extent) - 1;
    for (int slot = 0; slot < batch; slot++) {
        expected[slot] = initial_integer(slot) & mask;
        old[slot] = 0;
    }
    for (int64_t won = 0; won < n;) {
        for (int slot = 0; slot < batch; slot++) {
            next[slot] = (expected[slot] + 1) & mask;
            MPI_Compare_and_swap(&next[slot], &expected[slot], &old[slot], cell.element->type,
                                 actor->target, actor->displacement + slot * extent, actor->window);
        }
        MPI_Win_flush(actor->target, actor->window);
        won += old[0] == expected[0];
        for (int slot = 0; slot < batch; slot++)
            expected[slot] = old[slot] == expected[slot] ? next[slot] : old[slot];
    }
}

static void count_under_lock(const Actor *actor, int64_t n) {
    for (int64_t turn = 0, count; turn < n; turn++) {
        begin_turn(LOCK, actor);
        MPI_Get(&count, 1, MPI_INT64_T, actor->target, actor->displacement, 1, MPI_INT64_T,
                actor->window);
        end_turn(FLUSH, actor);
        count++;
        MPI_Put(&count, 1, MPI_INT64_T, actor->target, actor->displacement, 1, MPI_INT64_T,
                actor->window);
        end_turn(LOCK, actor);
    }
}

void take_turns(const Actor *actor, int64_t n) {
#define REPEAT(verb)                                                                               \
    case verb:                                                                                     \
        repeat(verb, actor, n);                                                                    \
        break;
    switch (cell.verb) {
        /* clang-format off */
        REPEAT(PUT) REPEAT(GET) REPEAT(ACC) REPEAT(GETACC) REPEAT(FOP)
        REPEAT(RPUT) REPEAT(RGET) REPEAT(RACC) REPEAT(RGETACC)
        /* clang-format on */
    case CAS:
        count_by_swapping(actor, n);
        break;
    default:
        count_under_lock(actor, n);
    }
}
