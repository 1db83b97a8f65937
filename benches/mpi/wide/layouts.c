/* The layouts: each as an MPI datatype, and as the loop that a user would write in its place.
 *
 * All are of doubles, but for MIXED, which is of `Particle`s, counts their bytes, and is on both
 * sides. */
#include "wide.h"

#include <stddef.h>

typedef struct {
    double position[3];
    int id;
    float left_alone;
    char kind;
} Particle;

/* A STRUCT moves the first three and the fifth of every six elements. */
enum { STRUCT_MOVES = 4, STRUCT_SPANS = 6 };
/* A SUBARRAY has planes of this many rows, inside a border of one element. */
enum { ROWS = 8 };

Layout origin_layout, target_layout;

/* What is contiguous on both sides, in elements. */
typedef struct {
    int origin, target, length;
} Piece;
static Piece *pieces;
static int piece_count;
/* Whether each piece is as long as the first, and whether they are also evenly spaced. */
static bool uniform, regular;

static void add_block(Layout *layout, int start, int length) {
    size_t end = (size_t)(start + length) * cell.element->extent;
    layout->starts[layout->blocks] = start;
    layout->lengths[layout->blocks++] = length;
    layout->bytes = end > layout->bytes ? end : layout->bytes;
}

static void shuffle(int *values, int count) {
    for (int last = count - 1; last > 0; last--) {
        int other = draw(last + 1), value = values[other];
        values[other] = values[last];
        values[last] = value;
    }
}

static Layout plan(Shape shape) {
    int n = cell.n, block = cell.block;
    bool whole = shape <= CONTIGUOUS || shape == MIXED;
    size_t most = whole ? 1 : n + 1;
    Layout layout = {.shape = shape, .count = n, .type = cell.element->type};
    layout.starts = malloc(most * sizeof(int));
    layout.lengths = malloc(most * sizeof(int));
    int unit = shape == MIXED      ? (int)sizeof(Particle)
               : shape == STRUCT   ? STRUCT_MOVES
               : shape == SUBARRAY ? ROWS * block
                                   : block;
    require(n % unit == 0, "n does not fit the layout");
    require(shape == PLAIN || strcmp(cell.element->name, shape == MIXED ? "byte" : "double") == 0,
            "the type does not fit the layout");
    if (whole)
        add_block(&layout, 0, n);
    for (int row = 0; (shape == VECTOR || shape == SCATTERED) && row < n / block; row++)
        add_block(&layout, row * 2 * block + (shape == SCATTERED ? draw(block + 1) : 0), block);
    if (shape == SCATTERED)
        shuffle(layout.starts, layout.blocks);
    for (int row = 0; shape == SUBARRAY && row < n / block; row++)
        add_block(&layout, ((row / ROWS + 1) * (ROWS + 2) + row % ROWS + 1) * (block + 2) + 1, block);
    for (int left = n, start = 0; shape == INDEXED && left > 0;) {
        int length = 1 + draw(2 * block);
        length = length < left ? length : left;
        add_block(&layout, start, length);
        start += length + 1 + draw(2 * block);
        left -= length;
    }
    for (int record = 0; shape == STRUCT && record < n / STRUCT_MOVES; record++) {
        add_block(&layout, record * STRUCT_SPANS, 3);
        add_block(&layout, record * STRUCT_SPANS + 4, 1);
    }
    if (!cell.fresh)
        make_type(&layout, 0);
    return layout;
}

static void make_record(Layout *layout, int members, const int *lengths, const MPI_Aint *offsets,
                        const MPI_Datatype *types, MPI_Aint extent) {
    MPI_Datatype bare;
    MPI_Type_create_struct(members, lengths, offsets, types, &bare);
    MPI_Type_create_resized(bare, 0, extent, &layout->type);
    MPI_Type_free(&bare);
}

void make_type(Layout *layout, int variant) {
    int n = cell.n, block = cell.block, planes = n / block / ROWS;
    MPI_Datatype *made = &layout->type;
    if (layout->shape == PLAIN)
        return;
    layout->count = 1;
    switch (layout->shape) {
    case VECTOR:
        MPI_Type_vector(n / block, block, 2 * block + variant, MPI_DOUBLE, made);
        break;
    case SUBARRAY:
        MPI_Type_create_subarray(3, (int[]){planes + 2 + variant, ROWS + 2, block + 2},
                                 (int[]){planes, ROWS, block}, (int[]){1, 1, 1}, MPI_ORDER_C,
                                 MPI_DOUBLE, made);
        break;
    case INDEXED:
        /* A variant has one more block, which is empty. */
        layout->starts[layout->blocks] = variant;
        layout->lengths[layout->blocks] = 0;
        MPI_Type_indexed(layout->blocks + (variant > 0), layout->lengths, layout->starts, MPI_DOUBLE,
                         made);
        break;
    case SCATTERED:
        MPI_Type_create_indexed_block(layout->blocks, block, layout->starts, MPI_DOUBLE, made);
        break;
    case STRUCT:
        make_record(layout, 2, (int[]){3, 1}, (MPI_Aint[]){0, 4 * sizeof(double)},
                    (MPI_Datatype[]){MPI_DOUBLE, MPI_DOUBLE}, STRUCT_SPANS * sizeof(double));
        layout->count = n / STRUCT_MOVES;
        break;
    case MIXED:
        make_record(layout, 3, (int[]){3, 1, 1},
                    (MPI_Aint[]){0, offsetof(Particle, id), offsetof(Particle, kind)},
                    (MPI_Datatype[]){MPI_DOUBLE, MPI_INT, MPI_CHAR}, sizeof(Particle));
        layout->count = n / sizeof(Particle);
        break;
    default:
        MPI_Type_contiguous(n, MPI_DOUBLE, made);
    }
    MPI_Type_commit(made);
}

void free_type(Layout *layout) {
    if (layout->shape != PLAIN)
        MPI_Type_free(&layout->type);
}

static void cut_pieces(const Layout *origin, const Layout *target) {
    pieces = malloc((origin->blocks + target->blocks) * sizeof *pieces);
    piece_count = 0;
    for (int o = 0, t = 0, o_used = 0, t_used = 0; o < origin->blocks;) {
        int o_left = origin->lengths[o] - o_used, t_left = target->lengths[t] - t_used;
        int length = o_left < t_left ? o_left : t_left;
        pieces[piece_count++] =
            (Piece){origin->starts[o] + o_used, target->starts[t] + t_used, length};
        o += length == o_left;
        t += length == t_left;
        o_used = length == o_left ? 0 : o_used + length;
        t_used = length == t_left ? 0 : t_used + length;
    }
    uniform = true;
    for (int index = 1; index < piece_count; index++)
        uniform &= pieces[index].length == pieces[0].length;
    regular = uniform && piece_count > 1 && pieces[0].origin == 0 && pieces[0].target == 0;
    for (int index = 1; regular && index < piece_count; index++)
        regular = pieces[index].origin == (int64_t)index * pieces[1].origin &&
                  pieces[index].target == (int64_t)index * pieces[1].target;
}

void plan_layouts(void) {
    require((cell.origin == MIXED) == (cell.target == MIXED), "a mixed layout is on both sides");
    require(cell.batch * cell.threads == 1 || (cell.origin == PLAIN && cell.target == PLAIN),
            "layouts do not come in batches or threads");
    require(cell.fresh < 2 || (cell.verb == PUT && cell.target != VECTOR),
            "variants are for puts, whose last turn hides what a wider vector has sent before");
    origin_layout = plan(cell.origin);
    target_layout = plan(cell.target);
    cut_pieces(&origin_layout, &target_layout);
}

void drop_layouts(void) {
    for (int side = 0; side < 2; side++) {
        Layout *layout = side ? &target_layout : &origin_layout;
        if (!cell.fresh)
            free_type(layout);
        free(layout->starts);
        free(layout->lengths);
    }
    free(pieces);
}

typedef enum { STORE, ADD, LOAD } Move;
#define INLINED static inline __attribute__((always_inline))

INLINED void move_block(Move move, double *restrict origin, double *restrict target, int length) {
    /* Short blocks are unrolled, because a call of memcpy or a vector loop costs more to enter. */
#pragma GCC unroll 8
    for (int index = 0; index < 8; index++) {
        if (length > 8 || index >= length)
            break;
        if (move == LOAD)
            origin[index] = target[index];
        else
            target[index] = move == ADD ? target[index] + origin[index] : origin[index];
    }
    if (length > 8 && move != ADD)
        memcpy(move == LOAD ? origin : target, move == LOAD ? target : origin, 8 * (size_t)length);
    for (int index = 0; length > 8 && move == ADD && index < length; index++)
        target[index] += origin[index];
}

/* A length of 0 stands for each piece's own. */
INLINED void move_each(Move move, double *restrict origin, double *restrict target, int length) {
    for (const Piece *piece = pieces, *end = pieces + piece_count; piece < end; piece++)
        move_block(move, origin + piece->origin, target + piece->target, length ?: piece->length);
}

INLINED void move_pieces(Move move, double *restrict origin, double *restrict target) {
    int count = piece_count;
    if (regular && pieces[0].length == 1) {
        size_t origin_step = pieces[1].origin, target_step = pieces[1].target;
#pragma GCC unroll 4
        for (int index = 0; index < count; index++)
            move_block(move, origin + index * origin_step, target + index * target_step, 1);
        return;
    }
    /* A user's loop would know a short block's length when it is compiled. */
#define KNOWN(length)                                                                              \
    case length:                                                                                   \
        move_each(move, origin, target, length);                                                   \
        break;
    switch (uniform ? pieces[0].length : 0) {
        /* clang-format off */
        KNOWN(1) KNOWN(2) KNOWN(3) KNOWN(4) KNOWN(5) KNOWN(6)
        /* clang-format on */
    default:
        move_each(move, origin, target, 0);
    }
}

static void copy_particles(Particle *restrict to, const Particle *restrict from) {
    for (size_t index = 0, count = cell.n / sizeof *to; index < count; index++) {
        memcpy(&to[index], &from[index], offsetof(Particle, left_alone));
        to[index].kind = from[index].kind;
    }
}

void apply_locally(char *target, const char *source, size_t count) {
    if (cell.op == NO_OP)
        return;
    if (cell.target == MIXED)
        copy_particles((Particle *)target, (const Particle *)source);
    else if (cell.origin <= CONTIGUOUS && cell.target <= CONTIGUOUS && cell.op == REPLACE)
        memcpy(target, source, count * cell.element->extent);
    else if (cell.origin <= CONTIGUOUS && cell.target <= CONTIGUOUS)
        cell.element->kernels[cell.op](target, source, count);
    else if (cell.op == REPLACE)
        move_pieces(STORE, (double *)source, (double *)target);
    else
        move_pieces(ADD, (double *)source, (double *)target);
}

void fetch_locally(char *result, const char *target, size_t count) {
    if (cell.target == MIXED)
        copy_particles((Particle *)result, (const Particle *)target);
    else if (cell.origin <= CONTIGUOUS && cell.target <= CONTIGUOUS)
        memcpy(result, target, count * cell.element->extent);
    else
        move_pieces(LOAD, (double *)result, (double *)target);
}
