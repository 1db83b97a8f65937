/* Every call of farside.h. With the argument "threads" it runs under MPI_THREAD_MULTIPLE. */
#include <farside.h>

#include "check.h"

#define OK(call) CHECK_EQ(call, MPI_SUCCESS)
#define REFUSED(call, class) CHECK_EQ(class_of(call), class)

static farside_team_t team;

static farside_gptr_t at(farside_gptr_t segment, int unit, int64_t bytes) {
    return farside_gptr_add(farside_gptr_with_unit(segment, unit), bytes);
}

static void *own(farside_gptr_t segment) {
    void *address;
    OK(farside_gptr_address(at(segment, rank, 0), &address));
    return address;
}

static void teams(void) {
    doing("teams");
    farside_team_t part, gone, reversed;
    int unit, units;
    OK(farside_team_split(team, rank == 0 ? MPI_UNDEFINED : 5, -rank, 0, &part));
    CHECK_EQ(part == FARSIDE_TEAM_NULL, rank == 0);
    if (rank != 0) {
        farside_gptr_t segment;
        OK(farside_team_unit(part, &unit));
        OK(farside_team_size(part, &units));
        CHECK(unit == ranks - 1 - rank && units == ranks - 1);
        REFUSED(farside_alloc(part, 1, 0, &segment), MPI_ERR_NO_MEM);
        OK(farside_segment_alloc(part, 8, 0, &segment));
        CHECK_EQ(farside_gptr_team(segment), part);
        gone = part;
        OK(farside_team_free(&part));
        CHECK_EQ(part, FARSIDE_TEAM_NULL);
        REFUSED(farside_team_barrier(gone), MPI_ERR_WIN);
        REFUSED(farside_notify(segment), MPI_ERR_WIN);
    }
    REFUSED(farside_team_barrier(FARSIDE_TEAM_NULL), MPI_ERR_ARG);
    REFUSED(farside_team_barrier(1 << 30), MPI_ERR_WIN);
    REFUSED(farside_team_create(MPI_COMM_NULL, 0, &part), MPI_ERR_COMM);
    REFUSED(farside_team_create(MPI_COMM_WORLD, 0, rank == 0 ? NULL : &part), MPI_ERR_ARG);

    MPI_Comm comm;
    MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &comm);
    OK(farside_team_create(comm, 64, &reversed));
    MPI_Comm_free(&comm);
    OK(farside_team_unit(reversed, &unit));
    CHECK_EQ(unit, ranks - 1 - rank);
    OK(farside_team_free(&reversed));
}

static void pointers(void) {
    doing("pointers and memory");
    farside_gptr_t segment, block, found, blocks[8];
    size_t size;
    uint16_t flags;
    OK(farside_segment_alloc(team, 100, 256, &segment));
    CHECK(farside_gptr_unit(segment) == 0 && segment.offset == 0 && farside_gptr_segment(segment) != 0);
    CHECK((uintptr_t)own(segment) % 256 == 0);
    CHECK(farside_gptr_is_null(FARSIDE_GPTR_NULL) && !farside_gptr_is_null(segment));
    CHECK_EQ(at(segment, 1, -5).offset, -5);
    CHECK_EQ(farside_gptr_compare(at(segment, 0, 9), at(segment, 1, 0)), -1);
    CHECK_EQ(farside_gptr_compare(at(segment, 1, 9), at(segment, 1, 0)), 1);
    OK(farside_gptr_from_address(team, (char *)own(segment) + 99, &found));
    CHECK_EQ(farside_gptr_compare(found, at(segment, rank, 99)), 0);
    REFUSED(farside_gptr_from_address(team, &size, &found), MPI_ERR_BASE);
    OK(farside_segment_size(at(segment, next, 0), &size));
    OK(farside_segment_set_flags(segment, 0xbeef));
    OK(farside_segment_flags(at(segment, next, 7), &flags));
    CHECK(size == 100 && flags == 0xbeef);

    /* A call that one unit gets wrong fails on all, and changes nothing. */
    REFUSED(farside_segment_alloc(team, 8, rank == 0 ? 3 : 8, &found), MPI_ERR_ARG);
    REFUSED(farside_segment_deregister(segment), MPI_ERR_RMA_FLAVOR);
    if (ranks > 1) {
        REFUSED(rank == 0 ? farside_team_barrier(team) : farside_segment_free(segment), MPI_ERR_RMA_SYNC);
        farside_team_t same = team;
        REFUSED(rank == 0 ? farside_team_barrier(team) : farside_team_free(&same), MPI_ERR_RMA_SYNC);
    }
    OK(farside_put(&flags, 1, MPI_UINT16_T, at(segment, next, 98), 1, MPI_UINT16_T));
    int code = farside_put(&flags, 1, MPI_UINT16_T, at(segment, next, 99), 1, MPI_UINT16_T), length;
    char message[MPI_MAX_ERROR_STRING];
    MPI_Error_string(code, message, &length);
    CHECK(class_of(code) == MPI_ERR_RMA_RANGE && strstr(message, " farside_put: put of 2 bytes at offset 99"));
    REFUSED(farside_put(&flags, 1, MPI_UINT16_T, at(segment, -1, 0), 1, MPI_UINT16_T), MPI_ERR_RANK);
    REFUSED(farside_put(&flags, 1, MPI_UINT16_T, FARSIDE_GPTR_NULL, 1, MPI_UINT16_T), MPI_ERR_BASE);
    REFUSED(farside_put(NULL, 1, MPI_INT, segment, 1, MPI_INT), MPI_ERR_BUFFER);
    REFUSED(farside_put(&flags, 1, MPI_DATATYPE_NULL, segment, 1, MPI_INT), MPI_ERR_TYPE);
    REFUSED(farside_put(&flags, SIZE_MAX, MPI_INT, segment, SIZE_MAX, MPI_INT), MPI_ERR_COUNT);
    OK(farside_segment_free(at(segment, rank, 3)));
    REFUSED(farside_get(&flags, 1, MPI_UINT16_T, segment, 1, MPI_UINT16_T), MPI_ERR_WIN);
    REFUSED(farside_segment_free(segment), MPI_ERR_WIN);

    OK(farside_alloc(team, sizeof(int), 0, &block));
    MPI_Allgather(&block, sizeof block, MPI_BYTE, blocks, sizeof block, MPI_BYTE, MPI_COMM_WORLD);
    OK(farside_put(&rank, 1, MPI_INT, blocks[next], 1, MPI_INT));
    OK(farside_team_barrier(team));
    CHECK_EQ(*(int *)own(block), previous);
    REFUSED(farside_segment_free(block), MPI_ERR_RMA_FLAVOR);
    OK(farside_free(block));
    REFUSED(farside_free(block), MPI_ERR_BASE);
}

/* On a segment of 12 zeroed words. */
static void operations(farside_gptr_t segment) {
    int64_t *mine = own(segment), three[3] = {1, 2, 3}, found[3], one = 1, old, expected = 4;
    farside_gptr_t to = at(segment, next, 0), pointer = FARSIDE_GPTR_NULL;
    MPI_Datatype word = MPI_INT64_T, odd;
    MPI_Type_vector(3, 1, 2, word, &odd);
    MPI_Type_commit(&odd);

    OK(farside_put(three, 3, word, to, 1, odd));
    OK(farside_accumulate(three, 3, word, to, 3, word, MPI_SUM));
    OK(farside_get(found, 3, word, to, 1, odd));
    CHECK(found[0] == 2 && found[1] == 5 && found[2] == 3);
    OK(farside_get_accumulate(three, 3, word, found, 3, word, to, 1, odd, MPI_SUM));
    OK(farside_fetch_and_op(&one, &old, word, to, MPI_SUM));
    CHECK(found[1] == 5 && old == 3);
    OK(farside_compare_and_swap(&one, &expected, &old, word, to));
    CHECK_EQ(old, 4);
    OK(farside_fetch_and_op(NULL, &old, word, to, MPI_NO_OP));
    CHECK_EQ(old, 1);
    REFUSED(farside_accumulate(three, 1, MPI_DOUBLE, to, 1, MPI_DOUBLE, MPI_BXOR), MPI_ERR_OP);
    REFUSED(farside_compare_and_swap(&one, &one, &old, MPI_DOUBLE, to), MPI_ERR_TYPE);

    OK(farside_iput(three, 3, word, to, 3, word));
    OK(farside_flush(to));
    OK(farside_iget(found, 3, word, to, 3, word));
    OK(farside_flush_local(to));
    CHECK_BYTES(found, three, sizeof three);
    OK(farside_iget(&old, 1, word, farside_gptr_add(to, 16), 1, word));
    for (int arrived = 0; !arrived;) OK(farside_test_local(to, &arrived));
    CHECK_EQ(old, 3);
    OK(farside_iaccumulate(three, 3, word, to, 3, word, MPI_SUM));
    OK(farside_iget_accumulate(three, 2, word, found, 2, word, to, 2, word, MPI_SUM));
    OK(farside_ifetch_and_op(&one, &found[2], word, to, MPI_SUM));
    OK(farside_icompare_and_swap(&one, &expected, &old, word, to));
    OK(farside_flush_local_all(segment));
    CHECK(found[0] == 2 && found[1] == 4 && found[2] == 3 && old == 4);
    OK(farside_iput(&one, 1, word, farside_gptr_add(to, 24), 1, word));
    OK(farside_flush_all(segment));
    OK(farside_iput(&one, 1, word, farside_gptr_add(to, 40), 1, word));
    OK(farside_team_flush(team));
    MPI_Barrier(MPI_COMM_WORLD);
    CHECK_BYTES(mine, ((int64_t[]){1, 6, 6, 1, 6, 1}), 48);
    MPI_Barrier(MPI_COMM_WORLD);

    OK(farside_gptr_compare_and_swap(to, pointer, &pointer, farside_gptr_add(to, 80)));
    CHECK(farside_gptr_is_null(pointer));
    OK(farside_gptr_compare_and_swap(segment, pointer, &pointer, farside_gptr_add(to, 80)));
    CHECK_EQ(farside_gptr_compare(pointer, to), 0);

    farside_gptr_t counter = at(segment, rank, 64), theirs = at(segment, next, 64);
    uint64_t count = 0;
    OK(farside_put_notify(three, 3, word, to, 1, odd, theirs));
    OK(farside_accumulate_notify(&one, 1, word, farside_gptr_add(to, 8), 1, word, MPI_SUM, theirs));
    OK(farside_counter_wait(counter, 2));
    CHECK_BYTES(mine, ((int64_t[]){1, 7, 2, 1, 3, 1}), 48);
    OK(farside_team_barrier(team));
    OK(farside_get_notify(found, 3, word, to, 1, odd, theirs));
    CHECK_BYTES(found, three, sizeof three);
    OK(farside_notify(theirs));
    while (count < 4) OK(farside_counter_test(counter, &count));
    CHECK_EQ(count, 4);
    MPI_Type_free(&odd);
}

/* A unit that waits for a notification must keep its two-sided messages moving. */
static void messages_move(farside_gptr_t counter) {
    doing("two-sided traffic");
    enum { BYTES = 4 << 20 };
    char *buffer = calloc(BYTES, 1);
    if (rank == 0) {
        MPI_Request request;
        MPI_Irecv(buffer, BYTES, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &request);
        OK(farside_counter_wait(counter, 1));
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    } else if (rank == 1) {
        MPI_Ssend(buffer, BYTES, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
        OK(farside_notify(counter));
    }
    free(buffer);
}

int main(int argc, char **argv) {
    start(argc > 1 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE);
    OK(farside_team_create(MPI_COMM_WORLD, FARSIDE_DEFAULT_POOL, &team));
    teams();
    pointers();

    farside_gptr_t segment;
    doing("an allocated segment");
    OK(farside_segment_alloc(team, 96, 0, &segment));
    operations(segment);
    if (ranks > 1) messages_move(farside_gptr_add(segment, 72));

    int64_t stack[12] = {0}, *shareable;
    MPI_Alloc_mem(sizeof stack, MPI_INFO_NULL, &shareable);
    memset(shareable, 0, sizeof stack);
    for (int i = 0; i < 2; i++) {
        doing("registered memory %d", i);
        OK(farside_segment_register(team, i ? shareable : stack, sizeof stack, &segment));
        operations(segment);
        REFUSED(farside_segment_free(segment), MPI_ERR_RMA_FLAVOR);
        OK(farside_segment_deregister(segment));
    }
    MPI_Free_mem(shareable);

    size_t size;
    OK(farside_segment_register(team, rank ? stack : NULL, 8 * rank, &segment));
    OK(farside_segment_size(at(segment, next, 0), &size));
    CHECK_EQ(size, 8 * next);
    OK(farside_team_free(&team));
    return finish();
}
