/* Lets a program in another language run wide cells. That program issues and synchronizes in the
 * timed loop, through its own bindings; the set-up and the checks stay here. */
#include "wide.h"

/* ../cells.f90 and ../cells.py declare the same. Handles are Fortran's. */
typedef struct {
    char *source, *result;
    int64_t displacement, origin_bytes, target_bytes;
    int window, op, origin_type, target_type, origins, targets;
    int verb, sync, target, origin_count, target_count, batch, issues;
} Work;
typedef void Turns(const Work *work, int64_t n);

static Turns *foreign_turns;

static void take_foreign_turns(const Actor *actor, int64_t n) {
    Work work = {
        .source = actor->source,
        .result = actor->result,
        .displacement = actor->displacement,
        .origin_bytes = origin_layout.bytes,
        .target_bytes = target_layout.bytes,
        .window = MPI_Win_c2f(actor->window),
        .op = MPI_Op_c2f(mpi_op(cell.op)),
        .origin_type = MPI_Type_c2f(origin_layout.type),
        .target_type = MPI_Type_c2f(target_layout.type),
        .origins = MPI_Group_c2f(actor->origins),
        .targets = MPI_Group_c2f(actor->targets),
        .verb = cell.verb,
        .sync = cell.sync,
        .target = actor->target,
        .origin_count = origin_layout.count,
        .target_count = target_layout.count,
        .batch = cell.batch,
        .issues = actor->issues,
    };
    foreign_turns(&work, n);
}

/* MPI must have been initialized. */
void wide_begin(double seconds, Turns *turns) {
    join(seconds, false);
    foreign_turns = turns;
    timed_turns = take_foreign_turns;
}

void wide_cell(const char *name) {
    read_name(name);
    bool known = cell.sync == FLUSH || cell.sync == LOCK || cell.sync == FENCE || cell.sync == PSCW;
    require(known && cell.verb <= FOP && cell.verb != GETACC && cell.who == ONE && !cell.fresh,
            "the other languages lack that cell");
    measure_access(name);
}
