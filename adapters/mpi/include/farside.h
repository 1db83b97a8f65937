/* Global memory and notified access for MPI programs in C and C++.
 *
 * Link with -lfarside_mpi ahead of the MPI library. docs/global-memory.md has the whole story, and
 * the counterpart of each DART call.
 *
 * A call that returns an int, and is not a query of a pointer's bits, returns MPI_SUCCESS or a code
 * for MPI_Error_class and MPI_Error_string. No error handler is called.
 *
 * A "collective" call is made by every unit of the team, in the same order. Under
 * MPI_THREAD_MULTIPLE any thread may make any call, but must not free a team or a segment that
 * another thread is using.
 */
#ifndef FARSIDE_H
#define FARSIDE_H

#include <mpi.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A group of units (ranks) with global memory of its own. */
typedef uint32_t farside_team_t;

#define FARSIDE_TEAM_NULL ((farside_team_t)0)

/* A byte of global memory. It means the same on every unit of its team, so it can be sent or stored
 * as 16 MPI_BYTEs. All zeros is null. Every use is checked. */
typedef struct {
    uint64_t name;  /* the team, the segment and the unit */
    int64_t offset; /* the bytes from the start of that unit's part, which a program may change */
} farside_gptr_t;

#ifdef __cplusplus
#define FARSIDE_GPTR_NULL (farside_gptr_t())
#else
#define FARSIDE_GPTR_NULL ((farside_gptr_t){0, 0})
#endif

/* Teams */

/* A fair size for each unit's pool. On shared memory only the pages that are touched cost anything. */
#define FARSIDE_DEFAULT_POOL ((size_t)16 << 20)

/* Collective over the intracommunicator, which is not needed afterwards. A rank becomes the unit of
 * the same number. All give the same pool_bytes, which may be 0. */
int farside_team_create(MPI_Comm comm, size_t pool_bytes, farside_team_t *team);
/* Collective. Units of one color make a team, in the order of their keys. A negative color, such as
 * MPI_UNDEFINED, gives FARSIDE_TEAM_NULL. */
int farside_team_split(farside_team_t team, int color, int key, size_t pool_bytes, farside_team_t *part);
/* Collective. Frees the team and its remaining segments, and sets *team to FARSIDE_TEAM_NULL. */
int farside_team_free(farside_team_t *team);
int farside_team_unit(farside_team_t team, int *unit);
int farside_team_size(farside_team_t team, int *units);
/* Completes this process's operations on all of the team's memory. */
int farside_team_flush(farside_team_t team);
/* Collective. Completes every unit's operations, and waits for all units. */
int farside_team_barrier(farside_team_t team);

/* Global pointers. The first seven calls only look at the bits, and cannot fail. */

int farside_gptr_is_null(farside_gptr_t pointer);
/* -1, 0 or 1. Pointers order by team, segment, unit and offset. */
int farside_gptr_compare(farside_gptr_t left, farside_gptr_t right);
farside_gptr_t farside_gptr_add(farside_gptr_t pointer, int64_t bytes);
farside_gptr_t farside_gptr_with_unit(farside_gptr_t pointer, int unit);
int farside_gptr_unit(farside_gptr_t pointer);
farside_team_t farside_gptr_team(farside_gptr_t pointer);
uint32_t farside_gptr_segment(farside_gptr_t pointer);
/* Where this process can load and store that byte, or NULL if its unit's memory is not mapped here. */
int farside_gptr_address(farside_gptr_t pointer, void **address);
/* The global pointer to a byte in this unit's part of one of the team's segments. */
int farside_gptr_from_address(farside_team_t team, const void *address, farside_gptr_t *pointer);

/* Memory. It starts zeroed. An alignment is a power of two, or 0 for malloc's. */

/* A block of this unit's pool, segment 0, aligned to at most 4096. Neither call needs another unit. */
int farside_alloc(farside_team_t team, size_t bytes, size_t alignment, farside_gptr_t *block);
int farside_free(farside_gptr_t block);

/* Collective. Every unit gives the same size and alignment, and gets the first unit's first byte. */
int farside_segment_alloc(farside_team_t team, size_t bytes, size_t alignment, farside_gptr_t *segment);
/* Collective. Takes any pointer into the segment, and first completes every unit's operations. */
int farside_segment_free(farside_gptr_t segment);
/* Collective. The same for each unit's own memory, which stays valid until it is deregistered. The
 * sizes may differ, or be 0. Units on one node map memory that came from MPI_Alloc_mem. */
int farside_segment_register(farside_team_t team, void *base, size_t bytes, farside_gptr_t *segment);
int farside_segment_deregister(farside_gptr_t segment);

/* The size of the part that the pointer's unit has. */
int farside_segment_size(farside_gptr_t pointer, size_t *bytes);
/* Sixteen bits that the program keeps with a segment, on this unit; at first 0. */
int farside_segment_flags(farside_gptr_t pointer, uint16_t *flags);
int farside_segment_set_flags(farside_gptr_t pointer, uint16_t flags);

/* Operations. Each means what MPI's of the same name does, with any datatypes, and needs no epoch.
 * These return when the operation is complete, here and at its target. */

int farside_put(const void *origin, size_t origin_count, MPI_Datatype origin_type,
                farside_gptr_t target, size_t target_count, MPI_Datatype target_type);
int farside_get(void *result, size_t result_count, MPI_Datatype result_type,
                farside_gptr_t target, size_t target_count, MPI_Datatype target_type);
int farside_accumulate(const void *origin, size_t origin_count, MPI_Datatype origin_type,
                       farside_gptr_t target, size_t target_count, MPI_Datatype target_type, MPI_Op op);
int farside_get_accumulate(const void *origin, size_t origin_count, MPI_Datatype origin_type,
                           void *result, size_t result_count, MPI_Datatype result_type,
                           farside_gptr_t target, size_t target_count, MPI_Datatype target_type, MPI_Op op);
int farside_fetch_and_op(const void *origin, void *result, MPI_Datatype datatype, farside_gptr_t target,
                         MPI_Op op);
int farside_compare_and_swap(const void *origin, const void *compare, void *result, MPI_Datatype datatype,
                             farside_gptr_t target);
/* The same on a global pointer that is stored at target. */
int farside_gptr_compare_and_swap(farside_gptr_t replacement, farside_gptr_t compare,
                                  farside_gptr_t *result, farside_gptr_t target);

/* These do not wait. The origin's buffer is free when the call returns. A result is in place after
 * any of the flushes; the target's memory has changed after one that is not local. */

int farside_iput(const void *origin, size_t origin_count, MPI_Datatype origin_type,
                 farside_gptr_t target, size_t target_count, MPI_Datatype target_type);
int farside_iget(void *result, size_t result_count, MPI_Datatype result_type,
                 farside_gptr_t target, size_t target_count, MPI_Datatype target_type);
int farside_iaccumulate(const void *origin, size_t origin_count, MPI_Datatype origin_type,
                        farside_gptr_t target, size_t target_count, MPI_Datatype target_type, MPI_Op op);
int farside_iget_accumulate(const void *origin, size_t origin_count, MPI_Datatype origin_type,
                            void *result, size_t result_count, MPI_Datatype result_type,
                            farside_gptr_t target, size_t target_count, MPI_Datatype target_type, MPI_Op op);
int farside_ifetch_and_op(const void *origin, void *result, MPI_Datatype datatype, farside_gptr_t target,
                          MPI_Op op);
int farside_icompare_and_swap(const void *origin, const void *compare, void *result, MPI_Datatype datatype,
                              farside_gptr_t target);

/* For the pointer's unit and segment, and for every unit of its segment. */
int farside_flush(farside_gptr_t target);
int farside_flush_all(farside_gptr_t segment);
int farside_flush_local(farside_gptr_t target);
int farside_flush_local_all(farside_gptr_t segment);
/* Whether the results of all operations on the pointer's unit are in place. It makes progress, and
 * waits for no other node. */
int farside_test_local(farside_gptr_t target, int *arrived);

/* Notified access. A counter is any aligned uint64_t on the same unit as the data. It rises by 1 once
 * the data is in place, or has been read. Both leave at once, as one message. The put and the
 * accumulate do not wait and need no flush; the get returns with its result. */

int farside_put_notify(const void *origin, size_t origin_count, MPI_Datatype origin_type,
                       farside_gptr_t target, size_t target_count, MPI_Datatype target_type,
                       farside_gptr_t counter);
int farside_get_notify(void *result, size_t result_count, MPI_Datatype result_type,
                       farside_gptr_t target, size_t target_count, MPI_Datatype target_type,
                       farside_gptr_t counter);
int farside_accumulate_notify(const void *origin, size_t origin_count, MPI_Datatype origin_type,
                              farside_gptr_t target, size_t target_count, MPI_Datatype target_type,
                              MPI_Op op, farside_gptr_t counter);
/* With no data. It may overtake operations that are not complete. */
int farside_notify(farside_gptr_t counter);
/* On one of this unit's counters: its value now, and waiting until it has reached count. Both make
 * progress, and fail if a unit has died. A long wait sleeps. */
int farside_counter_test(farside_gptr_t counter, uint64_t *value);
int farside_counter_wait(farside_gptr_t counter, uint64_t count);

#ifdef __cplusplus
}
#endif

#endif
