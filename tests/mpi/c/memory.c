/* The kinds of memory that a program may expose, and that they stay what they were. 2 ranks. */
#include "check.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static MPI_Win expose(void *base, MPI_Aint bytes) {
    MPI_Win win;
    MPI_Win_create(base, bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    return win;
}

/* Adds to an int of the next rank, which is at `offset` there and at `mine` here. */
static void exchange(MPI_Win win, MPI_Aint offset, void *mine) {
    int value = 100, amount = rank + 1;
    memcpy(mine, &value, sizeof value);
    MPI_Win_fence(0, win);
    MPI_Accumulate(&amount, 1, MPI_INT, next, offset, 1, MPI_INT, MPI_SUM, win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    memcpy(&value, mine, sizeof value);
    CHECK_EQ(value, 101 + previous);
}

static void stack_static_and_misaligned_memory(void) {
    static char in_data[64];
    char on_stack[64], *bases[] = {in_data, on_stack, on_stack + 3};
    for (int i = 0; i < LENGTH(bases); i++) {
        MPI_Win win = expose(bases[i], 32);
        exchange(win, 28, bases[i] + 28);
        MPI_Win_free(&win);
    }
}

static void file_mapping_stays_backed_by_its_file(void) {
    FILE *file = tmpfile();
    CHECK(file && ftruncate(fileno(file), 4096) == 0);
    char *base = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, fileno(file), 0);
    CHECK(base != MAP_FAILED);
    MPI_Win win = expose(base, 4096);
    exchange(win, 8, base + 8);
    int stored;
    CHECK_EQ(pread(fileno(file), &stored, sizeof stored, 8), sizeof stored);
    CHECK_EQ(stored, 101 + previous);
    MPI_Win_free(&win);
    munmap(base, 4096);
    fclose(file);
}

static void heap_stays_private_after_a_fork(void) {
    struct window w = open_window(CREATE, 1 << 20, MPI_COMM_WORLD);
    volatile int *middle = (int *)w.base + 100000;
    *middle = 7;
    pid_t child = fork();
    if (child == 0) _exit(++*middle);
    int status;
    CHECK_EQ(waitpid(child, &status, 0), child);
    CHECK(WIFEXITED(status) && WEXITSTATUS(status) == 8);
    CHECK_EQ(*middle, 7);
    exchange(w.win, 0, w.base);
    close_window(&w);
}

/* Rank 0 has MPI_Alloc_mem memory and rank 1 the heap, so that each window mixes two routes. */
static void windows_may_overlap(void) {
    enum { ROUNDS = 500 };
    long *base = calloc(64, 1), one = 1;
    void *heap = base;
    if (rank == 0) MPI_Alloc_mem(64, MPI_INFO_NULL, &base);
    base[3] = 0;
    MPI_Win wins[] = {expose(base, 64), expose(base + 2, 16)};
    MPI_Aint offsets[] = {24, 8};
    MPI_Win_lock_all(0, wins[rank]);
    for (int i = 0; i < ROUNDS; i++)
        for (int target = 0; target < ranks; target++)
            MPI_Accumulate(&one, 1, MPI_LONG, target, offsets[rank], 1, MPI_LONG, MPI_SUM, wins[rank]);
    MPI_Win_unlock_all(wins[rank]);
    MPI_Win_free(&wins[0]);
    MPI_Win_free(&wins[1]);
    CHECK_EQ(base[3], 2 * ROUNDS);
    if (rank == 0) MPI_Free_mem(base);
    free(heap);
}

static void alloc_mem_gives_aligned_separate_blocks(void) {
    MPI_Aint sizes[] = {0, 1, 24, 4096, 100000, 5 << 20};
    char *blocks[LENGTH(sizes)], *aligned;
    for (int i = 0; i < LENGTH(sizes); i++) {
        MPI_Alloc_mem(sizes[i], MPI_INFO_NULL, &blocks[i]);
        if (sizes[i] >= 16) CHECK_EQ((uintptr_t)blocks[i] % _Alignof(max_align_t), 0);
        if (sizes[i]) memset(blocks[i], i, sizes[i]);
    }
    for (int i = 0; i < LENGTH(sizes); i++) {
        if (sizes[i]) CHECK(blocks[i][0] == i && blocks[i][sizes[i] - 1] == i);
        MPI_Free_mem(blocks[i]);
    }

    MPI_Info info = INFO("mpi_minimum_memory_alignment", "65536");
    MPI_Alloc_mem(100, info, &aligned);
    CHECK_EQ((uintptr_t)aligned % 65536, 0);
    MPI_Free_mem(aligned);
    MPI_Info_free(&info);
}

static long page_faults(void) {
    struct rusage usage;
    CHECK_EQ(getrusage(RUSAGE_SELF, &usage), 0);
    return usage.ru_minflt;
}

/* Runtimes take a buffer around a single operation, and count on it being as cheap as malloc's. */
static void alloc_mem_reuses_pages(void) {
    enum { BYTES = 1 << 20, ROUNDS = 100 };
    char *blocks[2];
    long before = 0;
    for (int round = 0; round < ROUNDS; round++) {
        if (round == 1) before = page_faults();
        MPI_Aint bytes = BYTES - 1000 * round;
        for (int i = 0; i < 2; i++) MPI_Alloc_mem(bytes, MPI_INFO_NULL, &blocks[i]), memset(blocks[i], i, bytes);
        for (int i = 0; i < 2; i++) CHECK(blocks[i][0] == i && blocks[i][bytes - 1] == i), MPI_Free_mem(blocks[i]);
    }
    /* New pages in every round would be 50,000 faults. */
    CHECK(page_faults() - before < 2000);

    /* Of two neighbours, at most one happens to be aligned. */
    MPI_Info info = INFO("mpi_minimum_memory_alignment", "4194304");
    for (int i = 0; i < 2; i++) MPI_Alloc_mem(BYTES, info, &blocks[i]);
    for (int i = 0; i < 2; i++) CHECK((uintptr_t)blocks[i] % (4 << 20) == 0), MPI_Free_mem(blocks[i]);
    MPI_Info_free(&info);
}

/* Regions come and go, and addresses are used again, so whatever an origin remembers goes stale. */
static void regions_can_be_replaced(const char *collective) {
    enum { REGIONS = 40 };
    MPI_Info info = INFO("coll_attach", collective);
    MPI_Win win;
    MPI_Win_create_dynamic(info, MPI_COMM_WORLD, &win);
    MPI_Info_free(&info);
    for (int round = 0; round < 3; round++) {
        char *regions[REGIONS];
        MPI_Aint mine[REGIONS], theirs[REGIONS], bytes = 64 << (4 * round);
        for (int i = 0; i < REGIONS; i++) {
            if ((i + round) % 2)
                MPI_Alloc_mem(bytes, MPI_INFO_NULL, &regions[i]);
            else
                regions[i] = malloc(bytes);
            MPI_Win_attach(win, regions[i], bytes);
            MPI_Get_address(regions[i], &mine[i]);
        }
        MPI_Sendrecv(mine, REGIONS, MPI_AINT, previous, 0, theirs, REGIONS, MPI_AINT, next, 0, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
        for (int i = 0; i < REGIONS; i++) {
            exchange(win, MPI_Aint_add(theirs[i], bytes - 4), regions[i] + bytes - 4);
            MPI_Win_detach(win, regions[i]);
            (i + round) % 2 ? (void)MPI_Free_mem(regions[i]) : free(regions[i]);
        }
    }
    MPI_Win_free(&win);
}

int main(void) {
    start(MPI_THREAD_SINGLE);
    CHECK_EQ(ranks, 2);
    stack_static_and_misaligned_memory();
    file_mapping_stays_backed_by_its_file();
    heap_stays_private_after_a_fork();
    windows_may_overlap();
    alloc_mem_gives_aligned_separate_blocks();
    alloc_mem_reuses_pages();
    regions_can_be_replaced("false");
    regions_can_be_replaced("true");
    return finish();
}
