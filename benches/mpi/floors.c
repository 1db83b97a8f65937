/* Times what the machine itself takes for the steps that any library's operations are made of.
 * MPI only places the two processes and introduces them. A refused system call shows as "wrong".
 *
 * A name is STEP or STEP/BYTES. */
#define _GNU_SOURCE
#include "measure.h"

#include <sys/prctl.h>
#include <sys/uio.h>
#include <unistd.h>

enum { CHUNK = 16 * 1024, CHUNKS = 8, IN_LINE = 56 };

typedef struct {
    const char *name;
    /* Returns whether it worked. */
    bool (*work)(int64_t n);
    bool on_both_ranks;
} Floor;

static const Floor *chosen;
static size_t bytes;
static struct {
    _Alignas(128) _Atomic int64_t count;
    char data[IN_LINE];
    _Alignas(128) _Atomic int64_t taken;
    _Alignas(4096) char chunks[CHUNKS][CHUNK];
} *shared;
static _Atomic int64_t *line;
static char *from, *to;
static struct {
    pid_t pid;
    char *buffer;
} target;

static bool store_and_fence(int64_t n) {
    for (int64_t turn = 1; turn <= n; turn++) {
        atomic_store_explicit(line, turn, memory_order_relaxed);
        atomic_thread_fence(memory_order_seq_cst);
    }
    return *line == n;
}

static bool locked_add(int64_t n) {
    for (int64_t turn = 0; turn < n; turn++)
        atomic_fetch_add(line, 1);
    return *line == n;
}

static bool copy(int64_t n) {
    for (int64_t turn = 0; turn < n; turn++) {
        memcpy(to, from, bytes);
        /* Keeps the compiler from dropping all copies but the last. */
        __asm__ volatile("" ::: "memory");
    }
    return to[bytes - 1] == from[bytes - 1];
}

static bool bounce_line(int64_t n) {
    bounce(line, 0, n);
    return true;
}

static bool write_across(int64_t n) {
    struct iovec local = {from, bytes}, remote = {target.buffer, bytes};
    for (int64_t turn = 0; turn < n; turn++)
        if (process_vm_writev(target.pid, &local, 1, &remote, 1, 0) != (ssize_t)bytes)
            return false;
    return true;
}

/* The least that a target's help can cost: data and count in one line, which comes back. */
static void relay_in_line(int64_t n) {
    for (int64_t count = rank; count < 2 * n; count += 2) {
        spin_until(line, count);
        memcpy(rank == ORIGIN ? shared->data : to, rank == ORIGIN ? from : shared->data, bytes);
        /* Pairs with the other rank's load in `spin_until`, and hands it the data. */
        atomic_store_explicit(line, count + 1, memory_order_release);
    }
}

/* The origin copies into shared chunks while the target copies out, and waits for the last. */
static void relay_in_chunks(int64_t n) {
    int64_t count = 0;
    for (int64_t turn = 0; turn < n; turn++) {
        for (size_t at = 0; at < bytes; at += CHUNK, count++) {
            size_t length = bytes - at < CHUNK ? bytes - at : CHUNK;
            char *chunk = shared->chunks[count % CHUNKS];
            if (rank == TARGET)
                spin_until(line, count + 1);
            else if (at >= CHUNKS * CHUNK)
                spin_until(&shared->taken, count + 1 - CHUNKS);
            memcpy(rank == ORIGIN ? chunk : to + at, rank == ORIGIN ? from + at : chunk, length);
            /* Pairs with the other rank's load in `spin_until`, and hands it the chunk. */
            atomic_store_explicit(rank == ORIGIN ? line : &shared->taken, count + 1,
                                  memory_order_release);
        }
        if (rank == ORIGIN)
            spin_until(&shared->taken, count);
    }
}

static bool relay(int64_t n) {
    (bytes <= IN_LINE ? relay_in_line : relay_in_chunks)(n);
    return rank == ORIGIN || to[bytes - 1] == 1;
}

static const Floor FLOORS[] = {
    {"store-fence", store_and_fence, false},
    {"locked-add", locked_add, false},
    {"copy", copy, false},
    {"cache-line", bounce_line, true},
    {"vm-write", write_across, false},
    {"relay", relay, true},
};

static double batch(int64_t n) {
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == ORIGIN)
        *line = shared->taken = 0;
    MPI_Barrier(MPI_COMM_WORLD);
    double begin = now();
    bool worked = (rank == TARGET && !chosen->on_both_ranks) || chosen->work(n);
    return worked ? now() - begin : NAN;
}

static void run(const char *name) {
    char step[32] = "";
    bytes = 1;
    sscanf(name, "%31[^/]/%zu", step, &bytes);
    for (chosen = FLOORS; strcmp(chosen->name, step) != 0; chosen++)
        require(chosen + 1 < FLOORS + LENGTH(FLOORS), "no such floor");
    from = rank == ORIGIN ? memset(page_aligned(bytes), 1, bytes) : NULL;
    to = rank == TARGET || chosen->work == copy ? page_aligned(bytes) : NULL;
    target.pid = getpid();
    target.buffer = to;
    MPI_Bcast(&target, sizeof target, MPI_BYTE, TARGET, MPI_COMM_WORLD);
    measure(name, batch, 1);
    free(from);
    free(to);
}

int main(int argc, char **argv) {
    start(&argc, &argv);
    shared = map_shared(sizeof *shared);
    line = &shared->count;
    /* Under Yama, lets the launcher's other child in. Elsewhere it fails and is not needed. */
    prctl(PR_SET_PTRACER, getppid());
    for (int index = 2; index < argc; index++)
        run(argv[index]);
    MPI_Finalize();
}
