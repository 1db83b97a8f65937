/* Times the wide set of one-sided cells in plain MPI. name.c says how a name describes a cell. */
#include "wide.h"

int main(int argc, char **argv) {
    start(&argc, &argv);
    for (int index = 2; index < argc; index++) {
        read_name(argv[index]);
        (cell.verb >= OPEN ? measure_lifetime : measure_access)(argv[index]);
    }
    close_kept_window();
    MPI_Finalize();
}
