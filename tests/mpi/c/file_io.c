/* MPI-IO, which calls back into the symbols that farside takes over, while a window is open.
 * The argument is a file to make and delete. Any number of ranks. */
#include "check.h"

enum { COUNT = 1000 };

int main(int argc, char **argv) {
    start(MPI_THREAD_SINGLE);
    CHECK_EQ(argc, 2);
    struct window w = open_window(ALLOCATE, COUNT * sizeof(int), MPI_COMM_WORLD);
    int out[COUNT], in[COUNT * ranks];
    for (int i = 0; i < COUNT; i++) out[i] = i * ranks + next;
    MPI_Win_fence(0, w.win);
    MPI_Put(out, COUNT, MPI_INT, next, 0, COUNT, MPI_INT, w.win);
    MPI_Win_fence(0, w.win);

    /* Under these hints ROMIO gathers the data through windows of its own. */
    MPI_Info infos[] = {INFO("romio_cb_write", "enable"), INFO("romio_cb_write", "enable", "romio_write_aggmethod", "1")};
    for (int i = 0; i < LENGTH(infos); i++) {
        MPI_File file;
        MPI_Datatype interleaved;
        MPI_Request request;
        MPI_Type_vector(COUNT, 1, ranks, MPI_INT, &interleaved);
        MPI_Type_commit(&interleaved);
        MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
        MPI_File_open(MPI_COMM_WORLD, argv[1], MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, infos[i], &file);
        MPI_File_set_view(file, rank * sizeof(int), MPI_INT, interleaved, "native", MPI_INFO_NULL);
        MPI_File_write_all(file, w.base, COUNT, MPI_INT, MPI_STATUS_IGNORE);
        MPI_File_sync(file);
        MPI_Barrier(MPI_COMM_WORLD);

        memset(in, -1, sizeof in);
        MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "native", MPI_INFO_NULL);
        MPI_File_iread_at(file, 0, in, LENGTH(in), MPI_INT, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        for (int j = 0; j < LENGTH(in); j++) CHECK_EQ(in[j], j);

        /* The shared file pointer is a window in some hosts. */
        MPI_File_read_ordered(file, in, 1, MPI_INT, MPI_STATUS_IGNORE);
        CHECK_EQ(in[0], rank);
        MPI_File_close(&file);
        MPI_Barrier(MPI_COMM_WORLD);
        MPI_Type_free(&interleaved);
        MPI_Info_free(&infos[i]);
    }
    close_window(&w);
    return finish();
}
