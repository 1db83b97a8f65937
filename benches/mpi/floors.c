/* Times what the machine itself takes for the steps that any library's operations are made of.
 * MPI only places the two processes and introduces them. A refused system call shows as "wrong". */
#define _GNU_SOURCE
#include "measure.h"

#include <sys/prctl.h>
#include <sys/uio.h>
#include <unistd.h>

enum { LARGE = 256 * 1024 };

typedef struct {
    const char *name;
    /* Returns whether it worked. */
    bool (*work)(int64_t n);
    bool on_both_ranks;
    size_t bytes;
} Floor;

static const Floor *chosen;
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
        memcpy(to, from, chosen->bytes);
        /* Keeps the compiler from dropping all copies but the last. */
        __asm__ volatile("" ::: "memory");
    }
    return to[chosen->bytes - 1] == from[chosen->bytes - 1];
}

static bool bounce_line(int64_t n) {
    bounce(line, 0, n);
    return true;
}

static bool write_across(int64_t n) {
    struct iovec local = {from, chosen->bytes}, remote = {target.buffer, chosen->bytes};
    for (int64_t turn = 0; turn < n; turn++)
        if (process_vm_writev(target.pid, &local, 1, &remote, 1, 0) != (ssize_t)chosen->bytes)
            return false;
    return true;
}

static const Floor FLOORS[] = {
    {"store-fence", store_and_fence, false, 0},
    {"locked-add", locked_add, false, 0},
    {"copy-4k", copy, false, 4096},
    {"copy-256k", copy, false, LARGE},
    {"cache-line", bounce_line, true, 0},
    {"vm-write", write_across, false, 8},
    {"vm-write-256k", write_across, false, LARGE},
};

static double batch(int64_t n) {
    if (rank == ORIGIN)
        *line = 0;
    MPI_Barrier(MPI_COMM_WORLD);
    double begin = now();
    bool worked = (rank == TARGET && !chosen->on_both_ranks) || chosen->work(n);
    return worked ? now() - begin : NAN;
}

int main(int argc, char **argv) {
    start(&argc, &argv);
    from = memset(page_aligned(LARGE), 1, LARGE);
    to = page_aligned(LARGE);

    MPI_Win window;
    MPI_Aint size;
    int unit;
    char *shared;
    MPI_Win_allocate_shared(4096, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &shared, &window);
    MPI_Win_shared_query(window, ORIGIN, &size, &unit, &shared);
    /* Well clear of whatever the library keeps next to it. */
    line = (_Atomic int64_t *)(shared + 2048);

    /* Under Yama, lets the launcher's other child in. Elsewhere it fails and is not needed. */
    prctl(PR_SET_PTRACER, getppid());
    target.pid = getpid();
    target.buffer = to;
    MPI_Bcast(&target, sizeof target, MPI_BYTE, TARGET, MPI_COMM_WORLD);

    for (int index = 2; index < argc; index++) {
        for (chosen = FLOORS; strcmp(chosen->name, argv[index]) != 0; chosen++)
            require(chosen + 1 < FLOORS + LENGTH(FLOORS), "no such floor");
        measure(chosen->name, batch, 1);
    }
    MPI_Win_free(&window);
    MPI_Finalize();
}
