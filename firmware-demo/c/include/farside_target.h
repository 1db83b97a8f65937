/* farside's target engine, for firmware that is written in C.
 *
 * The library allocates nothing, calls nothing but memcpy and its kin, and cannot abort. The caller
 * moves the bytes: it keeps a session for each origin, gives it that origin's requests, and sends
 * back the replies. Calls on one target must not overlap, which is what makes accumulates atomic.
 */
#ifndef FARSIDE_TARGET_H
#define FARSIDE_TARGET_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The library takes these five from this file when it is built. Rebuild it after changing one. */
#define FARSIDE_WINDOWS 32 /* in one target */
#define FARSIDE_LOCKS 16   /* that one origin holds or awaits */
#define FARSIDE_TARGET_WORDS (FARSIDE_WINDOWS * 11 + 8)
#define FARSIDE_SESSION_WORDS (FARSIDE_LOCKS * 3 + 12)
#define FARSIDE_WIRE_VERSION 2

#define FARSIDE_OK 0
#define FARSIDE_FULL (-1)      /* the target has FARSIDE_WINDOWS windows */
#define FARSIDE_INVALID (-2)   /* a misaligned base, a rank outside its group, or no such window */
#define FARSIDE_MALFORMED (-3) /* the origin broke the protocol: close its session */
#define FARSIDE_UNPROVEN (-4)  /* it has another version, or does not know the secret */

typedef struct { uint64_t opaque[FARSIDE_TARGET_WORDS]; } farside_target;
typedef struct { uint64_t opaque[FARSIDE_SESSION_WORDS]; } farside_session;

/* What the engine and a window's owner tell each other, in little-endian words. */
typedef struct {
    volatile uint32_t hints; /* the owner's: bit 0 is no_locks */
    uint32_t reserved0[7];
    volatile uint32_t lost;      /* an origin that went while it was at the lock, or 0 */
    volatile uint32_t completes; /* how many have arrived */
    uint32_t reserved1[2];
    volatile uint32_t completers[4]; /* each flips the bit for its rank modulo 128 */
    volatile uint32_t fences[2][24]; /* the arrivals of each kind of fence, in each round */
} farside_window_state;

void farside_target_init(farside_target *target);

/* Serves `size` bytes at `base`, a multiple of 8, as the part of `rank` of `ranks`. Origins name it
 * by `handle`, and reach it only through sessions of the same `owner`. The bytes and `state`, which
 * this zeroes, must last until the window is closed. */
int farside_window_open(farside_target *target, uint8_t owner, void *base, uint32_t size,
                        uint32_t rank, uint32_t ranks, farside_window_state *state,
                        uint32_t *handle);
int farside_window_close(farside_target *target, uint8_t owner, uint32_t handle);

/* Begins to serve `origin`, which may reach the windows of `owner`. */
void farside_session_open(farside_session *session, uint8_t owner, uint64_t origin);

/* The windows whose lock the origin holds or awaits fail, and that lock is not granted again. */
void farside_session_close(farside_target *target, farside_session *session);

/* Serves the whole requests at the front of `input` while `output` has room to answer. It says how
 * many bytes it has read and written; give it the rest again, with more input or more room. Buffers
 * at multiples of 8 are faster. */
int farside_serve(farside_target *target, farside_session *session, const void *input,
                  size_t input_len, void *output, size_t output_len, size_t *read, size_t *written);

/* Whether a lock has been given up since the last call. If so, serve each session that is waiting,
 * with no input if there is none, and ask again. */
int farside_take_released(farside_target *target);
int farside_session_is_waiting(const farside_session *session);

/* On a network, send whoever connects a challenge. `capacity`, at least 192, is the most input and
 * output that farside_serve can be given. The nonce must be new, and nobody must be able to guess it. */
void farside_challenge(uint32_t capacity, const uint8_t nonce[16], uint8_t challenge[36]);

/* Judges the response to that. Send the welcome either way, and then serve the origin or hang up. */
int farside_admit(const uint8_t secret[16], const uint8_t challenge[36], const uint8_t response[68],
                  uint8_t welcome[32], uint64_t *origin);

#ifdef __cplusplus
}
#endif

#endif
