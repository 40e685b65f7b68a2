/* A collective for one machine: every rank sends its buffer to rank 0 over a Unix socket, and rank
 * 0 sends the result back.
 *
 *     levin fit --strategy=ddp --devices=2 --collective=@NAME@
 *
 * Put in your own transport. The slots are explained in <levin/collective.h>. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier): glibc's switch for struct ucred. */
#endif
#include <errno.h>
#include <levin/collective.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum { MAX_RANKS = 64, POLL_MS = 50, PIECE = 4096 };

typedef struct star {
    const levin_host *host;
    int32_t rank, size;
    int sockets[MAX_RANKS]; /* By rank. Rank 0 listens on its own. */
} star;

static levin_status lost(levin_error *error)
{
    return levin_fail(error, LEVIN_ABORTED, "lost another rank: %s.", strerror(errno));
}

/* Every wait ends when the job aborts, or after --timeout. */
static levin_status wait_for(const star *self, int socket, short event, levin_error *error)
{
    struct pollfd wanted = {socket, event, 0};
    for (int64_t waits = 0; poll(&wanted, 1, POLL_MS) <= 0; waits++) {
        LEVIN_TRY(self->host->check(self->host, error));
        if ((double)waits * POLL_MS > self->host->run->timeout * 1000)
            return levin_fail(error, LEVIN_TIMEOUT, "another rank did not answer in time.");
    }
    return LEVIN_OK;
}

/* Sends for POLLOUT, and receives for POLLIN. */
static levin_status move(const star *self, int socket, short way, void *data, int64_t size,
                         levin_error *error)
{
    for (char *next = data; size > 0;) {
        LEVIN_TRY(wait_for(self, socket, way, error));
        errno = EPIPE;
        const ssize_t done = way == POLLIN
                                 ? recv(socket, next, (size_t)size, MSG_DONTWAIT)
                                 : send(socket, next, (size_t)size, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (done > 0)
            next += done, size -= done;
        else if (errno != EAGAIN && errno != EINTR)
            return lost(error);
    }
    return LEVIN_OK;
}

static levin_status suits(void *opaque, const levin_peers *peers, levin_error *error)
{
    (void)opaque;
    if (!peers->share_memory || peers->size > MAX_RANKS)
        return levin_fail(error, LEVIN_UNSUPPORTED, "it joins up to %d ranks on one machine.",
                          MAX_RANKS);
    return LEVIN_OK;
}

static levin_status accept_rank(star *self, levin_error *error)
{
    LEVIN_TRY(wait_for(self, self->sockets[0], POLLIN, error));
    const int socket = accept4(self->sockets[0], NULL, NULL, SOCK_CLOEXEC);
    if (socket < 0)
        return lost(error);
    struct ucred caller;
    socklen_t size = sizeof caller;
    int32_t rank = 0;
    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &caller, &size) != 0 ||
        caller.uid != geteuid() || move(self, socket, POLLIN, &rank, sizeof rank, error) ||
        rank <= 0 || rank >= self->size || self->sockets[rank] >= 0) {
        close(socket);
        return levin_fail(error, LEVIN_FAILED, "something other than a rank connected to rank 0.");
    }
    self->sockets[rank] = socket;
    return LEVIN_OK;
}

static levin_status open_star(void *opaque, const levin_peers *peers, levin_error *error)
{
    star *self = opaque;
    self->rank = peers->rank;
    self->size = peers->size;
    const int own = self->sockets[0] = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (self->rank > 0) {
        uint64_t size = sizeof address;
        LEVIN_TRY(peers->get(peers, "address", &address, &size, error));
        if (connect(own, (struct sockaddr *)&address, (socklen_t)size) != 0)
            return lost(error);
        return move(self, own, POLLOUT, &self->rank, sizeof self->rank, error);
    }
    /* Bound to no name, the socket gets a unique one from the kernel. */
    socklen_t size = sizeof address;
    if (bind(own, (struct sockaddr *)&address, sizeof address.sun_family) != 0 ||
        listen(own, MAX_RANKS) != 0 || getsockname(own, (struct sockaddr *)&address, &size) != 0)
        return levin_fail(error, LEVIN_FAILED, "cannot listen: %s.", strerror(errno));
    LEVIN_TRY(peers->set(peers, "address", (levin_bytes){&address, size}, error));
    for (int32_t rank = 1; rank < self->size; rank++)
        LEVIN_TRY(accept_rank(self, error));
    return LEVIN_OK;
}

/* Adds one rank's buffer to rank 0's. */
static levin_status add_from(const star *self, int socket, const levin_exchange *exchange,
                             levin_error *error)
{
    union {
        float floats[PIECE];
        double doubles[PIECE];
    } piece = {{0}};
    for (int64_t at = 0; at < exchange->count; at += PIECE) {
        const int64_t count = exchange->count - at < PIECE ? exchange->count - at : PIECE;
        LEVIN_TRY(
            move(self, socket, POLLIN, &piece, count * levin_type_size(exchange->type), error));
        for (int64_t i = 0; i < count; i++)
            if (exchange->type == LEVIN_F32)
                ((float *)exchange->data)[at + i] += piece.floats[i];
            else
                ((double *)exchange->data)[at + i] += piece.doubles[i];
    }
    return LEVIN_OK;
}

/* Moves what `rank` contributes: its whole buffer, its own part, or nothing. */
static levin_status contribute(const star *self, const levin_exchange *exchange, int32_t rank,
                               levin_error *error)
{
    const int socket = self->sockets[self->rank == 0 ? rank : 0];
    const short way = self->rank == 0 ? POLLIN : POLLOUT;
    const int64_t size = exchange->count * levin_type_size(exchange->type);
    const int64_t part = size / self->size;
    if (exchange->kind == LEVIN_ALL_GATHER || exchange->kind == LEVIN_GATHER)
        return move(self, socket, way, (char *)exchange->data + rank * part, part, error);
    if (exchange->kind == LEVIN_BROADCAST)
        return move(self, socket, way, exchange->data, rank == exchange->root ? size : 0, error);
    return self->rank == 0 ? add_from(self, socket, exchange, error)
                           : move(self, socket, way, exchange->data, size, error);
}

static levin_status exchange(void *opaque, const levin_exchange *exchange, levin_error *error)
{
    const star *self = opaque;
    const int64_t size = exchange->count * levin_type_size(exchange->type);
    if (self->rank > 0) {
        LEVIN_TRY(contribute(self, exchange, self->rank, error));
        return move(self, self->sockets[0], POLLIN, exchange->data, size, error);
    }
    /* Ranks are added in order, so that a sum has the same bits in every run. */
    for (int32_t rank = 1; rank < self->size; rank++)
        LEVIN_TRY(contribute(self, exchange, rank, error));
    for (int32_t rank = 1; rank < self->size; rank++)
        LEVIN_TRY(move(self, self->sockets[rank], POLLOUT, exchange->data, size, error));
    return LEVIN_OK;
}

static levin_status create(const levin_host *host, void **created, levin_error *error)
{
    star *self = *created = calloc(1, sizeof *self);
    if (!self)
        return levin_fail(error, LEVIN_NO_MEMORY, "out of memory.");
    self->host = host;
    memset(self->sockets, -1, sizeof self->sockets);
    return LEVIN_OK;
}

static void destroy(void *opaque)
{
    star *self = opaque;
    for (int32_t rank = 0; rank < MAX_RANKS; rank++)
        if (self->sockets[rank] >= 0)
            close(self->sockets[rank]);
    free(self);
}

static const levin_collective table = {.struct_size = sizeof table,
                                       .flags = LEVIN_COLLECTIVE_LOCAL,
                                       .suits = suits,
                                       .open = open_star,
                                       .exchange = exchange};

static const levin_plugin plugin = {
    .struct_size = sizeof plugin, .table = &table, .create = create, .destroy = destroy};

/* With a priority of 0 or more, --collective=auto would consider this plugin. */
LEVIN_PLUGIN(plugin, LEVIN_KIND_COLLECTIVE, "@NAME@", "", "0.1", -1, "Through rank 0's socket");
