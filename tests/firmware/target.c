/* Tests the static library from C, with records written out by hand. It needs no C library, so the
 * same file runs on the host and as bare-metal firmware. */
#include "farside_target.h"

enum { OPERATE = 0, LOCK_EXCLUSIVE = 5, UNLOCK = 6, FLUSH = 7, PROBE = 12, SIGNAL = 13 };
enum { PUT = 0, GET = 1, ACCUMULATE = 2, GET_ACCUMULATE = 3, COMPARE_AND_SWAP = 4 };
enum { SUM = 2, REPLACE = 12 };
enum { U32 = 6, U64 = 7, BYTE = 8, F64 = 14, F16 = 27 };
enum { DATA = 0, REFUSED = 2, GRANTED = 3, FLUSHED = 4, DROPPED = 5, PROBED = 6 };
enum { STALE_WINDOW = 1, OUT_OF_RANGE = 2, UNSUPPORTED_ELEMENT = 4, NO_LOCKS = 5 };
enum { COMPLETE = 1, FENCE = 2 };

static farside_target target;
static farside_session first, second;
static farside_window_state state;
static uint64_t memory[8], requests[32], replies[32];
static size_t words, written;
static uint32_t window;

/* The line of the first check that failed. */
static int failed;
#define CHECK(condition) (void)((condition) || failed || (failed = __LINE__))

static void word(uint64_t value) { requests[words++] = value; }

static void request(int verb, int kind, int op, int element, uint64_t offset, uint64_t len, uint64_t count) {
    word((uint64_t)window << 32 | (uint32_t)(verb | kind << 8 | op << 16 | element << 24));
    word(offset);
    word(count << 48 | len);
}

static void control(int verb) { request(verb, PUT, REPLACE, BYTE, 0, 0, 1); }

static void put(uint64_t offset, uint64_t value) {
    request(OPERATE, PUT, REPLACE, BYTE, offset, 8, 1);
    word(value);
}

/* Serves all that has been added, and gives the first reply's answer, or -1 if there is none. */
static int serve(farside_session *session) {
    size_t read, len = 8 * words;
    words = 0;
    CHECK(farside_serve(&target, session, len ? requests : NULL, len, replies, sizeof replies, &read, &written) == FARSIDE_OK);
    CHECK(read == len);
    return written ? (uint8_t)replies[0] : -1;
}

static int reason(void) { return (uint8_t)(replies[0] >> 8); }

static void operations(void) {
    put(8, 40);
    request(OPERATE, GET_ACCUMULATE, SUM, U64, 8, 8, 1), word(2);
    CHECK(serve(&first) == DATA && written == 16 && replies[1] == 40 && memory[1] == 42);

    request(OPERATE, COMPARE_AND_SWAP, REPLACE, U64, 8, 8, 1), word(7), word(42);
    request(OPERATE, GET, REPLACE, BYTE, 8, 8, 1);
    CHECK(serve(&first) == DATA && replies[1] == 42 && replies[3] == 7);

    /* Two blocks of one element, 16 bytes apart. */
    request(OPERATE, ACCUMULATE, SUM, U32, 16, 4, 2), word(16), word((uint64_t)6 << 32 | 5);
    CHECK(serve(&first) == -1 && memory[2] == 5 && memory[3] == 0 && memory[4] == 6);

    /* 1.5 + 1.5, as bits, so that a core without floating point can check it. */
    put(40, 0x3ff8000000000000);
    request(OPERATE, ACCUMULATE, SUM, F64, 40, 8, 1), word(0x3ff8000000000000);
    CHECK(serve(&first) == -1 && memory[5] == 0x4008000000000000);
}

static void refusals(void) {
    put(60, ~(uint64_t)0);
    CHECK(serve(&first) == REFUSED && reason() == OUT_OF_RANGE && replies[3] == 64 && memory[7] == 0);
    request(OPERATE, ACCUMULATE, SUM, F16, 0, 2, 1), word(1);
    CHECK(serve(&first) == REFUSED && reason() == UNSUPPORTED_ELEMENT);

    static farside_session other;
    farside_session_open(&other, 1, 3);
    put(0, 1);
    CHECK(serve(&other) == REFUSED && reason() == STALE_WINDOW && memory[0] == 0);

    size_t read;
    control(99);
    words = 0;
    CHECK(farside_serve(&target, &other, requests, 24, replies, sizeof replies, &read, &written) == FARSIDE_MALFORMED);
}

static void back_pressure(void) {
    size_t read;
    request(OPERATE, GET, REPLACE, BYTE, 0, 64, 1);
    CHECK(farside_serve(&target, &first, requests, 23, replies, sizeof replies, &read, &written) == FARSIDE_OK);
    CHECK(read == 0 && written == 0);
    CHECK(farside_serve(&target, &first, requests, 24, replies, 71, &read, &written) == FARSIDE_OK);
    CHECK(read == 0 && written == 0);
    CHECK(serve(&first) == DATA && written == 72);
}

static void signals(void) {
    request(SIGNAL, PUT, REPLACE, BYTE, (uint64_t)COMPLETE << 32 | 3, 1, 1), word(0);
    /* Rank 0 of 4 hears from rank 2 in the second round. */
    request(SIGNAL, PUT, REPLACE, BYTE, (uint64_t)FENCE << 32 | 2, 1, 1), word(0);
    CHECK(serve(&first) == -1 && state.completes == 1 && state.completers[0] == 1 << 3);
    CHECK(state.fences[0][0] == 0 && state.fences[0][1] == 1);
}

static void locks(void) {
    state.hints = 1;
    control(LOCK_EXCLUSIVE), control(FLUSH);
    CHECK(serve(&first) == REFUSED && reason() == NO_LOCKS);
    state.hints = 0;

    control(LOCK_EXCLUSIVE), control(FLUSH);
    CHECK(serve(&first) == FLUSHED);
    control(LOCK_EXCLUSIVE), put(0, 9), control(FLUSH);
    CHECK(serve(&second) == DROPPED && memory[0] == 0 && farside_session_is_waiting(&second));
    control(UNLOCK);
    CHECK(serve(&first) == -1 && farside_take_released(&target) && !farside_take_released(&target));
    CHECK(serve(&second) == GRANTED && !farside_session_is_waiting(&second));

    farside_session_close(&target, &second);
    control(PROBE);
    CHECK(serve(&first) == PROBED && replies[1] != 0 && state.lost == 0x80000002);
}

static void windows(void) {
    static farside_window_state states[FARSIDE_WINDOWS];
    uint32_t handle;
    CHECK(farside_window_open(&target, 0, (char *)memory + 4, 8, 0, 1, states, &handle) == FARSIDE_INVALID);
    for (int i = 1; i < FARSIDE_WINDOWS; i++)
        CHECK(farside_window_open(&target, 0, NULL, 0, 0, 1, &states[i], &handle) == FARSIDE_OK);
    CHECK(farside_window_open(&target, 0, NULL, 0, 0, 1, states, &handle) == FARSIDE_FULL);
    CHECK(farside_window_close(&target, 1, window) == FARSIDE_INVALID);
    CHECK(farside_window_close(&target, 0, window) == FARSIDE_OK);
    put(0, 1);
    CHECK(serve(&first) == REFUSED && reason() == STALE_WINDOW);
}

/* The suite gives a response that the core's origin side made for this secret and this nonce. */
static void handshake(void) {
    static const uint8_t secret[16] = {1}, nonce[16] = {2};
    static uint8_t response[68] = {RESPONSE}, challenge[36], welcome[32];
    static const uint8_t expected[32] = {WELCOME};
    uint64_t origin;
    farside_challenge(256, nonce, challenge);
    CHECK(farside_admit(secret, challenge, response, welcome, &origin) == FARSIDE_OK && origin == 77);
    for (int i = 0; i < 32; i++) CHECK(welcome[i] == expected[i]);
    response[67] ^= 1;
    CHECK(farside_admit(secret, challenge, response, welcome, &origin) == FARSIDE_UNPROVEN);
    for (int i = 0; i < 32; i++) CHECK(welcome[i] == 0);
}

/* Gives 0, or the line of the first check that failed. */
int main(void) {
    _Static_assert(sizeof state == 256 && offsetof(farside_window_state, fences) == 0x40, "the layout");
    farside_target_init(&target);
    CHECK(farside_window_open(&target, 0, memory, sizeof memory, 0, 4, &state, &window) == FARSIDE_OK);
    farside_session_open(&first, 0, 1);
    farside_session_open(&second, 0, 2);
    operations(), refusals(), back_pressure(), signals(), locks(), windows(), handshake();
    return failed;
}

#ifdef __riscv
/* QEMU's `virt` machine has zeroed the memory, and exits with the code given to its test device. */
void run(void) {
    int line = main();
    *(volatile uint32_t *)0x100000 = line ? (uint32_t)line << 16 | 0x3333 : 0x5555;
}

__asm__(".section .init, \"ax\"\n.globl _start\n_start:\n"
        ".option norelax\nla gp, __global_pointer$\nli sp, 0x80800000\ncall run\n1: j 1b");
#endif
