/* The element types, and a plain loop for each operation on each: the model, and the floor. */
#include "wide.h"

#include <complex.h>

/* `a` is the target's element and `b` the origin's. Neither need be aligned. */
#define KERNEL(name, op, value)                                                                    \
    static void name##_##op(void *restrict to, const void *restrict from, size_t count) {          \
        for (size_t index = 0; index < count; index++) {                                           \
            name##_element a = ((name##_element *)to)[index];                                      \
            name##_element b = ((const name##_element *)from)[index];                              \
            ((name##_element *)to)[index] = (value);                                               \
        }                                                                                          \
    }
#define TYPE(name, T, ...)                                                                         \
    typedef T name##_element __attribute__((aligned(1)));                                          \
    static void name##_set(void *element, int value) { *(name##_element *)element = __VA_ARGS__; }

#define RING(name) KERNEL(name, sum, a + b) KERNEL(name, prod, a *b)
#define ORDER(name) KERNEL(name, min, b < a ? b : a) KERNEL(name, max, b > a ? b : a)
#define LOGIC(name) KERNEL(name, land, !!a & !!b) KERNEL(name, lor, a || b) KERNEL(name, lxor, !a != !b)
#define BITS(name) KERNEL(name, band, a &b) KERNEL(name, bor, a | b) KERNEL(name, bxor, a ^ b)
#define RING_OPS(name) [SUM] = name##_sum, [PROD] = name##_prod
#define ORDER_OPS(name) [MIN] = name##_min, [MAX] = name##_max
#define LOGIC_OPS(name) [LAND] = name##_land, [LOR] = name##_lor, [LXOR] = name##_lxor
#define BITS_OPS(name) [BAND] = name##_band, [BOR] = name##_bor, [BXOR] = name##_bxor

#define INTEGER(name) TYPE(name, name##_t, value) RING(name) ORDER(name) LOGIC(name) BITS(name)
#define REAL(name, T) TYPE(name, T, value) RING(name) ORDER(name)
/* An imaginary part of 0 would make the sign of a product's zeros matter. */
#define COMPLEX(name, T)                                                                           \
    TYPE(name, T complex, abs(value) == 1 ? value * I : 9 + (value + 200) * I) RING(name)
#define WINS(beats) (b.value beats a.value || (b.value == a.value && b.index < a.index) ? b : a)
#define PAIR(name, T)                                                                              \
    struct name {                                                                                  \
        T value;                                                                                   \
        int index;                                                                                 \
    };                                                                                             \
    TYPE(name, struct name, (name##_element){value % 5, value})                                    \
    KERNEL(name, minloc, WINS(<)) KERNEL(name, maxloc, WINS(>))

/* clang-format off */
INTEGER(int8) INTEGER(int16) INTEGER(int32) INTEGER(int64)
INTEGER(uint8) INTEGER(uint16) INTEGER(uint32) INTEGER(uint64)
REAL(f32, float) REAL(f64, double) REAL(ldouble, long double)
COMPLEX(c32, float) COMPLEX(c64, double) COMPLEX(cldouble, long double)
PAIR(short_int, short) PAIR(int_int, int) PAIR(long_int, long)
PAIR(float_int, float) PAIR(double_int, double) PAIR(ldouble_int, long double)
TYPE(truth, bool, value % 2) LOGIC(truth)
TYPE(byte, uint8_t, value) BITS(byte)
/* clang-format on */

#define ENTRY(text, name, type, significant, ...)                                                  \
    {text, type, sizeof(name##_element), significant, name##_set, {__VA_ARGS__}}
#define INTEGER_ENTRY(name, type)                                                                  \
    ENTRY(#name, name, type, ALL, RING_OPS(name), ORDER_OPS(name), LOGIC_OPS(name), BITS_OPS(name))
#define PAIR_OPS(name) [MINLOC] = name##_minloc, [MAXLOC] = name##_maxloc

#define ALL UINT32_MAX
/* x87's has ten bytes in sixteen. */
#define LONG_DOUBLE (__LDBL_MANT_DIG__ == 64 ? 0x3ffu : 0xffffu)

static const Element ELEMENTS[] = {
    INTEGER_ENTRY(int8, MPI_INT8_T),
    INTEGER_ENTRY(int16, MPI_INT16_T),
    INTEGER_ENTRY(int32, MPI_INT32_T),
    INTEGER_ENTRY(int64, MPI_INT64_T),
    INTEGER_ENTRY(uint8, MPI_UINT8_T),
    INTEGER_ENTRY(uint16, MPI_UINT16_T),
    INTEGER_ENTRY(uint32, MPI_UINT32_T),
    INTEGER_ENTRY(uint64, MPI_UINT64_T),
    ENTRY("float", f32, MPI_FLOAT, ALL, RING_OPS(f32), ORDER_OPS(f32)),
    ENTRY("double", f64, MPI_DOUBLE, ALL, RING_OPS(f64), ORDER_OPS(f64)),
    ENTRY("ldouble", ldouble, MPI_LONG_DOUBLE, LONG_DOUBLE, RING_OPS(ldouble), ORDER_OPS(ldouble)),
    ENTRY("cfloat", c32, MPI_C_FLOAT_COMPLEX, ALL, RING_OPS(c32)),
    ENTRY("cdouble", c64, MPI_C_DOUBLE_COMPLEX, ALL, RING_OPS(c64)),
    ENTRY("cldouble", cldouble, MPI_C_LONG_DOUBLE_COMPLEX, LONG_DOUBLE * 0x10001,
          RING_OPS(cldouble)),
    ENTRY("short-int", short_int, MPI_SHORT_INT, 0xf3, PAIR_OPS(short_int)),
    ENTRY("int-int", int_int, MPI_2INT, ALL, PAIR_OPS(int_int)),
    ENTRY("long-int", long_int, MPI_LONG_INT, 0xfff, PAIR_OPS(long_int)),
    ENTRY("float-int", float_int, MPI_FLOAT_INT, ALL, PAIR_OPS(float_int)),
    ENTRY("double-int", double_int, MPI_DOUBLE_INT, 0xfff, PAIR_OPS(double_int)),
    ENTRY("ldouble-int", ldouble_int, MPI_LONG_DOUBLE_INT, LONG_DOUBLE | 0xf0000,
          PAIR_OPS(ldouble_int)),
    ENTRY("bool", truth, MPI_C_BOOL, ALL, LOGIC_OPS(truth)),
    ENTRY("byte", byte, MPI_BYTE, ALL, BITS_OPS(byte)),
};

const Element *element_named(const char *name) {
    const Element *element = ELEMENTS;
    for (; strcmp(element->name, name) != 0; element++)
        require(element + 1 < ELEMENTS + LENGTH(ELEMENTS), "no such type");
    return element;
}

MPI_Op mpi_op(Op op) {
    return (MPI_Op[]){MPI_REPLACE, MPI_NO_OP, MPI_SUM,  MPI_PROD, MPI_MIN,  MPI_MAX,    MPI_LAND,
                      MPI_LOR,     MPI_LXOR,  MPI_BAND, MPI_BOR,  MPI_BXOR, MPI_MINLOC, MPI_MAXLOC}[op];
}
