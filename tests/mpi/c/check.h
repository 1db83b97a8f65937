/* What the C programs share: checks that end the job, and a window of any flavor. */
#ifndef CHECK_H
#define CHECK_H

#include <mpi.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* In MPI_COMM_WORLD, or the communicator given to take_ranks, taken as a ring. */
extern int rank, ranks, next, previous;
void take_ranks(MPI_Comm comm);

void start(int thread_level);
int finish(void);

/* Says what this thread is doing, for the message of a check that fails. */
void doing(const char *format, ...) __attribute__((format(printf, 1, 2)));
_Noreturn void fail(const char *file, int line, const char *format, ...) __attribute__((format(printf, 3, 4)));

#define FAIL(...) fail(__FILE__, __LINE__, __VA_ARGS__)
#define CHECK(condition) ((condition) ? (void)0 : FAIL("%s is false", #condition))
#define CHECK_EQ(actual, expected) \
    do { \
        long long a_ = (actual), e_ = (expected); \
        if (a_ != e_) FAIL("%s is %lld, not %lld", #actual, a_, e_); \
    } while (0)
#define CHECK_TEXT(actual, expected) \
    do { \
        const char *a_ = (actual), *e_ = (expected); \
        if (strcmp(a_, e_)) FAIL("%s is \"%s\", not \"%s\"", #actual, a_, e_); \
    } while (0)
#define CHECK_BYTES(actual, expected, bytes) \
    do { \
        const unsigned char *a_ = (const void *)(actual), *e_ = (const void *)(expected); \
        for (size_t i_ = 0; i_ < (size_t)(bytes); i_++) \
            if (a_[i_] != e_[i_]) FAIL("byte %zu of %s is %#x, not %#x", i_, #actual, a_[i_], e_[i_]); \
    } while (0)

#define LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))

int class_of(int error_code);

/* An info object from keys and values in turn. */
#define INFO(...) info_from((const char *[]){__VA_ARGS__, NULL})
MPI_Info info_from(const char **pairs);

/* The ranks of MPI_COMM_WORLD that are listed. */
#define GROUP(...) group_from(LENGTH(((int[]){__VA_ARGS__})), (int[]){__VA_ARGS__})
MPI_Group group_from(int count, const int *members);

/* ALLOC_MEM is a created window too, but farside reaches its memory by another route. */
enum flavor { CREATE, ALLOC_MEM, ALLOCATE, SHARED, DYNAMIC, FLAVORS };
extern const char *const flavor_names[FLAVORS];

struct window {
    MPI_Win win;
    enum flavor flavor;
    void *base;
    MPI_Aint start[8]; /* the displacement of each rank's first byte */
};

/* Collective. Each rank exposes `bytes` zeroed bytes, with a displacement unit of 1. */
struct window open_window(enum flavor flavor, MPI_Aint bytes, MPI_Comm comm);
void close_window(struct window *window);

/* Collective, outside any epoch: orders every earlier access to the window before every later one. */
void settle(const struct window *window);

#endif
