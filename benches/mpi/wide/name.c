/* Reads a cell from its name: FAMILY/MEMORY/VERB,KEY=VALUE,... with the keys of `Cell`.
 *
 * The family only groups the results. A key without a value is 1. */
#include "wide.h"

#define VERBS "put get acc getacc fop rput rget racc rgetacc cas rmw open attach alloc visit"
#define SYNCS                                                                                      \
    "flush flush-local flush-all flush-local-all flush-sync busy "                                 \
    "lock lock-shared lock-nocheck lock-all fence fence-asserted pscw pscw-test"
#define SHAPES "plain contiguous vector subarray indexed scattered struct mixed"
#define OP_NAMES "replace no-op sum prod min max land lor lxor band bor bxor minloc maxloc"

Cell cell;
static uint64_t state;

int draw(int below) {
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (state >> 33) % below;
}

static void read_number(const char *key, int value) {
    int launched = ranks;
    int *fields[] = {&cell.n,       &cell.block,   &cell.batch, &cell.at,    &cell.from, &launched,
                     &cell.threads, &cell.windows, &cell.regions, &cell.fresh, &cell.local};
    *fields[place_among("n block batch at from ranks threads windows regions fresh local", key)] =
        value;
    require(launched == ranks, "the cell wants another number of ranks");
}

static void read_setting(const char *key, const char *value) {
    if (strcmp(key, "type") == 0)
        cell.element = element_named(value);
    else if (strcmp(key, "op") == 0)
        cell.op = place_among(OP_NAMES, value);
    else if (strcmp(key, "sync") == 0)
        cell.sync = place_among(SYNCS, value);
    else if (strcmp(key, "who") == 0)
        cell.who = place_among("one self ring hot", value);
    else if (strcmp(key, "origin") == 0)
        cell.origin = place_among(SHAPES, value);
    else if (strcmp(key, "target") == 0)
        cell.target = place_among(SHAPES, value);
    else
        read_number(key, atoi(value));
}

void read_name(const char *name) {
    char memory[32], verb[32], key[32], value[32];
    int used = 0;
    sscanf(name, "%*[^/]/%31[^/]/%31[^,]%n", memory, verb, &used);
    require(used > 0, "a name is FAMILY/MEMORY/VERB,KEY=VALUE,...");
    cell = (Cell){.n = 1, .block = 1, .batch = 1, .threads = 1};
    cell.memory = place_among(MEMORY_NAMES, memory);
    cell.verb = place_among(VERBS, verb);
    bool gets = cell.verb == GET || cell.verb == RGET, puts = cell.verb == PUT || cell.verb == RPUT;
    cell.op = gets ? NO_OP : puts ? REPLACE : SUM;
    cell.element = element_named(gets || puts ? "byte" : "int64");
    for (name += used; sscanf(name, ",%31[^,=]%n", key, &used) == 1;) {
        name += used;
        bool has_value = sscanf(name, "=%31[^,]%n", value, &used) == 1;
        name += has_value ? used : 0;
        read_setting(key, has_value ? value : "1");
    }
    require(cell.op <= NO_OP || cell.element->kernels[cell.op], "the type lacks that operation");
    require(cell.n > 0 && cell.block > 0 && cell.batch > 0, "counts must be positive");
    state = cell.n;
}
