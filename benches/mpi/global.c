/* Collective allocation, hand-offs and global pointers. A name is FLAVOR/CELL, where the memory of
 * "allocate" is the library's and that of "create" the program's.
 *
 * With -DFARSIDE it uses farside.h. Without, it does the same work in the usual way of plain MPI. */
#include "measure.h"

#ifdef FARSIDE
#include <farside.h>
#endif

/* A part, in words. A flag or a counter shares a cache line with the first data, and not the other. */
enum { FLAG = 0, NEAR = 1, APART = 64, LONG = 512, WORDS = APART + LONG, RATE = 64 };

typedef struct {
    const char *name;
    bool (*work)(int64_t n);
    int per_turn;
    /* A hand-off's first word and length, or an allocation's words. */
    int64_t first, words;
} Cell;

static const Cell *chosen;
static MPI_Win window;
static int64_t *exposed, source[LONG];

#ifdef FARSIDE
static farside_team_t team;
/* This rank's part of a segment, and the other rank's first word. */
static int64_t *part;
static farside_gptr_t theirs;

static inline void must(int code) { require(code == MPI_SUCCESS, "a call of farside.h failed"); }

static inline farside_gptr_t word(farside_gptr_t pointer, int64_t index) {
    pointer.offset += 8 * index;
    return pointer;
}

static bool allocate_and_free(int64_t n) {
    for (int64_t turn = 1; turn <= n; turn++) {
        farside_gptr_t segment;
        must(farside_segment_alloc(team, 8 * chosen->words, 0, &segment));
        if (turn == n) {
            farside_gptr_t last = word(farside_gptr_with_unit(segment, 1 - rank), chosen->words - 1);
            int64_t found = 0;
            must(farside_put(&n, 1, MPI_INT64_T, last, 1, MPI_INT64_T));
            must(farside_get(&found, 1, MPI_INT64_T, last, 1, MPI_INT64_T));
            require(found == n, "a new segment lost a word");
        }
        must(farside_segment_free(segment));
    }
    return true;
}

static void produce(int64_t turn) {
    (void)turn;
    must(farside_put_notify(source, chosen->words, MPI_INT64_T, word(theirs, chosen->first),
                            chosen->words, MPI_INT64_T, word(theirs, FLAG)));
}

static const volatile int64_t *consume(int64_t turn) {
    static farside_gptr_t own;
    if (turn == 1)
        own = farside_gptr_with_unit(theirs, rank);
    must(farside_counter_wait(word(own, FLAG), turn));
    return part;
}
#else
static MPI_Win dynamic;
/* Whether the host needs a call in order to serve the other rank. */
static bool needs_progress;

/* A shared window, attached to a dynamic one, and an all-gather of addresses. */
static bool allocate_and_free(int64_t n) {
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &dynamic);
    MPI_Win_lock_all(0, dynamic);
    for (int64_t turn = 1; turn <= n; turn++) {
        MPI_Win shared;
        MPI_Aint address, addresses[2];
        int64_t *base;
        MPI_Win_allocate_shared(8 * chosen->words, 8, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &shared);
        MPI_Win_attach(dynamic, base, 8 * chosen->words);
        MPI_Get_address(base, &address);
        MPI_Allgather(&address, 1, MPI_AINT, addresses, 1, MPI_AINT, MPI_COMM_WORLD);
        if (turn == n) {
            MPI_Put(&n, 1, MPI_INT64_T, 1 - rank, addresses[1 - rank] + 8 * (chosen->words - 1), 1,
                    MPI_INT64_T, dynamic);
            MPI_Win_flush(1 - rank, dynamic);
            MPI_Barrier(MPI_COMM_WORLD);
            MPI_Win_sync(dynamic);
            require(base[chosen->words - 1] == n, "a new segment lost a word");
        }
        MPI_Win_detach(dynamic, base);
        MPI_Win_free(&shared);
    }
    MPI_Win_unlock_all(dynamic);
    MPI_Win_free(&dynamic);
    return true;
}

/* Put, flush and a flag. Without the second flush, a host may never send the flag. */
static void produce(int64_t turn) {
    MPI_Put(source, chosen->words, MPI_INT64_T, 1 - rank, chosen->first, chosen->words, MPI_INT64_T, window);
    MPI_Win_flush(1 - rank, window);
    MPI_Put(&turn, 1, MPI_INT64_T, 1 - rank, FLAG, 1, MPI_INT64_T, window);
    MPI_Win_flush(1 - rank, window);
}

static const volatile int64_t *consume(int64_t turn) {
    const volatile int64_t *words = exposed;
    /* Where loads alone are enough they are the fastest, so those come first. */
    for (int polls = 0, arrived; words[FLAG] != turn; polls++)
        if (needs_progress || polls > 10000) {
            MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &arrived, MPI_STATUS_IGNORE);
            needs_progress |= turn == 1 && words[FLAG] == turn;
        }
    MPI_Win_sync(window);
    return words;
}
#endif

/* There and back, so that a turn is two hand-offs. */
static bool hand_off(int64_t n) {
    int64_t last = chosen->words - 1;
    bool right = true;
    for (int64_t turn = 1; turn <= n; turn++) {
        if (rank == TARGET)
            right &= consume(turn)[chosen->first + last] == turn;
        source[last] = turn;
        produce(turn);
        if (rank == ORIGIN)
            right &= consume(turn)[chosen->first + last] == turn;
    }
    return right;
}

/* The floor of a hand-off on one node. */
static bool pass_line(int64_t n) {
    int64_t from = *yardstick;
    MPI_Barrier(MPI_COMM_WORLD);
    bounce(yardstick, from, n);
    /* The next look at the cores expects the count that it left. */
    MPI_Barrier(MPI_COMM_WORLD);
    *yardstick = from;
    return true;
}

#ifdef FARSIDE
/* Defines a cell in which the origin does `turn` n times. It must then find `expected` in `found`. */
#define ACCESS(name, work, expected) \
    static bool name(int64_t n) { \
        int64_t found = 0, one = 1; \
        (void)one; \
        for (int64_t turn = 1; rank == ORIGIN && turn <= n; turn++) { \
            work; \
        } \
        return rank == TARGET || (expected); \
    }

static int64_t in_window(int64_t index) {
    int64_t found;
    MPI_Get(&found, 1, MPI_INT64_T, TARGET, index, 1, MPI_INT64_T, window);
    MPI_Win_flush(TARGET, window);
    return found;
}

static int64_t in_segment(int64_t index) {
    int64_t found;
    must(farside_get(&found, 1, MPI_INT64_T, word(theirs, index), 1, MPI_INT64_T));
    return found;
}

#define WORD 1, MPI_INT64_T
#define FLUSH MPI_Win_flush(TARGET, window)
#define EACH for (int64_t index = 0; index < RATE; index++)

ACCESS(window_put, MPI_Put(&turn, WORD, TARGET, 0, WORD, window); FLUSH, in_window(found) == n)
ACCESS(pointer_put, farside_put(&turn, WORD, theirs, WORD), in_segment(found) == n)
ACCESS(window_get, MPI_Get(&found, WORD, TARGET, WORDS - 1, WORD, window); FLUSH, found == -1)
ACCESS(pointer_get, farside_get(&found, WORD, word(theirs, WORDS - 1), WORD), found == -1)
ACCESS(window_add, MPI_Fetch_and_op(&one, &found, MPI_INT64_T, TARGET, 0, MPI_SUM, window); FLUSH, found == n - 1)
ACCESS(pointer_add, farside_fetch_and_op(&one, &found, MPI_INT64_T, theirs, MPI_SUM), found == n - 1)
ACCESS(window_rate, EACH MPI_Put(&turn, WORD, TARGET, index, WORD, window); FLUSH, in_window(found) == n)
ACCESS(pointer_rate, EACH farside_iput(&turn, WORD, word(theirs, index), WORD); farside_flush(theirs),
       in_segment(found) == n)
#endif

static const Cell CELLS[] = {
    {"alloc-4k", allocate_and_free, 1, 0, 512},
    {"alloc-256k", allocate_and_free, 1, 0, 32 << 10},
    {"alloc-16m", allocate_and_free, 1, 0, 2 << 20},
    {"hand-off", hand_off, 2, NEAR, 1},
    {"hand-off-apart", hand_off, 2, APART, 1},
    {"hand-off-4k", hand_off, 2, APART, LONG},
    {"line", pass_line, 2, 0, 0},
#ifdef FARSIDE
    {"window-put", window_put, 1, 0, 0},
    {"pointer-put", pointer_put, 1, 0, 0},
    {"window-get", window_get, 1, 0, 0},
    {"pointer-get", pointer_get, 1, 0, 0},
    {"window-fetch-add", window_add, 1, 0, 0},
    {"pointer-fetch-add", pointer_add, 1, 0, 0},
    {"window-put-rate", window_rate, RATE, 0, 0},
    {"pointer-put-rate", pointer_rate, RATE, 0, 0},
#endif
};

static void clear(int64_t *words) {
    memset(words, 0, 8 * WORDS);
    words[WORDS - 1] = -1;
}

static double batch(int64_t n) {
    clear(exposed);
#ifdef FARSIDE
    clear(part);
#endif
    MPI_Win_sync(window);
    MPI_Barrier(MPI_COMM_WORLD);
    double begin = now();
    bool worked = chosen->work(n);
    double seconds = now() - begin;
    MPI_Barrier(MPI_COMM_WORLD);
    return worked ? seconds : NAN;
}

int main(int argc, char **argv) {
    start(&argc, &argv);
#ifdef FARSIDE
    must(farside_team_create(MPI_COMM_WORLD, 0, &team));
#endif
    for (int index = 2; index < argc; index++) {
        const char *name = argv[index], *cell = strchr(name, '/');
        require(cell != NULL, "a name is FLAVOR/CELL");
        for (chosen = CELLS; strcmp(chosen->name, cell + 1) != 0; chosen++)
            require(chosen + 1 < CELLS + LENGTH(CELLS), "no such cell");

        int64_t *own = strncmp(name, "create/", 7) == 0 ? page_aligned(16 * WORDS) : NULL;
        if (own)
            MPI_Win_create(exposed = own, 8 * WORDS, 8, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
        else
            MPI_Win_allocate(8 * WORDS, 8, MPI_INFO_NULL, MPI_COMM_WORLD, &exposed, &window);
        MPI_Win_lock_all(MPI_MODE_NOCHECK, window);
#ifdef FARSIDE
        must(own ? farside_segment_register(team, own + WORDS, 8 * WORDS, &theirs)
                 : farside_segment_alloc(team, 8 * WORDS, 0, &theirs));
        must(farside_gptr_address(farside_gptr_with_unit(theirs, rank), (void **)&part));
        theirs = farside_gptr_with_unit(theirs, 1 - rank);
#else
        needs_progress = false;
#endif
        measure(name, batch, chosen->per_turn);
#ifdef FARSIDE
        must(own ? farside_segment_deregister(theirs) : farside_segment_free(theirs));
#endif
        MPI_Win_unlock_all(window);
        MPI_Win_free(&window);
        free(own);
    }
#ifdef FARSIDE
    must(farside_team_free(&team));
#endif
    MPI_Finalize();
    return 0;
}
