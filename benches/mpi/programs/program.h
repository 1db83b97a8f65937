/* What the whole programs share. Each is a `Batch` that returns the seconds spent communicating.
 *
 * With `by_hand` a program makes no window call: plain loops move the same data between the same
 * ranks, through memory that all of them map. That is the cost of copying its data. */
#ifndef PROGRAM_H
#define PROGRAM_H

#include "../measure.h"

typedef struct {
    const char *name;
    /* The size of each rank's part of the window. */
    size_t (*bytes)(void);
    Batch *run;
} Program;
extern const Program HALO, UPDATES, TRANSPOSE, TILES;

/* The problem's size, which each program explains. */
extern int size;
extern bool by_hand;
/* Its displacements count bytes. */
extern MPI_Win window;
extern void *mine;
/* Only by hand. */
void *part_of(int owner);

/* Brackets this rank's own loads and stores of its part, outside any epoch. */
void begin_local(void);
void end_local(void);

/* The slowest rank's seconds, or NAN if this rank's result was wrong. */
static inline double outcome(double seconds, bool right) {
    greatest(&seconds, 1);
    return right ? seconds : NAN;
}

#endif
