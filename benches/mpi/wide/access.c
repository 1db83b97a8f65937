/* Sets up, times and checks a cell that reaches into one window.
 *
 * Every batch starts from known contents. Afterwards each origin checks what it fetched last, and
 * each target every byte, also those that should not have changed. */
#include "wide.h"

#include <pthread.h>

/* Enough for any cell in a crowd. */
enum { KEPT_BYTES = 1 << 20, MOST_THREADS = 2 };

static struct {
    MPI_Win window;
    Memory memory;
    char *base;
} kept;
static Actor actor;
/* Where operations land on this rank. */
static char *exposed;

void (*timed_turns)(const Actor *actor, int64_t n) = take_turns;

/* Each cell gets a new window, so that its time does not depend on which ran before it. Only a
 * crowd keeps one, because a host that never yields takes a second to make it. */
static void provide_window(size_t bytes) {
    require(!crowded || bytes <= KEPT_BYTES, "the cell is too large for a crowd");
    if (crowded && kept.base && kept.memory == cell.memory)
        return;
    close_kept_window();
    bytes = crowded ? KEPT_BYTES : bytes;
    kept.memory = cell.memory;
    kept.base = open_window(cell.memory, obtain(cell.memory, bytes), bytes, &kept.window);
}

void close_kept_window(void) {
    if (kept.base) {
        close_window(kept.memory, kept.base, &kept.window);
        release(kept.memory, kept.base);
    }
    kept.base = NULL;
}

typedef struct {
    Actor actor;
    int64_t turns;
    double begin, end;
} Shift;
static atomic_int threads_ready;

/* Threads begin together, so that starting one is no part of the time. */
static void *work_shift(void *argument) {
    Shift *shift = argument;
    for (threads_ready++; threads_ready < cell.threads;)
        sched_yield();
    shift->begin = now();
    timed_turns(&shift->actor, shift->turns);
    shift->end = now();
    return NULL;
}

/* Returns when this rank's first thread began, and when its last one ended. */
static Shift work(int64_t n) {
    Shift first = {.actor = actor, .turns = n}, second = first;
    pthread_t thread;
    threads_ready = 0;
    if (cell.threads == 1) {
        work_shift(&first);
        return first;
    }
    second.actor.source += cell.batch * origin_layout.bytes;
    second.actor.result += cell.batch * origin_layout.bytes;
    second.actor.displacement += cell.who == HOT ? 0 : cell.batch * target_layout.bytes;
    require(pthread_create(&thread, NULL, work_shift, &second) == 0, "cannot start a thread");
    work_shift(&first);
    pthread_join(thread, NULL);
    return (Shift){.begin = fmin(first.begin, second.begin), .end = fmax(first.end, second.end)};
}

/* Opens the epoch that surrounds a batch, outside its time. */
static void enter(void) {
    if (cell.sync == FENCE)
        MPI_Win_fence(MPI_MODE_NOPRECEDE, actor.window);
    if (cell.sync > BUSY || !actor.issues)
        return;
    if (cell.sync == FLUSH_ALL || cell.sync == FLUSH_LOCAL_ALL)
        MPI_Win_lock_all(0, actor.window);
    else
        MPI_Win_lock(MPI_LOCK_SHARED, actor.target, 0, actor.window);
    MPI_Win_flush(actor.target, actor.window);
}

static void leave(void) {
    if (cell.sync == FENCE)
        MPI_Win_fence(MPI_MODE_NOSUCCEED, actor.window);
    else if (actor.issues && (cell.sync == FLUSH_ALL || cell.sync == FLUSH_LOCAL_ALL))
        MPI_Win_unlock_all(actor.window);
    else if (actor.issues && cell.sync <= BUSY)
        MPI_Win_unlock(actor.target, actor.window);
}

static double batch(int64_t n) {
    bool checks_result = actor.issues && fetches(cell.verb), together = cell.who >= RING;
    if (actor.exposes) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, actor.window);
        reset_target(exposed);
        MPI_Win_unlock(rank, actor.window);
    }
    if (checks_result)
        reset_result();
    meet();
    enter();
    if (together || cell.sync == BUSY)
        meet();

    Shift shift = actor.issues || cell.sync >= FENCE ? work(n) : (Shift){.turns = 0};

    if (cell.sync == BUSY && rank == ORIGIN)
        MPI_Send(NULL, 0, MPI_BYTE, TARGET, 0, MPI_COMM_WORLD);
    else if (cell.sync == BUSY)
        compute_until_told();
    if (together)
        meet();
    leave();
    meet();
    double seconds = together ? span(shift.begin, shift.end) : shift.end - shift.begin;
    if (actor.exposes || checks_result)
        predict(cell.who == HOT ? n * ranks * cell.threads : n);
    bool right = !checks_result || result_is_right();
    if (actor.exposes) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, actor.window);
        right &= target_is_right(exposed);
        MPI_Win_unlock(rank, actor.window);
    }
    return right ? seconds : NAN;
}

/* The same copies and arithmetic with no library, and a fence after a turn that has stored. */
static double local_batch(int64_t n) {
    if (rank != ORIGIN)
        return 0;
    bool fetching = fetches(cell.verb), storing = cell.op != NO_OP;
    size_t count = (size_t)cell.n * cell.batch;
    reset_target(exposed);
    if (fetching)
        reset_result();
    double begin = now();
    for (int64_t turn = 0; turn < n; turn++) {
        if (fetching)
            fetch_locally(result, exposed, count);
        if (storing) {
            apply_locally(exposed, source, count);
            atomic_thread_fence(memory_order_seq_cst);
        }
    }
    double seconds = now() - begin;
    predict(n);
    return target_is_right(exposed) && (!fetching || result_is_right()) ? seconds : NAN;
}

static MPI_Group group_of(int member) {
    MPI_Group world, group;
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_incl(world, 1, &member, &group);
    MPI_Group_free(&world);
    return group;
}

void measure_access(const char *name) {
    require(cell.threads <= MOST_THREADS, "too many threads");
    Pattern who = cell.local ? SELF : cell.who;
    actor.target = who == RING ? (rank + 1) % ranks : who == SELF ? ORIGIN : TARGET;
    actor.issues = who >= RING || rank == ORIGIN;
    actor.exposes = who == RING || rank == actor.target;
    plan_layouts();
    prepare_data(actor.issues);
    /* Whole pages, so that parts which lie back to back are aligned alike. */
    size_t bytes = ((actor.exposes ? target_bytes() : 0) + cell.at + 3 * GUARD - 1) / GUARD * GUARD;
    if (cell.local) {
        char *memory = page_aligned(bytes);
        exposed = memory + GUARD + cell.at;
        measure(name, local_batch, cell.batch);
        free(memory);
    } else {
        provide_window(bytes);
        exposed = kept.base + GUARD + cell.at;
        actor.window = kept.window;
        actor.displacement =
            first_displacement(cell.memory, kept.base, actor.target) + GUARD + cell.at;
        actor.source = source;
        actor.result = result;
        actor.origins = group_of((rank + ranks - 1) % ranks);
        actor.targets = group_of(actor.target);
        measure(name, batch, cell.batch * cell.threads * (who >= RING ? ranks : 1));
        MPI_Group_free(&actor.origins);
        MPI_Group_free(&actor.targets);
        if (!crowded)
            close_kept_window();
    }
    drop_data();
    drop_layouts();
}
