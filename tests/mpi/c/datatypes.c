/* Random nested datatypes from every constructor, against what the host's MPI_Pack and MPI_Unpack make
 * of them. Every rank draws the same types and data, so each knows what its own window should hold.
 * An argument gives the first seed. Any number of ranks. */
#include "check.h"

enum { SPAN = 8192, MIDDLE = SPAN / 2, MOST = 3, SEEDS = 400 };

static uint64_t state;

static int between(int low, int high) {
    state = state * 6364136223846793005u + 1442695040888963407u;
    return low + (int)((state >> 33) % (high - low + 1));
}

static void fill(char *bytes) {
    for (int i = 0; i < SPAN; i++) bytes[i] = between(0, 255);
}

static int size_of(MPI_Datatype type) {
    int bytes;
    MPI_Type_size(type, &bytes);
    return bytes;
}

#if MPI_VERSION >= 4
#define EITHER(constructor, arguments, large) (between(0, 2) ? constructor arguments : constructor##_c large)
#else
#define EITHER(constructor, arguments, large) ((void)wide, constructor arguments)
#endif

static MPI_Datatype random_array(MPI_Datatype old, bool distributed) {
    int dimensions = between(1, MOST), order = between(0, 1) ? MPI_ORDER_C : MPI_ORDER_FORTRAN, processes = 1;
    int sizes[MOST], parts[MOST], starts[MOST], kinds[MOST], blocks[MOST], grid[MOST];
    MPI_Count wide[3][MOST];
    for (int i = 0; i < dimensions; i++) {
        wide[0][i] = sizes[i] = between(1, 7);
        wide[1][i] = parts[i] = between(1, sizes[i]);
        wide[2][i] = starts[i] = between(0, sizes[i] - parts[i]);
        kinds[i] = (int[]){MPI_DISTRIBUTE_NONE, MPI_DISTRIBUTE_BLOCK, MPI_DISTRIBUTE_CYCLIC}[between(0, 2)];
        blocks[i] = kinds[i] == MPI_DISTRIBUTE_CYCLIC && between(0, 1) ? between(1, 3) : MPI_DISTRIBUTE_DFLT_DARG;
        processes *= grid[i] = kinds[i] == MPI_DISTRIBUTE_NONE ? 1 : between(1, 3);
    }
    int process = between(0, processes - 1);
    MPI_Datatype type;
    if (distributed)
        EITHER(MPI_Type_create_darray, (processes, process, dimensions, sizes, kinds, blocks, grid, order, old, &type),
               (processes, process, dimensions, wide[0], kinds, blocks, grid, order, old, &type));
    else
        EITHER(MPI_Type_create_subarray, (dimensions, sizes, parts, starts, order, old, &type),
               (dimensions, wide[0], wide[1], wide[2], order, old, &type));
    return type;
}

/* Built from `element` alone, or from a mixture if that is MPI_DATATYPE_NULL. Its entries may overlap. */
static MPI_Datatype random_type(MPI_Datatype element, int depth) {
    MPI_Datatype type, olds[MOST];
    if (depth == 0) {
        MPI_Datatype mixture[] = {MPI_CHAR, MPI_SHORT, MPI_INT, MPI_UINT64_T, MPI_SHORT_INT, MPI_LONG_INT};
        return element != MPI_DATATYPE_NULL ? element : mixture[between(0, LENGTH(mixture) - 1)];
    }
    int count = between(1, MOST), length = between(1, 3), stride = between(-5, 5);
    int lengths[MOST], indices[MOST], depths[MOST];
    MPI_Aint offsets[MOST], lower, extent;
    MPI_Count wide[3][MOST];
    for (int i = 0; i < count; i++) {
        olds[i] = random_type(element, depths[i] = i ? between(0, depth - 1) : depth - 1);
        wide[0][i] = lengths[i] = between(i ? 0 : 1, 3);
        wide[1][i] = indices[i] = between(-6, 6);
        wide[2][i] = offsets[i] = between(-301, 301);
    }
    MPI_Datatype old = olds[0];
    MPI_Type_get_extent(old, &lower, &extent);
    MPI_Aint gap = stride * extent + between(-3, 3), new_extent = extent + between(0, 9);
    /* Open MPI's MPI_Pack takes a stride of -1 byte to mean "contiguous". */
    if (gap == -1) gap = -2;
    if (stride * extent == -1) stride *= 2;

    switch (between(0, 11)) {
    case 0: EITHER(MPI_Type_contiguous, (count, old, &type), (count, old, &type)); break;
    case 1: EITHER(MPI_Type_vector, (count, length, stride, old, &type), (count, length, stride, old, &type)); break;
    case 2: EITHER(MPI_Type_create_hvector, (count, length, gap, old, &type), (count, length, gap, old, &type)); break;
    case 3:
        EITHER(MPI_Type_indexed, (count, lengths, indices, old, &type), (count, wide[0], wide[1], old, &type));
        break;
    case 4:
        EITHER(MPI_Type_create_hindexed, (count, lengths, offsets, old, &type), (count, wide[0], wide[2], old, &type));
        break;
    case 5:
        EITHER(MPI_Type_create_indexed_block, (count, length, indices, old, &type), (count, length, wide[1], old, &type));
        break;
    case 6:
        EITHER(MPI_Type_create_hindexed_block, (count, length, offsets, old, &type), (count, length, wide[2], old, &type));
        break;
    case 7:
        EITHER(MPI_Type_create_struct, (count, lengths, offsets, olds, &type), (count, wide[0], wide[2], olds, &type));
        break;
    case 8:
        EITHER(MPI_Type_create_resized, (old, offsets[0], new_extent, &type), (old, offsets[0], new_extent, &type));
        break;
    case 9: type = random_array(old, false); break;
    case 10: type = random_array(old, size_of(old) > 0); break; /* Open MPI will not distribute nothing. */
    default: MPI_Type_dup(old, &type);
    }
    for (int i = 0; i < count; i++)
        if (depths[i]) MPI_Type_free(&olds[i]);
    return type;
}

/* `count` items of `type`, which start in the middle of a buffer of SPAN bytes. */
struct layout {
    MPI_Datatype type;
    int count;
};

static void pack(const char *buffer, struct layout layout, char *packed) {
    MPI_Pack(buffer + MIDDLE, layout.count, layout.type, packed, SPAN, &(int){0}, MPI_COMM_SELF);
}

static void unpack(const char *packed, char *buffer, struct layout layout) {
    MPI_Unpack(packed, SPAN, &(int){0}, buffer + MIDDLE, layout.count, layout.type, MPI_COMM_SELF);
}

static bool fits_without_overlap(struct layout layout) {
    MPI_Aint lower, extent, first, length, bytes = (MPI_Aint)layout.count * size_of(layout.type);
    MPI_Type_get_extent(layout.type, &lower, &extent);
    MPI_Type_get_true_extent(layout.type, &first, &length);
    if (bytes == 0 || bytes > SPAN || labs(first) + length + (layout.count - 1) * labs(extent) > MIDDLE) return false;

    char ones[SPAN], marks[SPAN] = {0};
    memset(ones, 1, SPAN);
    unpack(ones, marks, layout);
    for (int i = 0; i < SPAN; i++) bytes -= marks[i];
    return bytes == 0;
}

/* A layout of exactly `bytes`, or of any size if that is 0. */
static struct layout random_layout(MPI_Datatype element, int bytes) {
    for (;;) {
        struct layout layout = {random_type(element, between(1, 4)), between(1, 3)};
        int size = size_of(layout.type);
        if (bytes) layout.count = size && bytes % size == 0 ? bytes / size : 0;
        MPI_Type_commit(&layout.type);
        if (fits_without_overlap(layout)) return layout;
        MPI_Type_free(&layout.type);
    }
}

enum operation { PUT, GET, ACCUMULATE, GET_ACCUMULATE };

static void transfer(const struct window *w, enum operation operation, MPI_Datatype element) {
    static _Alignas(16) char out[SPAN], in[SPAN], expected_in[SPAN], expected_window[SPAN], sent[SPAN], held[SPAN];
    struct layout target = random_layout(element, 0), origin = target, result = target;
    int bytes = target.count * size_of(target.type);
    bool mixed = element == MPI_DATATYPE_NULL;
    if (!mixed) origin = random_layout(element, bytes), result = random_layout(element, bytes);

    fill(out), fill(expected_in), fill(expected_window);
    memcpy(in, expected_in, SPAN);
    memcpy(w->base, expected_window, SPAN);
    pack(out, origin, sent);
    pack(expected_window, target, held);
    if (operation == GET || operation == GET_ACCUMULATE) unpack(held, expected_in, result);
    if (operation >= ACCUMULATE) MPI_Reduce_local(held, sent, bytes / size_of(element), element, MPI_BXOR);
    if (operation != GET) unpack(sent, expected_window, target);

    MPI_Aint at = w->start[next] + MIDDLE;
    MPI_Win_fence(0, w->win);
    switch (operation) {
    case PUT: MPI_Put(out + MIDDLE, origin.count, origin.type, next, at, target.count, target.type, w->win); break;
    case GET: MPI_Get(in + MIDDLE, result.count, result.type, next, at, target.count, target.type, w->win); break;
    case ACCUMULATE:
        MPI_Accumulate(out + MIDDLE, origin.count, origin.type, next, at, target.count, target.type, MPI_BXOR, w->win);
        break;
    case GET_ACCUMULATE:
        MPI_Get_accumulate(out + MIDDLE, origin.count, origin.type, in + MIDDLE, result.count, result.type, next, at,
                           target.count, target.type, MPI_BXOR, w->win);
    }
    /* While the operation is in flight. The next types take these handles. */
    MPI_Type_free(&target.type);
    if (!mixed) MPI_Type_free(&origin.type), MPI_Type_free(&result.type);
    MPI_Win_fence(0, w->win);
    CHECK_BYTES(w->base, expected_window, SPAN);
    CHECK_BYTES(in, expected_in, SPAN);
}

int main(int argc, char **argv) {
    start(MPI_THREAD_SINGLE);
    MPI_Datatype elements[] = {MPI_UINT8_T, MPI_SHORT, MPI_UNSIGNED, MPI_LONG, MPI_DATATYPE_NULL};
    int seed = argc > 1 ? atoi(argv[1]) : 0;
    for (enum flavor flavor = 0; flavor < FLAVORS; flavor++) {
        struct window w = open_window(flavor, SPAN, MPI_COMM_WORLD);
        for (int last = seed + SEEDS; seed < last; seed++) {
            enum operation operation = seed % 4;
            doing("%s, seed %d, operation %d", flavor_names[flavor], seed, operation);
            state = seed * 0x9e3779b97f4a7c15u;
            /* An accumulate takes one kind of element. */
            transfer(&w, operation, elements[between(0, operation < ACCUMULATE ? 4 : 3)]);
        }
        close_window(&w);
    }
    return finish();
}
