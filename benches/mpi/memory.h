/* Windows over each kind of memory. */
#ifndef MEMORY_H
#define MEMORY_H

#include "measure.h"

typedef enum { ALLOCATE, SHARED, CREATE, DYNAMIC, ALLOC_MEM, DYNAMIC_ALLOC_MEM } Memory;
#define MEMORY_NAMES "allocate shared create dynamic alloc-mem dynamic-alloc-mem"

/* The place of `word` among `words`, which spaces part. */
static inline int place_among(const char *words, const char *word) {
    for (int place = 0; *words; place++) {
        size_t length = strcspn(words, " ");
        if (length == strlen(word) && strncmp(words, word, length) == 0)
            return place;
        words += length + (words[length] == ' ');
    }
    fprintf(stderr, "benchmark: what is '%s'?\n", word);
    require(false, "a name has an unknown word");
    return -1;
}

static inline bool is_dynamic(Memory memory) {
    return memory == DYNAMIC || memory == DYNAMIC_ALLOC_MEM;
}

/* What the caller must bring for a window over this kind of memory, if anything. */
static inline void *obtain(Memory memory, MPI_Aint bytes) {
    void *base = NULL;
    if (memory >= ALLOC_MEM)
        MPI_Alloc_mem(bytes, MPI_INFO_NULL, &base);
    else if (memory >= CREATE)
        base = page_aligned(bytes);
    return base;
}

static inline void release(Memory memory, void *base) {
    if (memory >= ALLOC_MEM)
        MPI_Free_mem(base);
    else if (memory >= CREATE)
        free(base);
}

/* Returns the window's memory. Displacements count bytes. */
static inline void *open_window(Memory memory, void *base, MPI_Aint bytes, MPI_Win *made) {
    if (memory == ALLOCATE) {
        MPI_Win_allocate(bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, made);
    } else if (memory == SHARED) {
        MPI_Win_allocate_shared(bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, made);
    } else if (is_dynamic(memory)) {
        MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, made);
        MPI_Win_attach(*made, base, bytes);
    } else {
        MPI_Win_create(base, bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, made);
    }
    return base;
}

static inline void close_window(Memory memory, void *base, MPI_Win *made) {
    if (is_dynamic(memory))
        MPI_Win_detach(*made, base);
    MPI_Win_free(made);
}

/* The displacement of what `owner` passes as `base`, the start of its window. All ranks call it. */
static inline MPI_Aint first_displacement(Memory memory, void *base, int owner) {
    MPI_Aint mine = 0, all[ranks];
    MPI_Request request;
    if (is_dynamic(memory))
        MPI_Get_address(base, &mine);
    MPI_Iallgather(&mine, 1, MPI_AINT, all, 1, MPI_AINT, MPI_COMM_WORLD, &request);
    await(&request);
    return all[owner];
}

/* A busy target: it enters MPI once a millisecond, to see whether the origin has sent for it. */
static inline void compute_until_told(void) {
    MPI_Request request;
    MPI_Irecv(NULL, 0, MPI_BYTE, ORIGIN, 0, MPI_COMM_WORLD, &request);
    for (int done = 0; !done; MPI_Test(&request, &done, MPI_STATUS_IGNORE))
        for (double until = now() + 1e-3; now() < until;) {
        }
}

#endif
