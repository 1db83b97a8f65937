/* A lock-free stack in global memory, and a notified hand-off of its sum.
 *
 * Every unit pushes nodes from its own pool onto one stack, whose head is on unit 0. The last unit
 * then walks the stack, and hands its sum to every unit in one message each. It is C and C++:
 *
 *     mpicc stack.c -I../include -L../../../target/release -lfarside_mpi -o stack
 *     LD_LIBRARY_PATH=../../../target/release mpiexec -n 4 ./stack
 */
#include <farside.h>
#include <inttypes.h>
#include <stdio.h>

enum { NODES = 1000 };

struct node {
    farside_gptr_t next;
    uint64_t value;
};

/* Each unit has one. Only unit 0's head is used. */
struct part {
    farside_gptr_t head;
    uint64_t sum, arrived;
};

static void must(int code) {
    if (code == MPI_SUCCESS) return;
    char message[MPI_MAX_ERROR_STRING];
    int length;
    MPI_Error_string(code, message, &length);
    fprintf(stderr, "%s\n", message);
    MPI_Abort(MPI_COMM_WORLD, 1);
}

static void push(farside_team_t team, farside_gptr_t head, uint64_t value) {
    farside_gptr_t pointer, found = FARSIDE_GPTR_NULL;
    void *address;
    must(farside_alloc(team, sizeof(struct node), 0, &pointer));
    must(farside_gptr_address(pointer, &address));
    struct node *node = (struct node *)address;
    node->value = value;
    do {
        node->next = found;
        must(farside_gptr_compare_and_swap(pointer, node->next, &found, head));
    } while (farside_gptr_compare(found, node->next) != 0);
}

static uint64_t walk(farside_gptr_t head) {
    struct node node;
    uint64_t sum = 0;
    must(farside_get(&node.next, sizeof node.next, MPI_BYTE, head, sizeof node.next, MPI_BYTE));
    while (!farside_gptr_is_null(node.next)) {
        must(farside_get(&node, sizeof node, MPI_BYTE, node.next, sizeof node, MPI_BYTE));
        sum += node.value;
    }
    return sum;
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    farside_team_t team;
    farside_gptr_t parts;
    int unit, units;
    must(farside_team_create(MPI_COMM_WORLD, FARSIDE_DEFAULT_POOL, &team));
    must(farside_team_unit(team, &unit));
    must(farside_team_size(team, &units));
    must(farside_segment_alloc(team, sizeof(struct part), 0, &parts));
    farside_gptr_t head = farside_gptr_add(parts, offsetof(struct part, head));
    farside_gptr_t sum = farside_gptr_add(parts, offsetof(struct part, sum));
    farside_gptr_t arrived = farside_gptr_add(parts, offsetof(struct part, arrived));

    for (int i = 1; i <= NODES; i++) push(team, head, (uint64_t)unit * NODES + i);
    must(farside_team_barrier(team));

    uint64_t total;
    if (unit == units - 1) {
        total = walk(head);
        for (int other = 0; other < units; other++)
            must(farside_put_notify(&total, 1, MPI_UINT64_T, farside_gptr_with_unit(sum, other), 1,
                                    MPI_UINT64_T, farside_gptr_with_unit(arrived, other)));
    }
    must(farside_counter_wait(farside_gptr_with_unit(arrived, unit), 1));
    must(farside_get(&total, 1, MPI_UINT64_T, farside_gptr_with_unit(sum, unit), 1, MPI_UINT64_T));

    uint64_t nodes = (uint64_t)units * NODES, expected = nodes * (nodes + 1) / 2;
    if (total != expected) {
        fprintf(stderr, "unit %d: the sum is %" PRIu64 ", not %" PRIu64 "\n", unit, total, expected);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
    /* The nodes and the segment go with the team. */
    must(farside_team_free(&team));
    if (unit == 0) printf("%d units pushed %" PRIu64 " nodes; their sum is right\n", units, nodes);
    MPI_Finalize();
    return 0;
}
