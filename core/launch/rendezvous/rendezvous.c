#include "core/launch/rendezvous/rendezvous.h"

#include "core/config/defaults.h"
#include "core/launch/signals.h"
#include "sdk/support/clock.h"

#include <ifaddrs.h>
#include <inttypes.h>
#include <levin/store.h>
#include <math.h>
#include <net/if.h>
#include <netdb.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>
#include <xxhash.h>

/* The value in the store is text: the nonce, the port, and the addresses to try, in order. */
typedef struct endpoint {
    uint64_t nonce;
    int32_t port;
    const char *addresses;
} endpoint;

static levin_status check_signals(const levin_host *host, levin_error *error)
{
    rendezvous *self = (rendezvous *)((const instance *)host)->context;
    return signals_check_startup(&self->noticed, error);
}

void rendezvous_init(rendezvous *self, const placement *layout, const plugin_context *context,
                     double timeout, uint64_t generation)
{
    *self = (rendezvous){.context = *context, .layout = layout};
    if (context->services.run)
        self->run = *context->services.run;
    self->run.struct_size = sizeof self->run;
    self->run.timeout = timeout;
    placement_fill_run(layout, 0, &self->run);
    self->context.services.run = &self->run;
    self->context.services.check = check_signals;
    (void)snprintf(self->key, sizeof self->key, "levin-coordinator-%" PRIu64, generation);
}

static const levin_store *store_of(const rendezvous *self)
{
    return self->store->table;
}

static levin_status open_store(rendezvous *self, levin_error *error)
{
    const levin_task *task = &self->layout->task;
    const levin_store_address address = {.struct_size = sizeof address,
                                         .rank = task->rank,
                                         .size = task->size,
                                         .serves = task->rank == 0 ? !task->store_served
                                                                   : task->serves_store,
                                         .address = task->main_address,
                                         .port = task->main_port};
    LEVIN_TRY(instance_open(&self->context, LEVIN_KIND_STORE,
                            task->store ? task->store : DEFAULT_STORE, &self->store, error));
    return store_of(self)->open(self->store->self, &address, error);
}

static handshake make_handshake(const rendezvous *self, uint64_t nonce, int32_t index)
{
    const char *name = self->layout->task.job ? self->layout->task.job : "";
    return (handshake){nonce, XXH3_64bits(name, strlen(name)), placement_rank(self->layout, index),
                       self->layout->world_size};
}

/* The address to listen at if no other machine takes part; otherwise NULL. */
static const char *private_address(const levin_task *task)
{
    if (task->local_size == task->size)
        return "127.0.0.1";
    return task->main_address && address_is_loopback(task->main_address) ? task->main_address
                                                                         : NULL;
}

static levin_status list_interfaces(buffer *text, levin_error *error)
{
    static const int families[] = {AF_INET, AF_INET6};
    struct ifaddrs *all = NULL;
    (void)getifaddrs(&all);
    levin_status status = LEVIN_OK;
    for (size_t i = 0; i < LEVIN_COUNT(families); i++)
        for (const struct ifaddrs *each = all; each && status == LEVIN_OK; each = each->ifa_next) {
            char address[ADDRESS_SIZE];
            if (each->ifa_addr && each->ifa_addr->sa_family == families[i] &&
                (each->ifa_flags & (IFF_RUNNING | IFF_LOOPBACK)) == IFF_RUNNING &&
                getnameinfo(each->ifa_addr, sizeof(struct sockaddr_in6), address, sizeof address,
                            NULL, 0, NI_NUMERICHOST) == 0 &&
                !strchr(address, '%'))
                status = buffer_printf(text, error, " %s", address);
        }
    if (all)
        freeifaddrs(all);
    return status == LEVIN_OK ? buffer_printf(text, error, " 127.0.0.1") : status;
}

/* A star stands for the main address as each task knows it, since a name may mean a loopback
 * address here and the right one elsewhere. */
static levin_status list_addresses(const rendezvous *self, buffer *text, levin_error *error)
{
    const levin_task *task = &self->layout->task;
    const levin_store *store = store_of(self);
    if (private_address(task))
        return buffer_printf(text, error, " %s", private_address(task));
    const char *known = store->local_address ? store->local_address(self->store->self) : NULL;
    if (known && !address_is_loopback(known))
        LEVIN_TRY(buffer_printf(text, error, " %s", known));
    return task->main_address ? buffer_printf(text, error, " *") : list_interfaces(text, error);
}

levin_status rendezvous_publish(rendezvous *self, coordinator *server, levin_error *error)
{
    /* Each rank connects to the coordinator and each task to the store; the rest is spare. */
    descriptors_reserve(3 * (int64_t)self->layout->world_size);
    LEVIN_TRY(open_store(self, error));
    uint64_t nonce = (uint64_t)clock_nanoseconds();
    (void)!getrandom(&nonce, sizeof nonce, GRND_NONBLOCK);
    const handshake expected = make_handshake(self, nonce, 0);
    int32_t port = 0;
    LEVIN_TRY(coordinator_listen(server, private_address(&self->layout->task), &expected,
                                 self->layout->task.size, &port, error));

    buffer text = {0};
    levin_status status = buffer_printf(&text, error, "%016" PRIx64 " %d", nonce, port);
    if (status == LEVIN_OK)
        status = list_addresses(self, &text, error);
    if (status == LEVIN_OK)
        status = store_of(self)->set(self->store->self, self->key,
                                     (levin_bytes){text.data, text.size}, error);
    buffer_free(&text);
    return status;
}

static levin_status send_handshake(const rendezvous *self, int socket, handshake hello,
                                   socket_deadline wait, levin_error *error)
{
    const int aborts = self->failure != LEVIN_OK;
    const struct {
        message_header header;
        handshake body;
        levin_error cause;
    } sent = {{.kind = aborts ? MESSAGE_ABORT : MESSAGE_HELLO,
               .size = sizeof hello + (aborts ? sizeof self->cause : 0),
               .status = self->failure},
              hello,
              self->cause};
    message_header header;
    levin_error reason = {""};
    LEVIN_TRY(socket_write(socket, &sent, sizeof header + sent.header.size, wait, error));
    LEVIN_TRY(socket_read(socket, &header, sizeof header, wait, error));
    if ((header.kind != MESSAGE_HELLO_REPLY && header.kind != MESSAGE_RESULT) ||
        header.size > sizeof reason.message)
        return levin_fail(error, LEVIN_FAILED, "something other than this Levin answers there");
    LEVIN_TRY(socket_read(socket, reason.message, header.size, wait, error));
    reason.message[sizeof reason.message - 1] = '\0';
    if (header.kind == MESSAGE_RESULT)
        return levin_fail(error, header.status == LEVIN_INVALID ? LEVIN_INVALID : LEVIN_ABORTED,
                          "%s", reason.message);
    if (header.status != LEVIN_OK)
        return levin_fail(error, LEVIN_INVALID,
                          "rank 0 turned this task away: %s. Check the launcher's variables and "
                          "--devices, and give each job a MASTER_PORT of its own.",
                          reason.message);
    return LEVIN_OK;
}

static int may_retry(levin_status status)
{
    return status == LEVIN_FAILED || status == LEVIN_TIMEOUT;
}

static levin_status connect_rank(rendezvous *self, const endpoint *where, int32_t index,
                                 double deadline, int *socket, levin_error *error)
{
    levin_status status = levin_fail(error, LEVIN_FAILED, "its entry in the store has no address");
    for (const char *rest = where->addresses; *rest == ' ' && may_retry(status);) {
        char word[ADDRESS_SIZE];
        const size_t length = strcspn(++rest, " ");
        (void)snprintf(word, sizeof word, "%.*s", (int)length, rest);
        rest += length;
        const char *address = strcmp(word, "*") == 0 ? self->layout->task.main_address : word;
        if (!address)
            continue;
        const socket_deadline wait = {&self->store->host, fmin(deadline, clock_seconds() + 20)};
        status = socket_connect(address, where->port, wait, socket, error);
        if (status == LEVIN_OK)
            status = send_handshake(self, *socket, make_handshake(self, where->nonce, index), wait,
                                    error);
        if (status != LEVIN_OK)
            descriptor_close(socket);
        const levin_error cause = *error;
        if (may_retry(status))
            levin_error_set(error, "%s, port %d: %s", address, where->port, cause.message);
    }
    return status;
}

static endpoint parse_endpoint(const char *text)
{
    char *rest = NULL;
    endpoint parsed = {strtoull(text, &rest, 16), 0, NULL};
    parsed.port = (int32_t)strtol(rest, &rest, 10);
    parsed.addresses = rest;
    return parsed;
}

static levin_status rank_zero_is_missing(const rendezvous *self, levin_error *error)
{
    const levin_error cause = *error;
    const size_t length = strlen(cause.message);
    return levin_fail(error, LEVIN_TIMEOUT,
                      "rank 0 did not arrive within %g s (--timeout), or rank %d cannot reach "
                      "it: %s%s",
                      self->run.timeout, self->run.rank, cause.message,
                      length > 0 && cause.message[length - 1] == '.' ? "" : ".");
}

/* A launcher's store can outlive a restart, and hold the entry of a coordinator that is gone. No
 * other coordinator accepts its nonce, so the entry is read again until one works. */
static levin_status find_coordinator(rendezvous *self, double deadline, buffer *text, int *socket,
                                     levin_error *error)
{
    const levin_sink sink = buffer_sink(text);
    for (;;) {
        text->size = 0;
        LEVIN_TRY(store_of(self)->get(self->store->self, self->key,
                                      fmax(deadline - clock_seconds(), 0.1), &sink, error));
        LEVIN_TRY(buffer_append(text, "", 0, error));
        const endpoint where = parse_endpoint(text->data);
        const levin_status status = connect_rank(self, &where, 0, deadline, socket, error);
        if (!may_retry(status))
            return status;
        if (clock_seconds() >= deadline)
            return LEVIN_TIMEOUT;
        LEVIN_TRY(signals_check_startup(&self->noticed, error));
        clock_sleep(0.05);
    }
}

levin_status rendezvous_connect(rendezvous *self, int *sockets, levin_error *error)
{
    const double deadline = clock_seconds() + self->run.timeout;
    buffer text = {0};
    LEVIN_TRY(open_store(self, error));
    levin_status status = find_coordinator(self, deadline, &text, &sockets[0], error);
    for (int32_t index = 1; status == LEVIN_OK && index < self->layout->ranks_per_task; index++) {
        const endpoint where = parse_endpoint(text.data);
        if (may_retry(status =
                          connect_rank(self, &where, index, deadline + 1, &sockets[index], error)))
            status = LEVIN_TIMEOUT;
    }
    buffer_free(&text);
    return status == LEVIN_TIMEOUT ? rank_zero_is_missing(self, error) : status;
}

void rendezvous_abort(rendezvous *self, levin_status status, const levin_error *cause)
{
    const levin_task *task = &self->layout->task;
    char host[72] = "";
    (void)gethostname(host, sizeof host - 1);
    self->failure = status == LEVIN_UNSUPPORTED ? LEVIN_INVALID : status;
    levin_error_set(&self->cause, "task %d (%s) could not start: %s", task->rank, host,
                    cause->message);
    levin_error ignored;
    if (task->rank > 0) {
        int socket = -1;
        (void)rendezvous_connect(self, &socket, &ignored);
        descriptor_close(&socket);
        if (task->serves_store) /* Other tasks may still be looking for the coordinator. */
            clock_sleep(1);
        return;
    }
    coordinator *server = NULL;
    if (coordinator_create(task->size, self->run.timeout, &server, &ignored) == LEVIN_OK &&
        rendezvous_publish(self, server, &ignored) == LEVIN_OK) {
        coordinator_abort(server, self->failure, self->cause.message);
        (void)coordinator_start(server, &ignored);
    }
    coordinator_destroy(server);
}

void rendezvous_close(rendezvous *self)
{
    instance_destroy(self->store);
    self->store = NULL;
}
