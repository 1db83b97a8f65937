/* An ordinary MPI program, for FARSIDE_ROUTE=nic: each kind of epoch on an allocated window, and the
 * refusals of what a device lacks. */
#include <mpi.h>
#include <stdio.h>
#include <string.h>

#define CHECK(condition) \
    (void)((condition) || (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), MPI_Abort(MPI_COMM_WORLD, 1)))

static int is_refused(int code, int wanted, const char *words) {
    char message[MPI_MAX_ERROR_STRING];
    int class, len;
    MPI_Error_class(code, &class);
    MPI_Error_string(code, message, &len);
    return class == wanted && (strstr(message, words) || !fprintf(stderr, "%s\n", message));
}

int main(int argc, char **argv) {
    int rank, size;
    long *part, one = 1, old;
    MPI_Win window, other;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    int right = (rank + 1) % size, left = (rank + size - 1) % size;
    MPI_Win_allocate(2000 * sizeof *part, sizeof *part, MPI_INFO_NULL, MPI_COMM_WORLD, &part, &window);

    long row[999];
    for (int i = 0; i < 999; i++) row[i] = 1000 * rank + i;
    MPI_Datatype column;
    MPI_Type_vector(999, 1, 2, MPI_LONG, &column);
    MPI_Type_commit(&column);
    MPI_Win_fence(0, window);
    MPI_Put(row, 999, MPI_LONG, right, 2, 1, column, window);
    MPI_Win_fence(0, window);
    for (int i = 0; i < 999; i++) CHECK(part[2 + 2 * i] == 1000 * left + i && part[3 + 2 * i] == 0);

    MPI_Group world, origins, targets;
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_incl(world, 1, &left, &origins);
    MPI_Group_incl(world, 1, &right, &targets);
    MPI_Win_post(origins, 0, window);
    MPI_Win_start(targets, 0, window);
    MPI_Accumulate(&one, 1, MPI_LONG, right, 1, 1, MPI_LONG, MPI_SUM, window);
    MPI_Win_complete(window);
    MPI_Win_wait(window);
    CHECK(part[1] == 1);

    for (int i = 0; i < 50; i++) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
        MPI_Fetch_and_op(&one, &old, MPI_LONG, 0, 0, MPI_SUM, window);
        MPI_Win_unlock(0, window);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_lock_all(0, window);
    MPI_Get(&old, 1, MPI_LONG, 0, 0, 1, MPI_LONG, window);
    MPI_Win_flush(0, window);
    CHECK(old == 50 * size);

    long double wide = 1;
    MPI_Win_set_errhandler(window, MPI_ERRORS_RETURN);
    MPI_Accumulate(&wide, 1, MPI_LONG_DOUBLE, right, 0, 1, MPI_LONG_DOUBLE, MPI_SUM, window);
    CHECK(is_refused(MPI_Win_unlock_all(window), MPI_ERR_TYPE, "long double"));
    MPI_Win_free(&window);

    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    int code = MPI_Win_create(&old, sizeof old, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &other);
    CHECK(is_refused(code, MPI_ERR_RMA_FLAVOR, "created windows"));
    code = MPI_Win_allocate(1 << 30, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &part, &other);
    CHECK(is_refused(code, MPI_ERR_NO_MEM, "cannot hold a window of 1073741824 bytes"));
    return MPI_Finalize();
}
