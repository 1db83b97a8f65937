/* Jacobi relaxation on a periodic grid, with a cube of `size` points a side on each rank. A step
 * puts the six faces into the neighbours' halos, as subarrays between two fences. */
#include "program.h"

enum { AXES = 3 };

typedef struct {
    int neighbour;
    /* Where the face starts in this rank's cube, and the halo in the neighbour's. */
    int from[AXES], to[AXES], extent[AXES];
    MPI_Datatype from_type, to_type;
} Face;

static size_t points(void) { return (size_t)(size + 2) * (size + 2) * (size + 2); }
static size_t bytes(void) { return 2 * points() * sizeof(double); }
static size_t at(int x, int y, int z) { return ((size_t)x * (size + 2) + y) * (size + 2) + z; }

static MPI_Datatype subarray(const int *extent, const int *start) {
    MPI_Datatype type;
    MPI_Type_create_subarray(AXES, (int[]){size + 2, size + 2, size + 2}, extent, start,
                             MPI_ORDER_C, MPI_DOUBLE, &type);
    MPI_Type_commit(&type);
    return type;
}

static Face face_towards(MPI_Comm grid, int axis, int direction) {
    Face face = {.from = {1, 1, 1}, .to = {1, 1, 1}, .extent = {size, size, size}};
    int opposite;
    MPI_Cart_shift(grid, axis, direction, &opposite, &face.neighbour);
    face.extent[axis] = 1;
    face.from[axis] = direction > 0 ? size : 1;
    face.to[axis] = direction > 0 ? 0 : size + 1;
    face.from_type = subarray(face.extent, face.from);
    face.to_type = subarray(face.extent, face.to);
    return face;
}

static void copy_face(const Face *face, const double *cube, double *other) {
    const double *from = cube + at(face->from[0], face->from[1], face->from[2]);
    double *to = other + at(face->to[0], face->to[1], face->to[2]);
    for (int x = 0; x < face->extent[0]; x++)
        for (int y = 0; y < face->extent[1]; y++)
            if (face->extent[2] == 1)
                to[at(x, y, 0)] = from[at(x, y, 0)];
            else
                memcpy(to + at(x, y, 0), from + at(x, y, 0), size * sizeof *to);
}

static void exchange(const Face *faces, size_t offset) {
    double *cube = (double *)mine + offset;
    if (by_hand) {
        for (const Face *face = faces; face < faces + 2 * AXES; face++)
            copy_face(face, cube, (double *)part_of(face->neighbour) + offset);
        return;
    }
    MPI_Win_fence(MPI_MODE_NOPRECEDE, window);
    for (const Face *face = faces; face < faces + 2 * AXES; face++)
        MPI_Put(cube, 1, face->from_type, face->neighbour, offset * sizeof(double), 1,
                face->to_type, window);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
}

static void relax(double *restrict next, const double *restrict cube) {
    size_t plane = at(1, 0, 0), row = at(0, 1, 0);
    for (int x = 1; x <= size; x++)
        for (int y = 1; y <= size; y++)
            for (size_t p = at(x, y, 1); p <= at(x, y, size); p++)
                next[p] = (1.0 / 6) * (cube[p - plane] + cube[p + plane] + cube[p - row] +
                                       cube[p + row] + cube[p - 1] + cube[p + 1]);
}

static double run(int64_t steps) {
    int dims[AXES] = {0}, coords[AXES];
    MPI_Comm grid;
    MPI_Dims_create(ranks, AXES, dims);
    MPI_Cart_create(MPI_COMM_WORLD, AXES, dims, (int[]){1, 1, 1}, 0, &grid);
    MPI_Cart_coords(grid, rank, AXES, coords);
    Face faces[2 * AXES];
    for (int index = 0; index < 2 * AXES; index++)
        faces[index] = face_towards(grid, index / 2, index % 2 ? 1 : -1);

    /* One wave along each axis, whose product a step only scales by `decay`. */
    double waves[AXES][size + 1], decay = 0, *cubes = mine;
    for (int axis = 0; axis < AXES; axis++) {
        double angle = 2 * M_PI / (dims[axis] * size);
        decay += cos(angle) / AXES;
        for (int index = 1; index <= size; index++)
            waves[axis][index] = cos(angle * (coords[axis] * size + index) + 1);
    }
#define EACH_POINT                                                                                 \
    for (int x = 1; x <= size; x++)                                                                \
        for (int y = 1; y <= size; y++)                                                            \
            for (int z = 1; z <= size; z++)
    EACH_POINT cubes[at(x, y, z)] = waves[0][x] * waves[1][y] * waves[2][z];

    double seconds = 0;
    for (int64_t step = 0; step < steps; step++) {
        size_t current = step % 2 * points();
        /* So that waiting for the slower rank's arithmetic does not count as communication. */
        MPI_Barrier(MPI_COMM_WORLD);
        seconds -= now();
        exchange(faces, current);
        seconds += now();
        if (by_hand)
            MPI_Barrier(MPI_COMM_WORLD);
        relax(cubes + points() - current, cubes + current);
    }

    bool right = true;
    double scale = pow(decay, steps), *last = cubes + steps % 2 * points();
    EACH_POINT {
        right &= fabs(last[at(x, y, z)] - scale * waves[0][x] * waves[1][y] * waves[2][z]) < 1e-11;
    }
    for (int index = 0; index < 2 * AXES; index++) {
        MPI_Type_free(&faces[index].from_type);
        MPI_Type_free(&faces[index].to_type);
    }
    MPI_Comm_free(&grid);
    return outcome(seconds, right);
}

const Program HALO = {"halo", bytes, run};
