/* More live windows than a host has communicators, without a descriptor or a mapping for each. 2 ranks. */
#include "check.h"

#include <glob.h>

enum { WINDOWS = 5000 };

static size_t matches(const char *pattern) {
    glob_t found;
    CHECK_EQ(glob(pattern, GLOB_NOSORT, NULL, &found), 0);
    size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}

static size_t descriptors_and_mappings(void) { return matches("/proc/self/fd/*") + matches("/proc/self/map_files/*"); }

int main(void) {
    start(MPI_THREAD_SINGLE);
    static MPI_Win wins[WINDOWS];
    static int own[WINDOWS], *bases[WINDOWS];
    size_t before = descriptors_and_mappings();
    for (int i = 0; i < WINDOWS; i++) {
        if (i % 2)
            MPI_Win_allocate(sizeof(int), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &bases[i], &wins[i]);
        else
            MPI_Win_create(bases[i] = &own[i], sizeof(int), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &wins[i]);
    }
    CHECK(descriptors_and_mappings() < before + WINDOWS / 10);

    for (int i = 0; i < WINDOWS; i++) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, next, 0, wins[i]);
        MPI_Put(&i, 1, MPI_INT, next, 0, 1, MPI_INT, wins[i]);
        MPI_Win_unlock(next, wins[i]);
    }
    /* In another order than they were made: 7 is coprime to WINDOWS. */
    for (int step = 0; step < WINDOWS; step++) {
        int i = 7 * step % WINDOWS;
        MPI_Win_fence(0, wins[i]);
        CHECK_EQ(*bases[i], i);
        MPI_Win_free(&wins[i]);
    }
    return finish();
}
