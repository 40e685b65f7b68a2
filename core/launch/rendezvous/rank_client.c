#include "core/launch/rendezvous/rank_client.h"

#include "core/launch/affinity.h"
#include "core/launch/crash.h"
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

static void send_message(rank_client *self, uint32_t kind, levin_status status, const char *text,
                         levin_bytes bytes)
{
    const message_header header = {
        kind, 0, status, signals_pending(), self->step, self->collectives};
    message_send(&self->connection, header, text, bytes);
}

static void set_result(rank_client *self, levin_status status, const char *text)
{
    if (self->has_result)
        return;
    self->status = status;
    levin_error_set(&self->result, "%s", text);
    self->has_result = 1;
}

static void wait_briefly(rank_client *self)
{
    condition_wait(&self->changed, &self->lock, 0.05);
}

/* Returns 0 if the time runs out before `*flag` is set or the job has its result. */
static int await(rank_client *self, const atomic_int *flag, double seconds)
{
    for (stopwatch waited = {0}; !*flag && !self->has_result; wait_briefly(self))
        if (stopwatch_read(&waited) >= seconds)
            return 0;
    return 1;
}

static void on_topology(rank_client *self, const message *received)
{
    const size_t size = (size_t)self->config.layout->world_size * sizeof *self->machines;
    if (self->has_topology || received->header.size != sizeof self->topology + size)
        return;
    memcpy(&self->topology, received->body, sizeof self->topology);
    memcpy(self->machines, received->body + sizeof self->topology, size);
    self->topology.address[sizeof self->topology.address - 1] = '\0';
    self->topology.rank_zero.host[sizeof self->topology.rank_zero.host - 1] = '\0';
    self->has_topology = 1;
}

static void on_message(rank_client *self, const message *received)
{
    levin_error error;
    if (received->header.kind == MESSAGE_TOPOLOGY) {
        on_topology(self, received);
    } else if (received->header.kind == MESSAGE_REPLY) {
        self->reply.size = 0;
        if (buffer_append(&self->reply, received->body, received->header.size, &error) == LEVIN_OK)
            self->has_reply = 1;
        else
            set_result(self, LEVIN_NO_MEMORY, error.message);
    } else if (received->header.kind == MESSAGE_RESULT) {
        if (received->header.status == LEVIN_STOPPED)
            signals_note(received->header.signal);
        set_result(self, received->header.status, message_text(received));
    }
}

static void receive_messages(rank_client *self)
{
    const int open = stream_receive(&self->connection);
    message received;
    int more = 0;
    while ((more = message_next(&self->connection, MESSAGE_LIMIT, &received)) > 0) {
        self->last_heard = clock_seconds();
        on_message(self, &received);
    }
    if ((open && more == 0) || self->has_result)
        return;
    const short_text name = rank_name(0, &self->topology.rank_zero);
    self->status = report_lost(name.text, self->step, &self->result);
    self->has_result = 1;
}

static void check_coordinator_alive(rank_client *self, double now)
{
    const double timeout = self->config.timeout;
    if (self->has_result ||
        now - self->last_heard < (self->reported == LEVIN_TIMEOUT ? timeout / 2 : timeout))
        return;
    const short_text name = rank_name(0, &self->topology.rank_zero);
    self->status = report_silent(name.text, self->step, timeout, &self->result);
    self->has_result = 1;
    send_message(self, MESSAGE_RESULT, self->status, self->result.message, no_bytes);
}

static void poll_coordinator(rank_client *self)
{
    const double interval =
        heartbeat_interval(self->config.timeout, self->config.layout->world_size);
    double now = self->last_heard = clock_seconds();
    double next_heartbeat = now + interval;
    while (!self->has_result) {
        struct pollfd line = {self->connection.socket, POLLIN, 0};
        if (self->connection.outgoing.size > 0)
            line.events |= POLLOUT;
        pthread_mutex_unlock(&self->lock);
        (void)poll(&line, 1, 1 + (int)(1000 * fmin(fmax(next_heartbeat - now, 0), 0.1)));
        pthread_mutex_lock(&self->lock);

        const double before = now;
        now = clock_seconds();
        if (now - before > 0.5) /* This process was suspended. */
            self->last_heard += now - before;
        stream_flush(&self->connection);
        if (line.revents & ~POLLOUT)
            receive_messages(self);
        if (now >= next_heartbeat) {
            send_message(self, MESSAGE_HEARTBEAT, LEVIN_OK, NULL, no_bytes);
            next_heartbeat = now + interval;
        }
        check_coordinator_alive(self, now);
        pthread_cond_broadcast(&self->changed);
    }
    stream_close(&self->connection);
}

static void *heartbeat_thread(void *context)
{
    rank_client *self = context;
    pthread_mutex_lock(&self->lock);
    poll_coordinator(self);
    const double deadline = clock_seconds() + teardown_seconds(self->status);
    while (!self->returned && clock_seconds() < deadline)
        wait_briefly(self);
    pthread_mutex_unlock(&self->lock);
    if (!self->returned && self->config.on_stuck)
        self->config.on_stuck(self->config.context, self->status, &self->result);
    return NULL;
}

levin_status rank_client_check(rank_client *self, levin_error *error)
{
    if (!self || !self->has_result)
        return LEVIN_OK;
    *error = self->result;
    return self->status == LEVIN_OK || self->status == LEVIN_STOPPED ? LEVIN_ABORTED : self->status;
}

void rank_client_set_step(rank_client *self, int64_t step)
{
    atomic_store_explicit(&self->step, step, memory_order_relaxed);
    crash_set_step(step);
}

void rank_client_count_collective(rank_client *self)
{
    atomic_fetch_add_explicit(&self->collectives, 1, memory_order_relaxed);
}

void rank_client_report_failure(rank_client *self, levin_status status, const levin_error *error)
{
    pthread_mutex_lock(&self->lock);
    if (self->reported == LEVIN_OK && status != LEVIN_OK && status != LEVIN_STOPPED) {
        self->reported = status;
        send_message(self, MESSAGE_FAILED, status, error->message, no_bytes);
    }
    pthread_mutex_unlock(&self->lock);
}

/* Sends a GET or a COMPARE, and waits. The caller holds `request_lock`, which guards the reply. */
static levin_status request(rank_client *self, uint32_t kind, const char *text, levin_error *error)
{
    pthread_mutex_lock(&self->lock);
    self->has_reply = 0;
    send_message(self, kind, LEVIN_OK, text, no_bytes);
    const int in_time = await(self, &self->has_reply, self->config.timeout);
    pthread_mutex_unlock(&self->lock);
    if (!in_time)
        return levin_fail(error, LEVIN_TIMEOUT, "waited %g s (--timeout) for %s.",
                          self->config.timeout, kind == MESSAGE_GET ? text : "the other ranks");
    return self->has_reply ? LEVIN_OK : rank_client_check(self, error);
}

levin_status rank_client_require_equal(rank_client *self, const char *lines, levin_error *error)
{
    if (self->config.layout->world_size == 1)
        return LEVIN_OK;
    pthread_mutex_lock(&self->request_lock);
    const levin_status status = request(self, MESSAGE_COMPARE, lines, error);
    pthread_mutex_unlock(&self->request_lock);
    return status;
}

levin_status rank_client_get(rank_client *self, const char *scope, const char *key, void *value,
                             uint64_t *size, levin_error *error)
{
    buffer name = {0};
    LEVIN_TRY(buffer_printf(&name, error, "%s/%s", scope, key));
    pthread_mutex_lock(&self->request_lock);
    levin_status status = request(self, MESSAGE_GET, name.data, error);
    if (status == LEVIN_OK && self->reply.size > *size)
        status = levin_fail(error, LEVIN_FAILED, "%s has %zu bytes, but there is room for %llu.",
                            name.data, self->reply.size, (unsigned long long)*size);
    else if (status == LEVIN_OK && self->reply.size > 0)
        memcpy(value, self->reply.data, self->reply.size);
    *size = self->has_reply ? self->reply.size : 0;
    pthread_mutex_unlock(&self->request_lock);
    buffer_free(&name);
    return status;
}

levin_status rank_client_set(rank_client *self, const char *scope, const char *key,
                             levin_bytes value, levin_error *error)
{
    if (value.size > MESSAGE_LIMIT / 2)
        return levin_fail(error, LEVIN_FAILED, "the value of %s is larger than 8 MiB.", key);
    buffer name = {0};
    LEVIN_TRY(buffer_printf(&name, error, "%s/%s", scope, key));
    pthread_mutex_lock(&self->lock);
    send_message(self, MESSAGE_SET, LEVIN_OK, name.data, value);
    pthread_mutex_unlock(&self->lock);
    buffer_free(&name);
    return rank_client_check(self, error);
}

int32_t rank_client_rank(const rank_client *self)
{
    return self->rank;
}

int32_t rank_client_machine(const rank_client *self, int32_t rank)
{
    return self->machines[rank];
}

void rank_client_fill_run(const rank_client *self, levin_run *run)
{
    const placement *layout = self->config.layout;
    placement_fill_run(layout, self->config.index, run);
    if (layout->task.size == 1)
        return;
    int32_t local_ranks = 0;
    int32_t below = 0;
    for (int32_t rank = 0; rank < layout->world_size; rank++) {
        local_ranks += self->machines[rank] == self->machines[self->rank];
        below += self->machines[rank] == self->machines[self->rank] && rank < self->rank;
    }
    if (layout->task.local_size == 0 && layout->ranks_per_task == 1 &&
        local_ranks > run->local_rank) {
        run->local_rank = run->local_rank > 0 ? run->local_rank : below;
        run->local_size = local_ranks;
        placement_choose_device(layout, run);
    }
    if (layout->node_count == 0 && run->node_rank == 0) /* MPI's launchers do not number nodes. */
        for (int32_t rank = 0; rank < self->machines[self->rank]; rank++)
            run->node_rank += self->machines[rank] == rank;
    placement_assign_threads(layout, self->topology.ranks_on_cpuset, local_ranks, run);
}

void rank_client_bind(const rank_client *self)
{
    if (self->topology.ranks_on_cpuset > 1 && affinity_is_requested())
        affinity_bind(self->topology.index_on_cpuset, self->topology.ranks_on_cpuset);
}

/* A rank with a local control connection is on rank 0's machine, and shares its address. */
const char *rank_client_address(const rank_client *self)
{
    if (self->own_address[0] && !address_is_loopback(self->own_address))
        return self->own_address;
    return self->topology.address[0] ? self->topology.address : "127.0.0.1";
}

int rank_client_has_mpi(const rank_client *self)
{
    return self->config.layout->task.has_mpi && self->config.layout->ranks_per_task == 1;
}

static levin_status run_body(rank_client *self, levin_error *error)
{
    rank_zero_set_thread_rank(self->rank);
    const levin_status status =
        self->config.body(self, self->config.index, self->config.context, error);
    rank_zero_set_thread_rank(-1);
    return status;
}

/* The coordinator keeps the deadline for joining, since only it knows who is missing. */
static levin_status join(rank_client *self, levin_error *error)
{
    /* Ranks on different nodes of the launcher count as on different machines. */
    rank_info who = {machine_memory_id() + (uint64_t)self->config.layout->task.node_rank,
                     machine_cpuset_id(), getpid(), ""};
    (void)gethostname(who.host, sizeof who.host - 1);
    pthread_mutex_lock(&self->lock);
    send_message(self, MESSAGE_JOIN, LEVIN_OK, NULL, (levin_bytes){&who, sizeof who});
    levin_status status = LEVIN_OK;
    double noticed = 0;
    while (status == LEVIN_OK && !await(self, &self->has_topology, 0.05))
        status = signals_check_startup(&noticed, error);
    if (status != LEVIN_OK) {
        self->reported = status;
        send_message(self, MESSAGE_FAILED, status, error->message, no_bytes);
    }
    pthread_mutex_unlock(&self->lock);
    return status == LEVIN_OK ? rank_client_check(self, error) : status;
}

/* Waits for the job's result, since a slower rank may still need this one's shared memory. */
static void finish(rank_client *self, levin_status status, const levin_error *error)
{
    rank_client_report_failure(self, status, error);
    pthread_mutex_lock(&self->lock);
    self->returned = 1;
    pthread_cond_broadcast(&self->changed);
    levin_error failure = *error;
    if (self->reported == LEVIN_OK) {
        send_message(self, MESSAGE_DONE, status, status == LEVIN_OK ? "" : error->message,
                     no_bytes);
        if (!await(self, &self->has_result, self->config.timeout)) {
            self->reported = levin_fail(&failure, LEVIN_TIMEOUT, "the other ranks did not finish.");
            send_message(self, MESSAGE_FAILED, self->reported, failure.message, no_bytes);
        }
    }
    if (!await(self, &self->has_result, 5))
        set_result(self, self->reported, failure.message);
    pthread_mutex_unlock(&self->lock);
}

static levin_status run_connected(rank_client *self, levin_error *error)
{
    pthread_t listener;
    socket_address(self->connection.socket, self->own_address);
    levin_status status = thread_start_masked(&listener, heartbeat_thread, self, error);
    if (status != LEVIN_OK) {
        send_message(self, MESSAGE_RESULT, status, error->message, no_bytes);
        return status;
    }
    status = join(self, error);
    if (status == LEVIN_OK)
        status = run_body(self, error);
    finish(self, status, error);
    pthread_join(listener, NULL);
    *error = self->result;
    return self->status;
}

levin_status rank_client_run(const rank_client_config *config, levin_error *error)
{
    rank_client self = {.config = *config,
                        .rank = placement_rank(config->layout, config->index),
                        .request_lock = PTHREAD_MUTEX_INITIALIZER,
                        .lock = PTHREAD_MUTEX_INITIALIZER,
                        .connection = {.socket = config->socket},
                        .machines = calloc((size_t)config->layout->world_size, sizeof(int32_t))};
    condition_init(&self.changed);

    error->message[0] = '\0';
    const levin_status status = !self.machines       ? out_of_memory(error)
                                : config->socket < 0 ? run_body(&self, error)
                                                     : run_connected(&self, error);
    pthread_cond_destroy(&self.changed);
    stream_close(&self.connection);
    buffer_free(&self.reply);
    free(self.machines);
    return status;
}
