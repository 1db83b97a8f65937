/* Times a bare TCP connection between the two ranks: the floor for any library that uses one.
 *
 * A name is a number of bytes. The origin writes that many from one buffer, and the target reads
 * them into another and answers with one byte. The target listens on TARGET_ADDRESS, or else on
 * loopback. MPI only places the two processes and introduces them. */
#include "measure.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

static int connection;
static char *buffer;
static size_t bytes;

/* Polls, as the libraries do: waking a process that sleeps takes longer than a round trip. */
static void transfer(int sender, char *data, size_t length) {
    while (length > 0) {
        ssize_t moved = rank == sender ? send(connection, data, length, MSG_DONTWAIT)
                                       : recv(connection, data, length, MSG_DONTWAIT);
        if (moved < 0 && errno == EAGAIN)
            continue;
        require(moved > 0, "the connection broke");
        data += moved;
        length -= moved;
    }
}

static char payload(size_t index) { return 1 + index % 127; }

static double batch(int64_t n) {
    char answer = 0;
    if (rank == TARGET)
        memset(buffer, 0, bytes);
    MPI_Barrier(MPI_COMM_WORLD);
    double begin = now();
    for (int64_t turn = 0; turn < n; turn++) {
        transfer(ORIGIN, buffer, bytes);
        transfer(TARGET, &answer, 1);
    }
    double seconds = now() - begin;
    bool right = true;
    for (size_t index = 0; rank == TARGET && index < bytes; index++)
        right &= buffer[index] == payload(index);
    return right ? seconds : NAN;
}

static void connect_ranks(void) {
    const char *host = getenv("TARGET_ADDRESS");
    struct sockaddr_in address = {.sin_family = AF_INET};
    require(inet_pton(AF_INET, host ? host : "127.0.0.1", &address.sin_addr) == 1,
            "TARGET_ADDRESS is no IPv4 address");
    struct sockaddr *generic = (struct sockaddr *)&address;
    socklen_t length = sizeof address;
    int first = socket(AF_INET, SOCK_STREAM, 0), on = 1;
    if (rank == TARGET)
        require(bind(first, generic, length) == 0 && listen(first, 1) == 0 &&
                    getsockname(first, generic, &length) == 0,
                "cannot listen");
    MPI_Bcast(&address, length, MPI_BYTE, TARGET, MPI_COMM_WORLD);
    if (rank == ORIGIN)
        require(connect(first, generic, length) == 0, "cannot connect");
    connection = rank == TARGET ? accept(first, NULL, NULL) : first;
    require(setsockopt(connection, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) == 0,
            "cannot set TCP_NODELAY");
    /* As farside does, because on a short path BBR's pacing slows long transfers. */
    char control[16] = "";
    socklen_t size = sizeof control - 1;
    getsockopt(connection, IPPROTO_TCP, TCP_CONGESTION, control, &size);
    if (!host && strncmp(control, "bbr", 3) == 0)
        require(setsockopt(connection, IPPROTO_TCP, TCP_CONGESTION, "reno", 4) == 0,
                "cannot leave BBR");
}

int main(int argc, char **argv) {
    start(&argc, &argv);
    connect_ranks();
    for (int index = 2; index < argc; index++) {
        bytes = atol(argv[index]);
        require(bytes > 0, "a name must be a number of bytes");
        buffer = page_aligned(bytes);
        for (size_t at = 0; rank == ORIGIN && at < bytes; at++)
            buffer[at] = payload(at);
        measure(argv[index], batch, 1);
        free(buffer);
    }
    MPI_Finalize();
}
