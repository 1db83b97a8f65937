/* The cells about having windows and regions, with `windows` or `regions` others alive:
 *
 *     open     makes and frees a window of n bytes
 *     attach   attaches and detaches n bytes, in the gaps between the regions in turn
 *     alloc    MPI_Alloc_mem and MPI_Free_mem of n bytes
 *     visit    puts 8 bytes into each window or region in a drawn order, with a flush after each */
#include "wide.h"

/* A region has a page to itself, so that no peer merges neighbours. */
enum { PART = 64, PAGE = 4096, SPACING = 2 * PAGE };

typedef struct {
    MPI_Win window;
    char *base;
    MPI_Aint displacement;
} Place;

static Place *places;
static int count, *order;
/* What a dynamic window's regions are cut from, or else what `open` brings. */
static char *arena;
static MPI_Aint arena_displacement;
static MPI_Win dynamic;

/* Proves, outside the time, that what was made last works. */
static bool carries_a_word(MPI_Win window, const char *base, MPI_Aint displacement, int64_t word) {
    if (rank == ORIGIN) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, TARGET, 0, window);
        MPI_Put(&word, 1, MPI_INT64_T, TARGET, displacement, 1, MPI_INT64_T, window);
        MPI_Win_unlock(TARGET, window);
    }
    meet();
    bool right = true;
    if (rank == TARGET) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, TARGET, 0, window);
        right = memcmp(base, &word, sizeof word) == 0;
        MPI_Win_unlock(TARGET, window);
    }
    meet();
    return right;
}

static double open_batch(int64_t n) {
    MPI_Win made;
    meet();
    double begin = now();
    for (int64_t turn = 0; turn < n; turn++)
        close_window(cell.memory, open_window(cell.memory, arena, cell.n, &made), &made);
    double seconds = now() - begin;
    if (n > 1)
        return seconds;
    char *base = open_window(cell.memory, arena, cell.n, &made);
    bool right = carries_a_word(made, base, first_displacement(cell.memory, base, TARGET), 42);
    close_window(cell.memory, base, &made);
    return right ? seconds : NAN;
}

static double attach_batch(int64_t n) {
    meet();
    double begin = now();
    for (int64_t turn = 0, next = 0; rank == TARGET && turn < n; turn++) {
        char *gap = arena + (size_t)order[next] * SPACING + PAGE;
        MPI_Win_attach(dynamic, gap, cell.n);
        MPI_Win_detach(dynamic, gap);
        next = next + 1 < count ? next + 1 : 0;
    }
    double seconds = rank == TARGET ? now() - begin : 0;
    MPI_Win_attach(dynamic, arena + PAGE, cell.n);
    meet();
    bool right = carries_a_word(dynamic, arena + PAGE, arena_displacement + PAGE, n);
    MPI_Win_detach(dynamic, arena + PAGE);
    greatest(&seconds, 1);
    return right ? seconds : NAN;
}

static double alloc_batch(int64_t n) {
    bool right = true;
    double begin = now();
    for (int64_t turn = 0; rank == ORIGIN && turn < n; turn++) {
        volatile char *memory = obtain(ALLOC_MEM, cell.n);
        memory[0] = 1;
        memory[cell.n - 1] = 2;
        right &= memory[0] == 1;
        release(ALLOC_MEM, (void *)memory);
    }
    return right ? now() - begin : NAN;
}

/* Takes or gives up a shared lock on the target, in each window. */
static void hold_all(bool hold) {
    for (int index = 0; index < (cell.regions ? 1 : count); index++) {
        if (hold) {
            MPI_Win_lock(MPI_LOCK_SHARED, TARGET, 0, places[index].window);
            MPI_Win_flush(TARGET, places[index].window);
        } else {
            MPI_Win_unlock(TARGET, places[index].window);
        }
    }
}

static double visit_batch(int64_t n) {
    static int64_t stamp;
    double seconds = 0;
    stamp += count;
    if (rank == ORIGIN) {
        hold_all(true);
        double begin = now();
        for (int64_t turn = 0; turn < n; turn++)
            for (int next = 0; next < count; next++) {
                const Place *place = &places[order[next]];
                int64_t word = stamp + order[next];
                MPI_Put(&word, 1, MPI_INT64_T, TARGET, place->displacement, 1, MPI_INT64_T,
                        place->window);
                MPI_Win_flush(TARGET, place->window);
            }
        seconds = now() - begin;
        hold_all(false);
    }
    meet();
    bool right = true;
    if (rank == TARGET) {
        hold_all(true);
        for (int index = 0; index < count; index++)
            right &= *(int64_t *)places[index].base == stamp + index;
        hold_all(false);
    }
    return right ? seconds : NAN;
}

static void make_regions(void) {
    arena = obtain(cell.memory, (size_t)count * SPACING);
    arena_displacement = first_displacement(cell.memory, arena, TARGET);
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &dynamic);
    for (int next = 0; next < count; next++) {
        size_t offset = (size_t)order[next] * SPACING;
        places[order[next]] = (Place){dynamic, arena + offset, arena_displacement + offset};
        if (rank == TARGET)
            MPI_Win_attach(dynamic, arena + offset, PART);
    }
}

static void drop_regions(void) {
    for (int index = 0; rank == TARGET && index < count; index++)
        MPI_Win_detach(dynamic, places[index].base);
    MPI_Win_free(&dynamic);
}

static void make_windows(void) {
    arena = obtain(cell.memory, cell.n);
    for (Place *place = places; place < places + count; place++) {
        place->base = open_window(cell.memory, obtain(cell.memory, PART), PART, &place->window);
        place->displacement = first_displacement(cell.memory, place->base, TARGET);
    }
}

static void drop_windows(void) {
    for (Place *place = places; place < places + count; place++) {
        close_window(cell.memory, place->base, &place->window);
        release(cell.memory, place->base);
    }
}

void measure_lifetime(const char *name) {
    require(cell.regions ? is_dynamic(cell.memory) && cell.n <= PAGE : cell.verb != ATTACH,
            "regions need a dynamic window and at most a page, and an attach needs regions");
    count = cell.regions ? cell.regions : cell.windows;
    places = calloc(count + 1, sizeof *places);
    order = calloc(count + 1, sizeof *order);
    for (int index = 0; index < count; index++) {
        int other = draw(index + 1);
        order[index] = order[other];
        order[other] = index;
    }
    (cell.regions ? make_regions : make_windows)();
    meet();
    show_life();
    Batch *batches[] = {open_batch, attach_batch, alloc_batch, visit_batch};
    measure(name, batches[cell.verb - OPEN], cell.verb == VISIT ? count : 1);
    (cell.regions ? drop_regions : drop_windows)();
    show_life();
    release(cell.memory, arena);
    free(places);
    free(order);
}
