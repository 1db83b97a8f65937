/* What the files of the wide set's program share. driver/wide.py says which cells there are. */
#ifndef WIDE_H
#define WIDE_H

#include "../measure.h"
#include "../memory.h"

/* clang-format off */
typedef enum {
    PUT, GET, ACC, GETACC, FOP, RPUT, RGET, RACC, RGETACC,
    /* These add one, by compare-and-swap and by a get and a put under an exclusive lock. */
    CAS, RMW,
    /* lifetime.c has these. */
    OPEN, ATTACH, ALLOC, VISIT,
} Verb;
typedef enum {
    /* Each turn ends with this call, inside one long epoch. At a BUSY target it is a flush. */
    FLUSH, FLUSH_LOCAL, FLUSH_ALL, FLUSH_LOCAL_ALL, FLUSH_SYNC, BUSY,
    /* Each turn is an epoch. */
    LOCK, LOCK_SHARED, LOCK_NOCHECK, LOCK_ALL, FENCE, FENCE_ASSERTED, PSCW, PSCW_TEST,
} Sync;
/* Rank 0 aims at rank 1, or at itself; each rank at the next; or all at one place on rank 1. */
typedef enum { ONE, SELF, RING, HOT } Pattern;
typedef enum { PLAIN, CONTIGUOUS, VECTOR, SUBARRAY, INDEXED, SCATTERED, STRUCT, MIXED } Shape;
typedef enum {
    REPLACE, NO_OP, SUM, PROD, MIN, MAX, LAND, LOR, LXOR, BAND, BOR, BXOR, MINLOC, MAXLOC, OPS,
} Op;
/* clang-format on */

typedef void Kernel(void *to, const void *from, size_t count);

typedef struct {
    const char *name;
    MPI_Datatype type;
    int extent;
    /* A bit for each byte that is not padding. */
    uint32_t significant;
    void (*set)(void *element, int value);
    Kernel *kernels[OPS];
} Element;

typedef struct {
    Memory memory;
    Verb verb;
    Sync sync;
    Pattern who;
    Op op;
    const Element *element;
    Shape origin, target;
    /* Elements in an operation and in a block of a layout, and operations in a turn. */
    int n, block, batch;
    /* The bytes by which the target's data and the origin's are off their alignment. */
    int at, from;
    int threads, windows, regions;
    /* If each call makes and frees its datatypes, how many variants of them take turns. */
    int fresh;
    /* Whether to time the cell's floor: its copy or arithmetic in the origin's own memory. */
    int local;
} Cell;

/* name.c */
extern Cell cell;
void read_name(const char *name);
/* The next of some numbers that depend only on the cell. */
int draw(int below);

/* elements.c */
const Element *element_named(const char *name);
MPI_Op mpi_op(Op op);

/* layouts.c */
typedef struct {
    Shape shape;
    /* Its blocks in the order of their data, in elements, and the bytes that they span. */
    int blocks, *starts, *lengths;
    size_t bytes;
    int count;
    MPI_Datatype type;
} Layout;
extern Layout origin_layout, target_layout;
void plan_layouts(void);
void drop_layouts(void);
/* Variants differ in their arguments. Only a vector's also differ in the elements that they name. */
void make_type(Layout *layout, int variant);
void free_type(Layout *layout);
/* What one operation does, as a plain loop. Without layouts it covers `count` elements. */
void apply_locally(char *target, const char *source, size_t count);
void fetch_locally(char *result, const char *target, size_t count);

/* data.c. Each of these holds one operation's data after another, for each thread in turn. */
extern char *source, *result;
size_t target_bytes(void);
void prepare_data(bool is_origin);
void drop_data(void);
void reset_target(char *data);
void reset_result(void);
/* Works out what `turns` must leave behind, for the two checks. */
void predict(int64_t turns);
bool target_is_right(const char *data);
bool result_is_right(void);
int64_t initial_integer(int index);
enum { GUARD = 4096 };

static inline bool fetches(Verb verb) {
    return verb == GET || verb == GETACC || verb == FOP || verb == RGET || verb == RGETACC;
}

/* turns.c */
typedef struct {
    MPI_Win window;
    int target;
    MPI_Aint displacement;
    char *source, *result;
    MPI_Group origins, targets;
    bool issues, exposes;
} Actor;
void take_turns(const Actor *actor, int64_t n);

/* access.c and lifetime.c. What is timed is `take_turns`, unless foreign.c puts in another. */
extern void (*timed_turns)(const Actor *actor, int64_t n);
void measure_access(const char *name);
void close_kept_window(void);
void measure_lifetime(const char *name);

#endif
