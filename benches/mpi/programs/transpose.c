/* Transposes a matrix of `size` rows and columns, of which each rank holds a band of rows. A step
 * puts one square to each rank between two fences, and the target's datatype turns it. */
#include "program.h"

enum { TILE = 8 };

static int band(void) { return size / ranks; }
static size_t bytes(void) { return (size_t)band() * size * sizeof(double); }

static void turn_by_hand(double *restrict to, const double *restrict from) {
    size_t n = size, side = band();
    for (size_t row = 0; row < side; row += TILE)
        for (size_t column = 0; column < side; column += TILE)
            for (size_t c = column; c < column + TILE; c++)
                for (size_t r = row; r < row + TILE; r++)
                    to[c * n + r] = from[r * n + c];
}

static void transpose(const double *matrix, MPI_Datatype square, MPI_Datatype turned) {
    if (!by_hand)
        MPI_Win_fence(MPI_MODE_NOPRECEDE, window);
    for (int shift = 0; shift < ranks; shift++) {
        int target = (rank + shift) % ranks;
        if (by_hand)
            turn_by_hand((double *)part_of(target) + rank * band(), matrix + target * band());
        else
            MPI_Put(matrix + target * band(), 1, square, target, rank * band() * sizeof(double), 1,
                    turned, window);
    }
    if (!by_hand)
        MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
}

static double run(int64_t steps) {
    require(size % (ranks * TILE) == 0, "the matrix does not divide among the ranks");
    MPI_Datatype square, column, turned;
    MPI_Type_vector(band(), band(), size, MPI_DOUBLE, &square);
    MPI_Type_vector(band(), 1, size, MPI_DOUBLE, &column);
    MPI_Type_create_hvector(band(), 1, sizeof(double), column, &turned);
    MPI_Type_commit(&square);
    MPI_Type_commit(&turned);
    size_t count = (size_t)band() * size;
    double *matrix = page_aligned(bytes()), *transposed = mine, seconds = 0;

    bool right = true;
    for (int64_t step = 0; step < steps; step++) {
        for (size_t index = 0; index < count; index++)
            matrix[index] = rank * count + index + step;
        /* So that waiting for the slower rank's arithmetic does not count as communication. */
        MPI_Barrier(MPI_COMM_WORLD);
        seconds -= now();
        transpose(matrix, square, turned);
        seconds += now();
        if (by_hand)
            MPI_Barrier(MPI_COMM_WORLD);
        for (int r = 0; r < band(); r++)
            for (int c = 0; c < size; c++)
                right &= transposed[(size_t)r * size + c] ==
                         (double)c * size + rank * band() + r + step;
    }

    free(matrix);
    MPI_Type_free(&square);
    MPI_Type_free(&column);
    MPI_Type_free(&turned);
    return outcome(seconds, right);
}

const Program TRANSPOSE = {"transpose", bytes, run};
