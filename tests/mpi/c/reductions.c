/* Every predefined type under every operation that MPI defines for it. The values are small integers,
 * which each type holds exactly, so one model in `long` gives the answers. Any number of ranks. */
#include "check.h"

#define SCALARS(X) \
    X(I8, int8_t) X(I16, int16_t) X(I32, int32_t) X(I64, int64_t) X(I128, __int128) \
    X(U8, uint8_t) X(U16, uint16_t) X(U32, uint32_t) X(U64, uint64_t) \
    X(F16, _Float16) X(F32, float) X(F64, double) X(LONG_DOUBLE, long double) X(F128, _Float128)
#define NAME(name, type) name,
#define STORE(name, type) case name: *(type *)at = value; break;
#define HOLDS(name, type) case name: return *(const type *)at == (type)value;
enum scalar { NONE, SCALARS(NAME) };

static void store(enum scalar scalar, void *at, long value) {
    switch (scalar) { SCALARS(STORE) case NONE: break; }
}

static bool holds(enum scalar scalar, const void *at, long value) {
    switch (scalar) { SCALARS(HOLDS) case NONE: break; }
    return true;
}

enum operation { REPLACE, NO_OP, SUM, PROD, MAX, MIN, LAND, LOR, LXOR, BAND, BOR, BXOR, MAXLOC, MINLOC, SWAP };

/* The standard's classes of types, as sets of operations. */
enum class {
    TEXT = 1 << REPLACE | 1 << NO_OP,
    COMPLEX = TEXT | 1 << SUM | 1 << PROD,
    REAL = COMPLEX | 1 << MAX | 1 << MIN,
    LOGICAL = TEXT | 1 << LAND | 1 << LOR | 1 << LXOR | 1 << SWAP,
    BYTE = TEXT | 1 << BAND | 1 << BOR | 1 << BXOR | 1 << SWAP,
    INTEGER = REAL | BYTE,
    C_INTEGER = INTEGER | LOGICAL,
    PAIR = TEXT | 1 << MAXLOC | 1 << MINLOC,
};

/* The second part, if there is one, is the imaginary part or the index. */
struct type {
    const char *name;
    MPI_Datatype handle;
    enum class class;
    enum scalar first, second;
    int second_offset;
};
struct value {
    long first, second;
};

static struct value combine(const struct type *type, enum operation operation, struct value old, struct value new) {
    long a = old.first, b = new.first;
    bool less = type->first >= U8 && type->first <= U64 ? (unsigned long)a < (unsigned long)b : a < b;
    switch (operation) {
    case NO_OP: return old;
    case SUM: return (struct value){a + b, old.second + new.second};
    case PROD: return (struct value){a * b - old.second * new.second, a * new.second + b * old.second};
    case MAX: return less ? new : old;
    case MIN: return less ? old : new;
    case LAND: return (struct value){a && b};
    case LOR: return (struct value){a || b};
    case LXOR: return (struct value){!a != !b};
    case BAND: return (struct value){a & b};
    case BOR: return (struct value){a | b};
    case BXOR: return (struct value){a ^ b};
    case MAXLOC: return (a == b ? new.second < old.second : less) ? new : old;
    case MINLOC: return (a == b ? new.second < old.second : !less) ? new : old;
    default: return new;
    }
}

/* Enough for every pair of seven values, and for a vector loop with a remainder. */
enum { COUNT = 67, WIDEST = 32 };

static struct value sample(const struct type *type, int first, int second) {
    return (struct value){type->class == LOGICAL ? first % 2 : first % 7 - 3, type->second ? second % 5 - 1 : 0};
}
static struct value old_value(const struct type *type, int i) { return sample(type, i, i); }
static struct value new_value(const struct type *type, int i) { return sample(type, i / 7 + 5, 3 * i + 2); }

static void write_value(const struct type *type, char *at, struct value value) {
    store(type->first, at, value.first);
    store(type->second, at + type->second_offset, value.second);
}

static bool has_value(const struct type *type, const char *at, struct value value) {
    return holds(type->first, at, value.first) && holds(type->second, at + type->second_offset, value.second);
}

enum call { ACCUMULATE, GET_ACCUMULATE, ONE_BY_ONE };

static void reduce(const struct window *w, const struct type *type, enum operation operation, enum call call) {
    MPI_Op op = (MPI_Op[]){MPI_REPLACE, MPI_NO_OP, MPI_SUM, MPI_PROD, MPI_MAX, MPI_MIN, MPI_LAND, MPI_LOR, MPI_LXOR,
                           MPI_BAND, MPI_BOR, MPI_BXOR, MPI_MAXLOC, MPI_MINLOC, MPI_OP_NULL}[operation];
    _Alignas(WIDEST) char out[COUNT * WIDEST] = {0}, in[COUNT * WIDEST] = {0}, compared[WIDEST];
    char *mine = w->base;
    MPI_Datatype handle = type->handle;
    MPI_Aint at = w->start[next], lower, extent;
    MPI_Type_get_extent(handle, &lower, &extent);
    doing("%s, %s, operation %d, call %d", flavor_names[w->flavor], type->name, operation, call);
    for (int i = 0; i < COUNT; i++) {
        write_value(type, mine + i * extent, old_value(type, i));
        write_value(type, out + i * extent, new_value(type, i));
    }
    write_value(type, compared, old_value(type, 1));

    MPI_Win_fence(0, w->win);
    if (call == ACCUMULATE) MPI_Accumulate(out, COUNT, handle, next, at, COUNT, handle, op, w->win);
    if (call == GET_ACCUMULATE)
        MPI_Get_accumulate(out, COUNT, handle, in, COUNT, handle, next, at, COUNT, handle, op, w->win);
    for (MPI_Aint i = 0; call == ONE_BY_ONE && i < COUNT * extent; i += extent) {
        if (operation == SWAP)
            MPI_Compare_and_swap(out + i, compared, in + i, handle, next, at + i, w->win);
        else
            MPI_Fetch_and_op(out + i, in + i, handle, next, at + i, op, w->win);
    }
    MPI_Win_fence(0, w->win);

    for (int i = 0; i < COUNT; i++) {
        struct value old = old_value(type, i), expected = combine(type, operation, old, new_value(type, i));
        if (operation == SWAP && old.first != old_value(type, 1).first) expected = old;
        if (!has_value(type, mine + i * extent, expected))
            FAIL("element %d is not (%ld, %ld)", i, expected.first, expected.second);
        if (call != ACCUMULATE && !has_value(type, in + i * extent, old)) FAIL("fetched element %d is wrong", i);
    }
}

#define TYPE(handle, ...) {#handle, handle, __VA_ARGS__}

int main(void) {
    start(MPI_THREAD_SINGLE);
    MPI_Datatype f90_integer, f90_real, f90_complex;
    MPI_Type_create_f90_integer(15, &f90_integer);
    MPI_Type_create_f90_real(6, 30, &f90_real);
    MPI_Type_create_f90_complex(12, 200, &f90_complex);
    const struct type types[] = {
        TYPE(MPI_SIGNED_CHAR, C_INTEGER, I8), TYPE(MPI_UNSIGNED_CHAR, C_INTEGER, U8),
        TYPE(MPI_SHORT, C_INTEGER, I16), TYPE(MPI_UNSIGNED_SHORT, C_INTEGER, U16),
        TYPE(MPI_INT, C_INTEGER, I32), TYPE(MPI_UNSIGNED, C_INTEGER, U32),
        TYPE(MPI_LONG, C_INTEGER, I64), TYPE(MPI_UNSIGNED_LONG, C_INTEGER, U64),
        TYPE(MPI_LONG_LONG, C_INTEGER, I64), TYPE(MPI_UNSIGNED_LONG_LONG, C_INTEGER, U64),
        TYPE(MPI_INT8_T, C_INTEGER, I8), TYPE(MPI_UINT8_T, C_INTEGER, U8),
        TYPE(MPI_INT16_T, C_INTEGER, I16), TYPE(MPI_UINT16_T, C_INTEGER, U16),
        TYPE(MPI_INT32_T, C_INTEGER, I32), TYPE(MPI_UINT32_T, C_INTEGER, U32),
        TYPE(MPI_INT64_T, C_INTEGER, I64), TYPE(MPI_UINT64_T, C_INTEGER, U64),
        TYPE(MPI_AINT, INTEGER, I64), TYPE(MPI_OFFSET, INTEGER, I64), TYPE(MPI_COUNT, INTEGER, I64),
        TYPE(MPI_INTEGER, INTEGER, I32), TYPE(MPI_INTEGER1, INTEGER, I8), TYPE(MPI_INTEGER2, INTEGER, I16),
        TYPE(MPI_INTEGER4, INTEGER, I32), TYPE(MPI_INTEGER8, INTEGER, I64), TYPE(f90_integer, INTEGER, I64),
        TYPE(MPI_FLOAT, REAL, F32), TYPE(MPI_DOUBLE, REAL, F64), TYPE(MPI_LONG_DOUBLE, REAL, LONG_DOUBLE),
        TYPE(MPI_REAL, REAL, F32), TYPE(MPI_DOUBLE_PRECISION, REAL, F64),
        TYPE(MPI_REAL4, REAL, F32), TYPE(MPI_REAL8, REAL, F64), TYPE(f90_real, REAL, F32),
        TYPE(MPI_C_BOOL, LOGICAL, U8), TYPE(MPI_CXX_BOOL, LOGICAL, U8), TYPE(MPI_LOGICAL, LOGICAL, I32),
        TYPE(MPI_C_FLOAT_COMPLEX, COMPLEX, F32, F32, 4), TYPE(MPI_CXX_FLOAT_COMPLEX, COMPLEX, F32, F32, 4),
        TYPE(MPI_C_DOUBLE_COMPLEX, COMPLEX, F64, F64, 8), TYPE(MPI_CXX_DOUBLE_COMPLEX, COMPLEX, F64, F64, 8),
        TYPE(MPI_C_LONG_DOUBLE_COMPLEX, COMPLEX, LONG_DOUBLE, LONG_DOUBLE, 16),
        TYPE(MPI_CXX_LONG_DOUBLE_COMPLEX, COMPLEX, LONG_DOUBLE, LONG_DOUBLE, 16),
        TYPE(MPI_COMPLEX, COMPLEX, F32, F32, 4), TYPE(MPI_DOUBLE_COMPLEX, COMPLEX, F64, F64, 8),
        TYPE(MPI_COMPLEX8, COMPLEX, F32, F32, 4), TYPE(MPI_COMPLEX16, COMPLEX, F64, F64, 8),
        TYPE(f90_complex, COMPLEX, F64, F64, 8),
        TYPE(MPI_SHORT_INT, PAIR, I16, I32, 4), TYPE(MPI_2INT, PAIR, I32, I32, 4), TYPE(MPI_LONG_INT, PAIR, I64, I32, 8),
        TYPE(MPI_FLOAT_INT, PAIR, F32, I32, 4), TYPE(MPI_DOUBLE_INT, PAIR, F64, I32, 8),
        TYPE(MPI_LONG_DOUBLE_INT, PAIR, LONG_DOUBLE, I32, 16), TYPE(MPI_2INTEGER, PAIR, I32, I32, 4),
        TYPE(MPI_2REAL, PAIR, F32, F32, 4), TYPE(MPI_2DOUBLE_PRECISION, PAIR, F64, F64, 8),
        TYPE(MPI_BYTE, BYTE, U8), TYPE(MPI_CHAR, TEXT, I8), TYPE(MPI_WCHAR, TEXT, I32), TYPE(MPI_CHARACTER, TEXT, I8),
    /* The standard makes the rest optional. */
#ifdef MPI_LOGICAL1
        TYPE(MPI_LOGICAL1, LOGICAL, I8), TYPE(MPI_LOGICAL2, LOGICAL, I16),
        TYPE(MPI_LOGICAL4, LOGICAL, I32), TYPE(MPI_LOGICAL8, LOGICAL, I64),
#endif
#ifdef MPI_REAL16
        TYPE(MPI_REAL16, REAL, F128),
#endif
#ifndef OPEN_MPI /* which names this type even where it lacks it */
        TYPE(MPI_COMPLEX32, COMPLEX, F128, F128, 16),
#endif
#if MPI_VERSION >= 5
        TYPE(MPI_INTEGER16, INTEGER, I128), TYPE(MPI_LOGICAL16, LOGICAL, I128),
        TYPE(MPI_REAL2, REAL, F16), TYPE(MPI_COMPLEX4, COMPLEX, F16, F16, 2),
#endif
#ifdef MPIX_C_FLOAT16
        TYPE(MPIX_C_FLOAT16, REAL, F16),
#endif
    };

    /* One flavor for each route. */
    for (enum flavor flavor = CREATE; flavor <= ALLOC_MEM; flavor++) {
        struct window w = open_window(flavor, COUNT * WIDEST, MPI_COMM_WORLD);
        for (const struct type *type = types; type < types + LENGTH(types); type++)
            for (enum operation operation = 0; operation <= SWAP; operation++) {
                enum call call = operation == SWAP ? ONE_BY_ONE : operation == NO_OP ? GET_ACCUMULATE : ACCUMULATE;
                for (; type->class >> operation & 1 && call <= ONE_BY_ONE; call++) reduce(&w, type, operation, call);
            }
        close_window(&w);
    }
    return finish();
}
