/* Times the communication of whole programs in plain MPI.
 *
 * A name is program/MEMORY/PROGRAM,n=SIZE, and then ",local" for the program's floor. */
#include "../memory.h"
#include "program.h"

int size;
bool by_hand;
MPI_Win window;
void *mine;

static char *parts;
static size_t part_bytes;

void *part_of(int owner) { return parts + owner * part_bytes; }

void begin_local(void) {
    MPI_Barrier(MPI_COMM_WORLD);
    if (!by_hand)
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, window);
}

void end_local(void) {
    if (!by_hand)
        MPI_Win_unlock(rank, window);
    MPI_Barrier(MPI_COMM_WORLD);
}

static void run(const char *name) {
    const Program *programs[] = {&HALO, &UPDATES, &TRANSPOSE, &TILES};
    char kind[32], title[32];
    require(sscanf(name, "%*[^/]/%31[^/]/%31[^,],n=%d", kind, title, &size) == 3,
            "a name is program/MEMORY/PROGRAM,n=SIZE");
    size_t index = 0;
    for (; strcmp(programs[index]->name, title) != 0; index++)
        require(index + 1 < LENGTH(programs), "no such program");
    Memory memory = place_among(MEMORY_NAMES, kind);
    require(!is_dynamic(memory), "the programs do not use dynamic windows");
    by_hand = strstr(name, ",local");
    part_bytes = (programs[index]->bytes() + 4095) / 4096 * 4096;
    if (by_hand) {
        parts = map_shared(ranks * part_bytes);
        mine = part_of(rank);
        measure(name, programs[index]->run, 1);
        munmap(parts, ranks * part_bytes);
    } else {
        mine = open_window(memory, obtain(memory, part_bytes), part_bytes, &window);
        measure(name, programs[index]->run, 1);
        close_window(memory, mine, &window);
        release(memory, mine);
    }
}

int main(int argc, char **argv) {
    start(&argc, &argv);
    for (int index = 2; index < argc; index++)
        run(argv[index]);
    MPI_Finalize();
}
