#include "core/launch/rendezvous/rank_client.h"

#include "core/launch/machine.h"
#include "core/launch/rank_zero.h"
#include "core/launch/rendezvous/rank_table.h"
#include "core/launch/signals.h"
#include "sdk/support/clock.h"
#include "sdk/support/threads.h"

#include <math.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const levin_bytes no_bytes = {NULL, 0};

struct rank_client {
    rank_client_config config;
    int32_t rank;
    _Atomic int64_t step, collectives;
    char own_address[ADDRESS_SIZE];
    pthread_mutex_t request_lock; /* Allows one GET or COMPARE at a time. */

    pthread_mutex_t lock; /* Guards the fields below. */
    pthread_cond_t changed;
    stream connection;
    double last_heard;
    topology topology;
    int32_t *machines;
    buffer reply;
    atomic_int has_topology, has_reply, returned, has_result;
    levin_status reported; /* The failure that this rank has reported. */
    levin_status status;   /* With `result`, fixed once `has_result` is set. */
    levin_error result;
};

double teardown_seconds(levin_status result)
{
    /* A rank that fails like the others may still be writing its logs. */
    return result == LEVIN_ABORTED || result == LEVIN_TIMEOUT ? 1 : 3;
}

/* The functions from here to `heartbeat_thread` are called with the lock held. */

static void send_message(rank_client *client, uint32_t kind, levin_status status, const char *text,
                         levin_bytes bytes)
{
    const message_header header = {
        kind, 0, status, signals_pending(), client->step, client->collectives};
    message_send(&client->connection, header, text, bytes);
}

static void set_result(rank_client *client, levin_status status, const char *text)
{
    if (client->has_result)
        return;
    client->status = status;
    levin_error_set(&client->result, "%s", text);
    client->has_result = 1;
}

static void wait_briefly(rank_client *client)
{
    const int64_t until = clock_nanoseconds() + 50000000;
    const struct timespec moment = {until / 1000000000, until % 1000000000};
    pthread_cond_timedwait(&client->changed, &client->lock, &moment);
}

/* Returns 0 if the time runs out before `*flag` is set or the job has its result. Time in which
 * this process was stopped does not count. */
static int await(rank_client *client, const atomic_int *flag, double seconds)
{
    while (!*flag && !client->has_result) {
        if (seconds <= 0)
            return 0;
        const double before = clock_seconds();
        wait_briefly(client);
        seconds -= fmin(clock_seconds() - before, 0.5);
    }
    return 1;
}

static void on_topology(rank_client *client, const message *received)
{
    const size_t size = (size_t)client->config.placement->world_size * sizeof *client->machines;
    if (client->has_topology || received->header.size != sizeof client->topology + size)
        return;
    memcpy(&client->topology, received->body, sizeof client->topology);
    memcpy(client->machines, received->body + sizeof client->topology, size);
    client->topology.address[sizeof client->topology.address - 1] = '\0';
    client->topology.rank_zero.host[sizeof client->topology.rank_zero.host - 1] = '\0';
    client->has_topology = 1;
}

static void on_message(rank_client *client, const message *received)
{
    levin_error error;
    if (received->header.kind == MESSAGE_TOPOLOGY) {
        on_topology(client, received);
    } else if (received->header.kind == MESSAGE_REPLY) {
        client->reply.size = 0;
        if (buffer_append(&client->reply, received->body, received->header.size, &error) ==
            LEVIN_OK)
            client->has_reply = 1;
        else
            set_result(client, LEVIN_NO_MEMORY, error.message);
    } else if (received->header.kind == MESSAGE_RESULT) {
        if (received->header.status == LEVIN_STOPPED)
            signals_note(received->header.signal);
        set_result(client, received->header.status, message_text(received));
    }
}

static void receive_messages(rank_client *client)
{
    const int open = stream_receive(&client->connection);
    message received;
    int more = 0;
    while ((more = message_next(&client->connection, MESSAGE_LIMIT, &received)) > 0) {
        client->last_heard = clock_seconds();
        on_message(client, &received);
    }
    levin_error result;
    if (!open || more < 0)
        set_result(client,
                   report_coordinator_lost(&client->topology.rank_zero, client->step, &result),
                   result.message);
}

static void check_coordinator_alive(rank_client *client, double now)
{
    const double timeout = client->config.timeout;
    if (client->has_result ||
        now - client->last_heard < (client->reported == LEVIN_TIMEOUT ? timeout / 2 : timeout))
        return;
    levin_error result;
    set_result(
        client,
        report_coordinator_silent(&client->topology.rank_zero, client->step, timeout, &result),
        result.message);
    send_message(client, MESSAGE_RESULT, client->status, result.message, no_bytes);
}

static void poll_coordinator(rank_client *client)
{
    const double interval =
        heartbeat_interval(client->config.timeout, client->config.placement->world_size);
    double now = client->last_heard = clock_seconds();
    double next_heartbeat = now + interval;
    while (!client->has_result) {
        struct pollfd line = {client->connection.socket, POLLIN, 0};
        if (client->connection.outgoing.size > 0)
            line.events |= POLLOUT;
        pthread_mutex_unlock(&client->lock);
        (void)poll(&line, 1, 1 + (int)(1000 * fmin(fmax(next_heartbeat - now, 0), 0.1)));
        pthread_mutex_lock(&client->lock);

        const double before = now;
        now = clock_seconds();
        if (now - before > 0.5) /* This process was suspended. */
            client->last_heard += now - before;
        stream_flush(&client->connection);
        if (line.revents & ~POLLOUT)
            receive_messages(client);
        if (now >= next_heartbeat) {
            send_message(client, MESSAGE_HEARTBEAT, LEVIN_OK, NULL, no_bytes);
            next_heartbeat = now + interval;
        }
        check_coordinator_alive(client, now);
        pthread_cond_broadcast(&client->changed);
    }
    stream_close(&client->connection);
}

static void *heartbeat_thread(void *context)
{
    rank_client *client = context;
    pthread_mutex_lock(&client->lock);
    poll_coordinator(client);
    const double deadline = clock_seconds() + teardown_seconds(client->status);
    while (!client->returned && clock_seconds() < deadline)
        wait_briefly(client);
    pthread_mutex_unlock(&client->lock);
    if (!client->returned && client->config.on_stuck)
        client->config.on_stuck(client->config.context, client->status, &client->result);
    return NULL;
}

levin_status rank_client_check(rank_client *client, levin_error *error)
{
    if (!client || !client->has_result)
        return LEVIN_OK;
    *error = client->result;
    return client->status == LEVIN_OK || client->status == LEVIN_STOPPED ? LEVIN_ABORTED
                                                                         : client->status;
}

void rank_client_set_step(rank_client *client, int64_t step)
{
    atomic_store_explicit(&client->step, step, memory_order_relaxed);
}

void rank_client_count_collective(rank_client *client)
{
    atomic_fetch_add_explicit(&client->collectives, 1, memory_order_relaxed);
}

void rank_client_report_failure(rank_client *client, levin_status status, const levin_error *error)
{
    pthread_mutex_lock(&client->lock);
    if (client->reported == LEVIN_OK && status != LEVIN_OK && status != LEVIN_STOPPED) {
        client->reported = status;
        send_message(client, MESSAGE_FAILED, status, error->message, no_bytes);
    }
    pthread_mutex_unlock(&client->lock);
}

static levin_status request(rank_client *client, uint32_t kind, const char *text, buffer *reply,
                            levin_error *error)
{
    pthread_mutex_lock(&client->request_lock);
    pthread_mutex_lock(&client->lock);
    client->has_reply = 0;
    send_message(client, kind, LEVIN_OK, text, no_bytes);
    levin_status status = LEVIN_OK;
    if (!await(client, &client->has_reply, client->config.timeout))
        status = levin_fail(error, LEVIN_TIMEOUT, "waited %g s (--timeout) for %s.",
                            client->config.timeout, kind == MESSAGE_GET ? text : "the other ranks");
    else if (!client->has_reply)
        status = rank_client_check(client, error);
    else if (reply)
        status = buffer_append(reply, client->reply.data, client->reply.size, error);
    pthread_mutex_unlock(&client->lock);
    pthread_mutex_unlock(&client->request_lock);
    return status;
}

levin_status rank_client_require_equal(rank_client *client, const char *fingerprint,
                                       levin_error *error)
{
    return client->config.placement->world_size > 1
               ? request(client, MESSAGE_COMPARE, fingerprint, NULL, error)
               : LEVIN_OK;
}

levin_status rank_client_get(rank_client *client, const char *key, buffer *value,
                             levin_error *error)
{
    return request(client, MESSAGE_GET, key, value, error);
}

levin_status rank_client_set(rank_client *client, const char *key, levin_bytes value,
                             levin_error *error)
{
    if (value.size > MESSAGE_LIMIT / 2)
        return levin_fail(error, LEVIN_FAILED, "the value of %s is too large: %llu bytes.", key,
                          (unsigned long long)value.size);
    pthread_mutex_lock(&client->lock);
    send_message(client, MESSAGE_SET, LEVIN_OK, key, value);
    pthread_mutex_unlock(&client->lock);
    return rank_client_check(client, error);
}

int32_t rank_client_rank(const rank_client *client)
{
    return client->rank;
}

int32_t rank_client_machine(const rank_client *client, int32_t rank)
{
    return client->machines[rank];
}

void rank_client_fill_run(const rank_client *client, levin_run *run)
{
    const placement *layout = client->config.placement;
    placement_fill_run(layout, client->config.index, run);
    if (layout->task.size == 1)
        return;
    int32_t local_ranks = 0;
    int32_t below = 0;
    for (int32_t rank = 0; rank < layout->world_size; rank++) {
        local_ranks += client->machines[rank] == client->machines[client->rank];
        below += client->machines[rank] == client->machines[client->rank] && rank < client->rank;
    }
    if (layout->task.local_size == 0 && layout->ranks_per_task == 1 &&
        local_ranks > run->local_rank) {
        run->local_rank = run->local_rank > 0 ? run->local_rank : below;
        run->local_size = local_ranks;
        placement_choose_device(layout, run);
    }
    if (layout->node_count == 0 && run->node_rank == 0) /* MPI's launchers do not number nodes. */
        for (int32_t rank = 0; rank < client->machines[client->rank]; rank++)
            run->node_rank += client->machines[rank] == rank;
    placement_assign_threads(layout, (int32_t)client->topology.ranks_on_cpuset, local_ranks, run);
}

/* A rank with a local control connection is on rank 0's machine, and shares its address. */
const char *rank_client_address(const rank_client *client)
{
    if (client->own_address[0] && !address_is_loopback(client->own_address))
        return client->own_address;
    return client->topology.address[0] ? client->topology.address : "127.0.0.1";
}

int rank_client_has_mpi(const rank_client *client)
{
    return client->config.placement->task.has_mpi && client->config.placement->ranks_per_task == 1;
}

static levin_status run_body(rank_client *client, levin_error *error)
{
    rank_zero_set_thread_rank(client->rank);
    const levin_status status =
        client->config.body(client, client->config.index, client->config.context, error);
    rank_zero_set_thread_rank(-1);
    return status;
}

/* The coordinator keeps the deadline for joining, since only it knows who is missing. */
static levin_status join(rank_client *client, levin_error *error)
{
    /* Ranks on different nodes of the launcher count as on different machines. */
    rank_info who = {machine_memory_id() + (uint64_t)client->config.placement->task.node_rank,
                     machine_cpuset_id(), getpid(), ""};
    (void)gethostname(who.host, sizeof who.host - 1);
    pthread_mutex_lock(&client->lock);
    send_message(client, MESSAGE_JOIN, LEVIN_OK, NULL, (levin_bytes){&who, sizeof who});
    levin_status status = LEVIN_OK;
    double noticed = 0;
    while (status == LEVIN_OK && !await(client, &client->has_topology, 0.05))
        status = signals_check_startup(&noticed, error);
    if (status != LEVIN_OK) {
        client->reported = status;
        send_message(client, MESSAGE_FAILED, status, error->message, no_bytes);
    }
    pthread_mutex_unlock(&client->lock);
    return status == LEVIN_OK ? rank_client_check(client, error) : status;
}

/* Waits for the job's result, since a slower rank may still need this one's shared memory. */
static void finish(rank_client *client, levin_status status, const levin_error *error)
{
    rank_client_report_failure(client, status, error);
    pthread_mutex_lock(&client->lock);
    client->returned = 1;
    pthread_cond_broadcast(&client->changed);
    levin_error failure = *error;
    if (client->reported == LEVIN_OK) {
        send_message(client, MESSAGE_DONE, status, status == LEVIN_OK ? "" : error->message,
                     no_bytes);
        if (!await(client, &client->has_result, client->config.timeout)) {
            client->reported =
                levin_fail(&failure, LEVIN_TIMEOUT, "the other ranks did not finish.");
            send_message(client, MESSAGE_FAILED, client->reported, failure.message, no_bytes);
        }
    }
    if (!await(client, &client->has_result, 5))
        set_result(client, client->reported, failure.message);
    pthread_mutex_unlock(&client->lock);
}

static levin_status run_connected(rank_client *client, levin_error *error)
{
    pthread_t listener;
    socket_address(client->connection.socket, client->own_address);
    LEVIN_TRY(thread_start_masked(&listener, heartbeat_thread, client, error));
    levin_status status = join(client, error);
    if (status == LEVIN_OK)
        status = run_body(client, error);
    finish(client, status, error);
    pthread_join(listener, NULL);
    *error = client->result;
    return client->status;
}

levin_status rank_client_run(const rank_client_config *config, levin_error *error)
{
    rank_client client = {.config = *config,
                          .rank = placement_rank(config->placement, config->index),
                          .request_lock = PTHREAD_MUTEX_INITIALIZER,
                          .lock = PTHREAD_MUTEX_INITIALIZER,
                          .connection = {.socket = config->socket},
                          .machines =
                              calloc((size_t)config->placement->world_size, sizeof(int32_t))};
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&client.changed, &monotonic);
    pthread_condattr_destroy(&monotonic);

    error->message[0] = '\0';
    const levin_status status = !client.machines     ? out_of_memory(error)
                                : config->socket < 0 ? run_body(&client, error)
                                                     : run_connected(&client, error);
    pthread_cond_destroy(&client.changed);
    stream_close(&client.connection);
    buffer_free(&client.reply);
    free(client.machines);
    return status;
}
