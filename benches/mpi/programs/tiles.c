/* Multiplies matrices in tiles of `size` rows and columns. A rank takes a task from a shared counter,
 * gets two tiles, multiplies them and accumulates into a third, while the tiles' owners do the same.
 * A step is one whole product. */
#include "program.h"

/* Along each side of a matrix. Each rank holds a band of their rows. */
enum { TILES_A_SIDE = 4, TASKS = TILES_A_SIDE * TILES_A_SIDE * TILES_A_SIDE };
typedef enum { A, B, C, MATRICES } Matrix;

/* Follows the matrices on rank 0. By hand, a lock for each tile of C makes the additions atomic. */
typedef struct {
    _Atomic int64_t counter;
    struct {
        _Alignas(64) atomic_flag held;
    } locks[TILES_A_SIDE][TILES_A_SIDE];
} Control;

static MPI_Datatype tile_type;

static int side(void) { return TILES_A_SIDE * size; }
static int band(void) { return side() / ranks; }
static size_t start_of(Matrix matrix) { return (size_t)matrix * band() * side(); }
static size_t bytes(void) { return start_of(MATRICES) * sizeof(double) + sizeof(Control); }
static Control *control(void *part) { return (Control *)((double *)part + start_of(MATRICES)); }

static int owner_of(int row) { return row * size / band(); }
static size_t place_of(Matrix matrix, int row, int column) {
    return start_of(matrix) + (size_t)(row * size % band()) * side() + column * size;
}

static int64_t next_task(void) {
    if (by_hand)
        return atomic_fetch_add(&control(part_of(0))->counter, 1);
    int64_t one = 1, task;
    MPI_Fetch_and_op(&one, &task, MPI_INT64_T, 0, start_of(MATRICES) * sizeof(double), MPI_SUM,
                     window);
    MPI_Win_flush(0, window);
    return task;
}

static void get_tile(double *tile, Matrix matrix, int row, int column) {
    size_t place = place_of(matrix, row, column);
    if (!by_hand)
        MPI_Get(tile, size * size, MPI_DOUBLE, owner_of(row), place * sizeof(double), 1, tile_type,
                window);
    for (int r = 0; by_hand && r < size; r++)
        memcpy(tile + r * size, (double *)part_of(owner_of(row)) + place + r * side(),
               size * sizeof *tile);
}

static void add_tile(const double *restrict tile, int row, int column) {
    size_t place = place_of(C, row, column);
    if (!by_hand) {
        MPI_Accumulate(tile, size * size, MPI_DOUBLE, owner_of(row), place * sizeof(double), 1,
                       tile_type, MPI_SUM, window);
        MPI_Win_flush_local(owner_of(row), window);
        return;
    }
    atomic_flag *lock = &control(part_of(0))->locks[row][column].held;
    double *restrict sum = (double *)part_of(owner_of(row)) + place;
    /* Pairs with the release below, which publishes the last holder's sums. */
    while (atomic_flag_test_and_set_explicit(lock, memory_order_acquire)) {
    }
    for (int r = 0, n = size, stride = side(); r < n; r++)
        for (int c = 0; c < n; c++)
            sum[r * stride + c] += tile[r * n + c];
    atomic_flag_clear_explicit(lock, memory_order_release);
}

static void multiply(double *restrict c, const double *restrict a, const double *restrict b) {
    int n = size;
    memset(c, 0, n * n * sizeof *c);
    for (int i = 0; i < n; i++)
        for (int k = 0; k < n; k++)
            for (int j = 0; j < n; j++)
                c[i * n + j] += a[i * n + k] * b[k * n + j];
}

/* Returns the seconds spent communicating. */
static double work(int64_t tasks) {
    size_t count = (size_t)size * size;
    double *a = page_aligned(3 * count * sizeof *a), *b = a + count, *c = b + count;
    double seconds = -now();
    if (!by_hand)
        MPI_Win_lock_all(0, window);
    for (int64_t task; (task = next_task()) < tasks;) {
        int k = task / (TILES_A_SIDE * TILES_A_SIDE) % TILES_A_SIDE;
        int i = task / TILES_A_SIDE % TILES_A_SIDE, j = task % TILES_A_SIDE;
        get_tile(a, A, i, k);
        get_tile(b, B, k, j);
        if (!by_hand)
            MPI_Win_flush_local_all(window);
        seconds += now();
        multiply(c, a, b);
        seconds -= now();
        add_tile(c, i, j);
    }
    if (!by_hand)
        MPI_Win_unlock_all(window);
    seconds += now();
    free(a);
    return seconds;
}

static double run(int64_t steps) {
    require(TILES_A_SIDE % ranks == 0 && size % 4 == 0, "the tiles do not divide among the ranks");
    MPI_Type_vector(size, size, side(), MPI_DOUBLE, &tile_type);
    MPI_Type_commit(&tile_type);
    double *part = mine;
    int n = side(), first = rank * band();
    /* With A[i][k] = i + k and B[k][j] = k - j, the product has a closed form. */
    begin_local();
    memset(part, 0, bytes());
    for (int r = 0; r < band(); r++)
        for (int c = 0; c < n; c++) {
            part[start_of(A) + r * n + c] = first + r + c;
            part[start_of(B) + r * n + c] = first + r - c;
        }
    end_local();

    double seconds = work(steps * TASKS);

    bool right = true;
    double sum = n * (n - 1.0) / 2, squares = sum * (2 * n - 1) / 3;
    begin_local();
    for (int i = first; i < first + band(); i++)
        for (int j = 0; j < n; j++)
            right &= part[start_of(C) + (i - first) * n + j] ==
                     steps * (squares + (i - j) * sum - (double)n * i * j);
    end_local();
    MPI_Type_free(&tile_type);
    return outcome(seconds, right);
}

const Program TILES = {"tiles", bytes, run};
