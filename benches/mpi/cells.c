/* Times one-sided operations in plain MPI. A name is FLAVOR/CELL.
 *
 * Every batch starts from a window of known contents. Afterwards the origin has checked all that it
 * fetched, and the target checks every word, also those that should not have changed. */
#include "measure.h"
#include "memory.h"

/* A window holds WORDS words, or its cell's if those are more, and then a guard. */
enum { WORDS = 32768, GUARD_WORDS = 8, SMALL_WINDOW_BYTES = 4096 };

typedef union {
    int64_t integer;
    double real;
} Word;

/* What surrounds a batch, outside its time. */
typedef enum { NO_EPOCH, SHARED_LOCK, FENCES } Epoch;
/* What n turns do to each word that they touch. */
typedef enum { UNCHANGED, STAMPED, COPIED, ADDED } Effect;

typedef struct {
    const char *name;
    void (*origin)(int64_t n);
    /* Without one, the target waits in MPI_Barrier. */
    void (*target)(int64_t n);
    Epoch epoch;
    Effect effect;
    int words, stride;
    bool reals;
    int operations_per_turn;
} Cell;

static const Cell *cell;
static Memory flavor;
static MPI_Win window;
static MPI_Group other_rank;
static MPI_Datatype strided;
static Word *exposed, *source;
static int window_words;
static void *spare;
/* The displacement of the target's first word. */
static MPI_Aint base;
static bool fetched_wrong;

static int64_t initial(int index) { return 1000003 + index; }
static int64_t payload(int index) { return 1 + 3 * index; }

static Word word(int64_t value) {
    return cell->reals ? (Word){.real = value} : (Word){.integer = value};
}

static void put_word(const int64_t *value, int index) {
    MPI_Put(value, 1, MPI_INT64_T, TARGET, base + 8 * index, 1, MPI_INT64_T, window);
}

static void add_word(int index) {
    MPI_Accumulate(&source[index], 1, MPI_INT64_T, TARGET, base + 8 * index, 1, MPI_INT64_T,
                   MPI_SUM, window);
}

static void put_small(int64_t n) {
    for (int64_t turn = 1; turn <= n; turn++) {
        put_word(&turn, 0);
        MPI_Win_flush(TARGET, window);
    }
}

static void get_small(int64_t n) {
    for (int64_t turn = 0; turn < n; turn++) {
        int64_t value = 0;
        MPI_Get(&value, 1, MPI_INT64_T, TARGET, base, 1, MPI_INT64_T, window);
        MPI_Win_flush(TARGET, window);
        fetched_wrong |= value != initial(0);
    }
}

static void accumulate_small(int64_t n) {
    for (int64_t turn = 0; turn < n; turn++) {
        add_word(0);
        MPI_Win_flush(TARGET, window);
    }
}

static void fetch_and_add(int64_t n) {
    for (int64_t turn = 0; turn < n; turn++) {
        int64_t old = 0;
        MPI_Fetch_and_op(source, &old, MPI_INT64_T, TARGET, base, MPI_SUM, window);
        MPI_Win_flush(TARGET, window);
        fetched_wrong |= old != initial(0) + turn;
    }
}

static void compare_and_swap(int64_t n) {
    for (int64_t turn = 0; turn < n; turn++) {
        int64_t expected = initial(0) + turn, next = expected + 1, old = 0;
        MPI_Compare_and_swap(&next, &expected, &old, MPI_INT64_T, TARGET, base, window);
        MPI_Win_flush(TARGET, window);
        fetched_wrong |= old != expected;
    }
}

static void put_rate(int64_t n) {
    for (int64_t turn = 1; turn <= n; turn++) {
        for (int index = 0; index < cell->words; index++) {
            source[index].integer = turn + index;
            put_word(&source[index].integer, index);
        }
        MPI_Win_flush(TARGET, window);
    }
}

static void accumulate_rate(int64_t n) {
    for (int64_t turn = 0; turn < n; turn++) {
        for (int index = 0; index < cell->words; index++)
            add_word(index);
        MPI_Win_flush(TARGET, window);
    }
}

static void lock_put(int64_t n) {
    for (int64_t turn = 1; turn <= n; turn++) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, TARGET, 0, window);
        put_word(&turn, 0);
        MPI_Win_unlock(TARGET, window);
    }
}

static void put_large(int64_t n) {
    for (int64_t turn = 0; turn < n; turn++) {
        MPI_Put(source, cell->words, MPI_DOUBLE, TARGET, base, cell->words, MPI_DOUBLE, window);
        MPI_Win_flush(TARGET, window);
    }
}

/* Fetches into `source`, which nothing else in the cell reads. */
static void get_large(int64_t n) {
    for (int64_t turn = 0; turn < n; turn++) {
        MPI_Get(source, cell->words, MPI_DOUBLE, TARGET, base, cell->words, MPI_DOUBLE, window);
        MPI_Win_flush(TARGET, window);
    }
}

static void accumulate_large(int64_t n) {
    for (int64_t turn = 0; turn < n; turn++) {
        MPI_Accumulate(source, cell->words, MPI_DOUBLE, TARGET, base, cell->words, MPI_DOUBLE,
                       MPI_SUM, window);
        MPI_Win_flush(TARGET, window);
    }
}

static MPI_Datatype make_vector(void) {
    MPI_Datatype type;
    MPI_Type_vector(cell->words, 1, cell->stride, MPI_DOUBLE, &type);
    MPI_Type_commit(&type);
    return type;
}

static void put_strided(int64_t n) {
    for (int64_t turn = 0; turn < n; turn++) {
        MPI_Put(source, cell->words, MPI_DOUBLE, TARGET, base, 1, strided, window);
        MPI_Win_flush(TARGET, window);
    }
}

static void put_fresh_type(int64_t n) {
    for (int64_t turn = 0; turn < n; turn++) {
        MPI_Datatype type = make_vector();
        MPI_Put(source, cell->words, MPI_DOUBLE, TARGET, base, 1, type, window);
        MPI_Type_free(&type);
        MPI_Win_flush(TARGET, window);
    }
}

static void put_fence(int64_t n) {
    for (int64_t turn = 1; turn <= n; turn++) {
        if (rank == ORIGIN)
            put_word(&turn, 0);
        MPI_Win_fence(0, window);
    }
}

static void start_complete(int64_t n) {
    for (int64_t turn = 1; turn <= n; turn++) {
        MPI_Win_start(other_rank, 0, window);
        put_word(&turn, 0);
        MPI_Win_complete(window);
    }
}

static void post_wait(int64_t n) {
    for (int64_t turn = 0; turn < n; turn++) {
        MPI_Win_post(other_rank, 0, window);
        MPI_Win_wait(window);
    }
}

static void lock_accumulate(int64_t n) {
    for (int64_t turn = 0; turn < n; turn++) {
        MPI_Win_lock(MPI_LOCK_SHARED, TARGET, 0, window);
        add_word(0);
        MPI_Win_unlock(TARGET, window);
    }
    MPI_Send(NULL, 0, MPI_BYTE, TARGET, 0, MPI_COMM_WORLD);
}

static void compute(int64_t n) {
    (void)n;
    compute_until_told();
}

static void create_free(int64_t n) {
    for (int64_t turn = 0; turn < n; turn++) {
        MPI_Win made;
        close_window(flavor, open_window(flavor, spare, SMALL_WINDOW_BYTES, &made), &made);
    }
}

static const Cell CELLS[] = {
    {"put", put_small, NULL, SHARED_LOCK, STAMPED, 1, 1, false, 1},
    {"get", get_small, NULL, SHARED_LOCK, UNCHANGED, 1, 1, false, 1},
    {"acc", accumulate_small, NULL, SHARED_LOCK, ADDED, 1, 1, false, 1},
    {"fetch-add", fetch_and_add, NULL, SHARED_LOCK, ADDED, 1, 1, false, 1},
    {"cas", compare_and_swap, NULL, SHARED_LOCK, ADDED, 1, 1, false, 1},
    {"put-rate", put_rate, NULL, SHARED_LOCK, STAMPED, 64, 1, false, 64},
    {"acc-rate", accumulate_rate, NULL, SHARED_LOCK, ADDED, 64, 1, false, 64},
    {"lock-put", lock_put, NULL, NO_EPOCH, STAMPED, 1, 1, false, 1},
    {"put-4k", put_large, NULL, SHARED_LOCK, COPIED, 512, 1, true, 1},
    {"acc-4k", accumulate_large, NULL, SHARED_LOCK, ADDED, 512, 1, true, 1},
    {"put-256k", put_large, NULL, SHARED_LOCK, COPIED, WORDS, 1, true, 1},
    {"acc-256k", accumulate_large, NULL, SHARED_LOCK, ADDED, WORDS, 1, true, 1},
    {"strided", put_strided, NULL, SHARED_LOCK, COPIED, 1024, 2, true, 1},
    {"fence", put_fence, put_fence, FENCES, STAMPED, 1, 1, false, 1},
    {"pscw", start_complete, post_wait, NO_EPOCH, STAMPED, 1, 1, false, 1},
    {"create-free", create_free, create_free, NO_EPOCH, UNCHANGED, 1, 1, false, 1},
    {"busy", lock_accumulate, compute, NO_EPOCH, ADDED, 1, 1, false, 1},
    {"fresh-type", put_fresh_type, NULL, SHARED_LOCK, COPIED, 64, 2, true, 1},
    {"get-256k", get_large, NULL, SHARED_LOCK, UNCHANGED, WORDS, 1, true, 1},
    {"put-4m", put_large, NULL, SHARED_LOCK, COPIED, 16 * WORDS, 1, true, 1},
    {"get-4m", get_large, NULL, SHARED_LOCK, UNCHANGED, 16 * WORDS, 1, true, 1},
    {"put-64m", put_large, NULL, SHARED_LOCK, COPIED, 256 * WORDS, 1, true, 1},
    {"get-64m", get_large, NULL, SHARED_LOCK, UNCHANGED, 256 * WORDS, 1, true, 1},
};

static int64_t expected(int index, int64_t n) {
    /* Spares the long cells a division for each word. */
    int element = cell->stride > 1 ? index / cell->stride : index;
    bool touched = element * cell->stride == index && element < cell->words;
    switch (touched ? cell->effect : UNCHANGED) {
    case STAMPED:
        return n + element;
    case COPIED:
        return payload(element);
    case ADDED:
        return initial(index) + n * payload(element);
    default:
        return initial(index);
    }
}

static void reset_window(void) {
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, TARGET, 0, window);
    for (int index = 0; index < window_words; index++)
        exposed[index] = word(initial(index));
    MPI_Win_unlock(TARGET, window);
}

static bool window_is_right(int64_t n) {
    bool right = true;
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, TARGET, 0, window);
    for (int index = 0; index < window_words; index++)
        right &= exposed[index].integer == word(expected(index, n)).integer;
    MPI_Win_unlock(TARGET, window);
    return right;
}

/* A long get is checked outside its time, and wiped for the next batch. */
static void check_large_get(void) {
    for (int index = 0; index < cell->words; index++)
        fetched_wrong |= source[index].integer != word(initial(index)).integer;
    memset(source, 0, 8 * cell->words);
}

static double batch(int64_t n) {
    bool locks = cell->epoch == SHARED_LOCK && rank == ORIGIN;
    void (*work)(int64_t) = rank == ORIGIN ? cell->origin : cell->target;
    fetched_wrong = false;
    if (rank == TARGET)
        reset_window();
    MPI_Barrier(MPI_COMM_WORLD);
    if (locks) {
        MPI_Win_lock(MPI_LOCK_SHARED, TARGET, 0, window);
        MPI_Win_flush(TARGET, window);
    } else if (cell->epoch == FENCES) {
        MPI_Win_fence(MPI_MODE_NOPRECEDE, window);
    }

    double begin = now();
    if (work)
        work(n);
    double seconds = now() - begin;

    if (locks)
        MPI_Win_unlock(TARGET, window);
    else if (cell->epoch == FENCES)
        MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    MPI_Barrier(MPI_COMM_WORLD);
    if (work == get_large)
        check_large_get();
    return (rank == TARGET ? window_is_right(n) : !fetched_wrong) ? seconds : NAN;
}

static void choose(const char *name) {
    char memory[32] = "", work[32] = "";
    sscanf(name, "%31[^/]/%31s", memory, work);
    flavor = place_among(MEMORY_NAMES, memory);
    for (cell = CELLS; strcmp(cell->name, work) != 0; cell++)
        require(cell + 1 < CELLS + LENGTH(CELLS), "no such cell");
}

/* Each cell gets a new window, so that its time does not depend on which ran before it. */
static void run(const char *name) {
    choose(name);
    window_words = (cell->words > WORDS ? cell->words : WORDS) + GUARD_WORDS;
    int source_words = rank == ORIGIN ? cell->words : 1;
    source = page_aligned(8 * source_words);
    for (int index = 0; index < source_words; index++)
        source[index] = word(payload(index));
    strided = make_vector();
    spare = obtain(flavor, SMALL_WINDOW_BYTES);
    exposed = open_window(flavor, obtain(flavor, 8 * window_words), 8 * window_words, &window);
    base = first_displacement(flavor, exposed, TARGET);

    measure(name, batch, cell->operations_per_turn);

    close_window(flavor, exposed, &window);
    release(flavor, exposed);
    release(flavor, spare);
    free(source);
    MPI_Type_free(&strided);
}

int main(int argc, char **argv) {
    start(&argc, &argv);
    MPI_Group world;
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_excl(world, 1, &rank, &other_rank);
    for (int index = 2; index < argc; index++)
        run(argv[index]);
    MPI_Group_free(&other_rank);
    MPI_Group_free(&world);
    MPI_Finalize();
}
