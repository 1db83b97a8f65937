/* The data that a cell moves, and the model against which it is checked.
 *
 * Without a layout the data repeats after a prime number of elements. The model then holds one
 * period, so that checking 256 MiB costs one pass over it. */
#include "wide.h"

enum { PERIOD = 4099, GUARD_BYTE = 0x5a };

char *source, *result;

/* One period of each side: how it starts, and how the model says that it ends. */
static char *first_source, *first_result, *first_target, *last_result, *last_target;
static size_t origin_period, target_period;

static size_t origin_bytes(void) { return origin_layout.bytes * cell.batch * cell.threads; }

size_t target_bytes(void) {
    return target_layout.bytes * cell.batch * (cell.who == HOT ? 1 : cell.threads);
}

static size_t period_of(size_t bytes) {
    size_t period = (size_t)PERIOD * cell.element->extent;
    return cell.origin > CONTIGUOUS || cell.target > CONTIGUOUS || bytes < period ? bytes : period;
}

static int mixed(size_t index, int salt) { return ((index + 1) * (2654435761u + 2 * salt) >> 13) % 97; }
static int target_value(size_t index) { return mixed(index, 1 << 20) - 30; }
static int result_value(size_t index) { return 100 + index % 7; }

static int source_value(size_t index) {
    if (cell.verb == CAS || cell.verb == RMW || cell.who == HOT)
        return 1;
    /* Products must neither overflow nor vanish, and logic needs zeros. */
    if (cell.op == PROD)
        return index % 3 == 1 ? 1 : -1;
    return index % 5 == 4 ? 0 : mixed(index, 0) + 2;
}

int64_t initial_integer(int index) { return target_value(index % PERIOD); }

static char *filled(size_t bytes, int (*value)(size_t index)) {
    char *data = page_aligned(bytes);
    for (size_t index = 0; index < bytes / cell.element->extent; index++)
        cell.element->set(data + index * cell.element->extent, value(index));
    return data;
}

static void tile(char *data, size_t bytes, const char *pattern, size_t period) {
    for (size_t at = 0; at < bytes; at += period)
        memcpy(data + at, pattern, bytes - at < period ? bytes - at : period);
}

static bool is_tiled(const char *data, size_t bytes, const char *pattern, size_t period) {
    for (size_t at = 0; at < bytes; at += period) {
        size_t length = bytes - at < period ? bytes - at : period;
        if (memcmp(data + at, pattern, length) == 0)
            continue;
        for (size_t byte = 0; byte < length; byte++)
            if (data[at + byte] != pattern[byte] &&
                cell.element->significant >> byte % cell.element->extent & 1)
                return false;
    }
    return true;
}

static void set_guards(char *data, size_t bytes) {
    memset(data - GUARD, GUARD_BYTE, GUARD);
    memset(data + bytes, GUARD_BYTE, GUARD);
}

static bool guards_stand(const char *data, size_t bytes) {
    bool stand = true;
    for (int byte = 0; byte < GUARD; byte++)
        stand &= (data[-1 - byte] == GUARD_BYTE) & (data[bytes + byte] == GUARD_BYTE);
    return stand;
}

static char *origin_buffer(bool needed) {
    size_t for_wider_variants = sizeof(double) * cell.fresh * origin_layout.blocks;
    size_t bytes = needed ? origin_bytes() + for_wider_variants : 0;
    return (char *)page_aligned(bytes + cell.from + 2 * GUARD) + GUARD + cell.from;
}

void prepare_data(bool is_origin) {
    origin_period = period_of(origin_bytes());
    target_period = period_of(target_bytes());
    first_source = filled(origin_period, source_value);
    first_result = filled(origin_period, result_value);
    first_target = filled(target_period, target_value);
    last_result = page_aligned(origin_period);
    last_target = page_aligned(target_period);
    source = origin_buffer(is_origin && cell.op != NO_OP);
    result = origin_buffer(is_origin && (fetches(cell.verb) || cell.verb == CAS));
    if (is_origin && cell.op != NO_OP)
        tile(source, origin_bytes(), first_source, origin_period);
}

void drop_data(void) {
    char *all[] = {first_source, first_result, first_target, last_result, last_target,
                   source - GUARD - cell.from, result - GUARD - cell.from};
    for (size_t index = 0; index < LENGTH(all); index++)
        free(all[index]);
}

void reset_target(char *data) {
    tile(data, target_bytes(), first_target, target_period);
    set_guards(data, target_bytes());
}

void reset_result(void) {
    tile(result, origin_bytes(), first_result, origin_period);
    set_guards(result, origin_bytes());
}

void predict(int64_t turns) {
    size_t count = target_period / cell.element->extent;
    memcpy(last_target, first_target, target_period);
    memcpy(last_result, first_result, origin_period);
    /* From the second turn on, only these change anything. */
    bool counts = cell.op == SUM || cell.op == PROD || cell.op == LXOR || cell.op == BXOR;
    for (int64_t left = counts || turns < 2 ? turns : 2; left > 0; left--) {
        if (left == 1 && fetches(cell.verb))
            fetch_locally(last_result, last_target, count);
        apply_locally(last_target, first_source, count);
    }
}

bool target_is_right(const char *data) {
    return is_tiled(data, target_bytes(), last_target, target_period) &&
           guards_stand(data, target_bytes());
}

bool result_is_right(void) {
    if (cell.who != HOT)
        return is_tiled(result, origin_bytes(), last_result, origin_period) &&
               guards_stand(result, origin_bytes());
    /* Any of the counts on the way may have been this rank's last. */
    int64_t fetched = *(int64_t *)result;
    return *(int64_t *)first_target <= fetched && fetched < *(int64_t *)last_target;
}
