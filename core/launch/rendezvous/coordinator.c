#include "core/launch/rendezvous/coordinator.h"

#include "core/launch/rendezvous/rank_table.h"
#include "core/launch/signals.h"
#include "sdk/support/clock.h"
#include "sdk/support/table.h"
#include "sdk/support/threads.h"

#include <errno.h>
#include <math.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* Slots for connections that await their handshake, beyond one for each rank. */
enum { SPARE_CONNECTIONS = 64 };
static const uint32_t listener_slot = UINT32_MAX;
static const levin_bytes no_bytes = {NULL, 0};

struct coordinator {
    rank_table table;
    /* Connections that await their handshake: a ring, in which the oldest is dropped. Their epoll
     * slots follow the ranks'. */
    stream *pending;
    uint32_t pending_count, next_pending;
    int events, listener;
    handshake expected;
    int32_t tasks, other_tasks_heard;
    double aborted_at;     /* Set when a task fails before it joins. */
    levin_error rejection; /* The latest, which may explain a missing rank. */
    char address[ADDRESS_SIZE];
    byte_table values;
    int32_t joined, comparing, finished, waiting, signal;
    double started, checked_at;
    double diagnose_at; /* Set when a rank fails. */
    double exit_at;     /* Set with the result. */

    pthread_t thread;
    int running;
    atomic_int stopping, has_result;
    int result_event; /* An eventfd. */
    levin_status status;
    levin_error result;
};

static rank_state *end_of(const coordinator *self)
{
    return self->table.ranks + self->table.size;
}

static void watch(coordinator *self, int operation, int socket, uint32_t slot)
{
    struct epoll_event event = {EPOLLIN, {.u32 = slot}};
    epoll_ctl(self->events, operation, socket, &event);
}

/* A forked child may still hold the socket, so closing alone would not end its events. */
static void disconnect(coordinator *self, stream *line)
{
    if (line->socket >= 0)
        watch(self, EPOLL_CTL_DEL, line->socket, 0);
    stream_close(line);
}

static void publish_result(coordinator *self, levin_status status, const char *text)
{
    if (self->has_result)
        return;
    self->status = status;
    levin_error_set(&self->result, "%s", text);
    const message_header header = {
        .kind = MESSAGE_RESULT, .status = status, .signal = self->signal};
    for (int32_t rank = 0; rank < self->table.size; rank++)
        message_send(&self->table.ranks[rank].connection, header, text, no_bytes);
    if (status == LEVIN_STOPPED)
        signals_note(self->signal);
    self->exit_at = clock_seconds() + 0.5;
    self->has_result = 1;
    eventfd_write(self->result_event, 1);
}

void coordinator_abort(coordinator *self, levin_status status, const char *text)
{
    if (!self->has_result)
        self->aborted_at = clock_seconds();
    publish_result(self, status, text);
}

static void fail_out_of_memory(coordinator *self)
{
    publish_result(self, LEVIN_NO_MEMORY, "rank 0: out of memory.");
}

static void reply(rank_state *requester, levin_bytes value)
{
    message_send(&requester->connection, (message_header){.kind = MESSAGE_REPLY}, NULL, value);
}

/* The ranks that share a memory or cpuset id: the lowest, and their number. */
typedef struct colocated {
    int32_t first, count;
} colocated;

static colocated colocated_with(const byte_table *ids, const uint64_t *id)
{
    colocated found_ranks = {0};
    const levin_bytes *found = table_get(ids, (levin_bytes){id, sizeof *id});
    if (found)
        memcpy(&found_ranks, found->data, sizeof found_ranks);
    return found_ranks;
}

static levin_status count_colocated(byte_table *ids, const uint64_t *id, int32_t rank)
{
    colocated found_ranks = colocated_with(ids, id);
    if (found_ranks.count++ == 0)
        found_ranks.first = rank;
    levin_error ignored;
    return table_set(ids, (levin_bytes){id, sizeof *id},
                     (levin_bytes){&found_ranks, sizeof found_ranks}, &ignored);
}

static void send_topology(coordinator *self)
{
    const int32_t size = self->table.size;
    rank_state *ranks = self->table.ranks;
    const size_t length = sizeof(topology) + (size_t)size * sizeof(int32_t);
    topology *body = calloc(1, length);
    byte_table ids = {0};
    int ready = body != NULL;
    for (int32_t rank = 0; ready && rank < size; rank++) {
        ranks[rank].index_on_cpuset = colocated_with(&ids, &ranks[rank].info.cpuset_id).count;
        ready = count_colocated(&ids, &ranks[rank].info.memory_id, rank) == LEVIN_OK &&
                count_colocated(&ids, &ranks[rank].info.cpuset_id, rank) == LEVIN_OK;
        ((int32_t *)(body + 1))[rank] = colocated_with(&ids, &ranks[rank].info.memory_id).first;
    }
    for (int32_t rank = 0; ready && rank < size; rank++) {
        body->rank_zero = ranks[0].info;
        body->ranks_on_cpuset = colocated_with(&ids, &ranks[rank].info.cpuset_id).count;
        body->index_on_cpuset = ranks[rank].index_on_cpuset;
        memcpy(body->address, self->address, sizeof body->address);
        message_send(&ranks[rank].connection, (message_header){.kind = MESSAGE_TOPOLOGY}, NULL,
                     (levin_bytes){body, length});
    }
    if (!ready)
        fail_out_of_memory(self);
    table_free(&ids);
    free(body);
}

static void on_join(coordinator *self, rank_state *sender, const message *received)
{
    if (sender->state != RANK_CONNECTED ||
        !message_read(received, &sender->info, sizeof sender->info))
        return;
    sender->info.host[sizeof sender->info.host - 1] = '\0';
    sender->state = RANK_JOINED;
    if (++self->joined == self->table.size)
        send_topology(self);
}

static void answer_get(coordinator *self, rank_state *requester, levin_bytes value)
{
    reply(requester, value);
    free(requester->awaited_key);
    requester->awaited_key = NULL;
    self->waiting--;
}

static void on_set(coordinator *self, const message *received)
{
    const char *key = message_text(received);
    const size_t skipped = strlen(key) + 1;
    if (skipped > received->header.size)
        return;
    const levin_bytes value = {received->body + skipped, received->header.size - skipped};
    levin_error ignored;
    if (table_set(&self->values, bytes_of_text(key), value, &ignored) != LEVIN_OK)
        fail_out_of_memory(self);
    for (rank_state *each = self->table.ranks; self->waiting > 0 && each < end_of(self); each++)
        if (each->awaited_key && strcmp(each->awaited_key, key) == 0)
            answer_get(self, each, value);
}

/* If some ranks wait in a COMPARE and all others in a GET, nobody will set those keys: the ranks
 * have opened different data. An empty value lets them go on to the COMPARE, which says so. */
static void break_deadlock(coordinator *self)
{
    if (self->comparing == 0 || self->comparing + self->waiting < self->table.size)
        return;
    for (rank_state *each = self->table.ranks; each < end_of(self); each++)
        if (each->awaited_key)
            answer_get(self, each, no_bytes);
}

static void on_get(coordinator *self, rank_state *sender, const char *key)
{
    const levin_bytes *value = table_get(&self->values, bytes_of_text(key));
    if (value)
        reply(sender, *value);
    else if (!sender->awaited_key && (sender->awaited_key = strdup(key)))
        self->waiting++;
    else if (!sender->awaited_key)
        fail_out_of_memory(self);
}

static void on_compare(coordinator *self, rank_state *sender, const char *fingerprint)
{
    if (sender->fingerprint)
        return;
    sender->fingerprint = strdup(fingerprint);
    if (!sender->fingerprint)
        fail_out_of_memory(self);
    if (!sender->fingerprint || ++self->comparing < self->table.size)
        return;
    levin_error difference;
    if (rank_table_compare(&self->table, &difference) != LEVIN_OK) {
        publish_result(self, LEVIN_INVALID, difference.message);
        return;
    }
    self->comparing = 0;
    for (rank_state *each = self->table.ranks; each < end_of(self); each++) {
        free(each->fingerprint);
        each->fingerprint = NULL;
        reply(each, no_bytes);
    }
}

/* The first result to be published stands: a failure, or else a stop, or else success. */
static void finish_job(coordinator *self)
{
    levin_error cause;
    if (self->diagnose_at > 0)
        publish_result(self, rank_table_find_root_cause(&self->table, clock_seconds(), &cause),
                       cause.message);
    for (rank_state *each = self->table.ranks; each < end_of(self); each++)
        if (each->status == LEVIN_STOPPED)
            publish_result(self, LEVIN_STOPPED, each->message ? each->message : "");
    publish_result(self, LEVIN_OK, "");
}

/* How long to collect reports after a failure: for the death behind a broken connection, for fresh
 * heartbeats after a timeout, and otherwise to see whether the other ranks fail alike. */
static double diagnosis_delay(const coordinator *self, levin_status status)
{
    if (status == LEVIN_TIMEOUT)
        return 0.1 + 1.5 * heartbeat_interval(self->table.timeout, self->table.size);
    return status == LEVIN_ABORTED ? 0.8 : 0.2;
}

static void on_end(coordinator *self, rank_state *sender, const message *received)
{
    if (sender->state == RANK_FAILED || sender->state < RANK_JOINED)
        return;
    self->finished += sender->state != RANK_DONE;
    sender->state = received->header.kind == MESSAGE_DONE ? RANK_DONE : RANK_FAILED;
    sender->status = received->header.status;
    sender->ended_at = sender->last_heard;
    free(sender->message);
    sender->message = strdup(message_text(received));
    if (self->signal == 0)
        self->signal = received->header.signal;
    const double diagnose_at = sender->ended_at + diagnosis_delay(self, sender->status);
    if (sender->state == RANK_FAILED && (self->diagnose_at == 0 || diagnose_at < self->diagnose_at))
        self->diagnose_at = diagnose_at;
    if (self->finished == self->table.size)
        finish_job(self);
}

static void on_message(coordinator *self, rank_state *sender, const message *received)
{
    sender->last_heard = clock_seconds();
    sender->step = received->header.step;
    sender->collectives = received->header.collectives;
    switch (received->header.kind) {
    case MESSAGE_JOIN:
        on_join(self, sender, received);
        break;
    case MESSAGE_HEARTBEAT:
        message_send(&sender->connection, (message_header){.kind = MESSAGE_HEARTBEAT}, NULL,
                     no_bytes);
        break;
    case MESSAGE_SET:
        on_set(self, received);
        break;
    case MESSAGE_GET:
        on_get(self, sender, message_text(received));
        break_deadlock(self);
        break;
    case MESSAGE_COMPARE:
        on_compare(self, sender, message_text(received));
        break_deadlock(self);
        break;
    case MESSAGE_DONE:
    case MESSAGE_FAILED:
        on_end(self, sender, received);
        break;
    case MESSAGE_RESULT: /* The rank cannot wait for one, or gave up on this process. */
        publish_result(self, received->header.status, message_text(received));
        break;
    default:
        break;
    }
}

static void serve_rank(coordinator *self, int32_t rank)
{
    rank_state *sender = &self->table.ranks[rank];
    if (sender->connection.socket < 0)
        return;
    const int open = stream_receive(&sender->connection);
    message received;
    int more = 0;
    while ((more = message_next(&sender->connection, MESSAGE_LIMIT, &received)) > 0)
        if (!self->has_result)
            on_message(self, sender, &received);
    if (open && more == 0)
        return;
    disconnect(self, &sender->connection);
    levin_error result;
    if (!self->has_result && sender->state != RANK_FAILED)
        publish_result(self, rank_table_report_lost(&self->table, rank, &result), result.message);
}

static levin_status check_handshake(const coordinator *self, const handshake *hello,
                                    levin_error *rejection)
{
    if (hello->job != self->expected.job)
        return levin_fail(rejection, LEVIN_INVALID, "rank %d belongs to another job than rank 0",
                          hello->rank);
    if (hello->world_size != self->table.size)
        return levin_fail(rejection, LEVIN_INVALID, "rank %d counts %d ranks, but rank 0 counts %d",
                          hello->rank, hello->world_size, self->table.size);
    if (hello->rank < 0 || hello->rank >= self->table.size ||
        self->table.ranks[hello->rank].state != RANK_ABSENT)
        return levin_fail(rejection, LEVIN_INVALID, "the job already has a rank %d", hello->rank);
    return LEVIN_OK;
}

static void register_rank(coordinator *self, stream *candidate, const handshake *hello)
{
    const levin_status status = check_handshake(self, hello, &self->rejection);
    message_send(candidate, (message_header){.kind = MESSAGE_HELLO_REPLY, .status = status},
                 status == LEVIN_OK ? "" : self->rejection.message, no_bytes);
    if (status != LEVIN_OK) {
        disconnect(self, candidate);
        return;
    }
    if (!self->address[0] || address_is_loopback(self->address))
        socket_address(candidate->socket, self->address);
    rank_state *taken = &self->table.ranks[hello->rank];
    taken->connection = *candidate;
    taken->state = RANK_CONNECTED;
    *candidate = (stream){.socket = -1};
    watch(self, EPOLL_CTL_MOD, taken->connection.socket, (uint32_t)hello->rank);
}

/* Takes a HELLO or an ABORT with the right nonce. */
static void on_greeting(coordinator *self, stream *candidate, const message *received,
                        const handshake *hello)
{
    const int is_ours = hello->job == self->expected.job;
    /* Each task is counted by its first rank. */
    const int32_t ranks_per_task = hello->world_size / self->tasks;
    self->other_tasks_heard += is_ours && ranks_per_task > 0 && hello->rank % ranks_per_task == 0;
    if (received->header.kind == MESSAGE_HELLO && !self->has_result) {
        register_rank(self, candidate, hello);
        return;
    }
    const message rest = {{.size = received->header.size - (uint32_t)sizeof *hello},
                          received->body + sizeof *hello};
    if (is_ours && received->header.kind == MESSAGE_ABORT && self->joined < self->table.size)
        coordinator_abort(self, received->header.status, message_text(&rest));
    if (is_ours && self->aborted_at > 0)
        message_send(candidate, (message_header){.kind = MESSAGE_RESULT, .status = self->status},
                     self->result.message, no_bytes);
    disconnect(self, candidate);
}

static void serve_pending(coordinator *self, stream *candidate)
{
    if (candidate->socket < 0)
        return;
    const int open = stream_receive(candidate);
    message received;
    handshake hello;
    const int more = message_next(candidate, sizeof hello + sizeof(levin_error), &received);
    if (more > 0 &&
        (received.header.kind == MESSAGE_HELLO || received.header.kind == MESSAGE_ABORT) &&
        message_read(&received, &hello, sizeof hello) && hello.nonce == self->expected.nonce)
        on_greeting(self, candidate, &received, &hello);
    else if (more != 0 || !open)
        disconnect(self, candidate);
}

static void accept_connection(coordinator *self)
{
    const int socket = socket_accept(self->listener);
    const int no_room = socket < 0 && (errno == EMFILE || errno == ENFILE);
    if (socket < 0 && !no_room)
        return;
    const uint32_t index = self->next_pending++ % self->pending_count;
    disconnect(self, &self->pending[index]);
    self->pending[index].socket = socket;
    if (no_room)
        clock_sleep(0.001);
    else
        watch(self, EPOLL_CTL_ADD, socket, (uint32_t)self->table.size + index);
}

static void report_missing(coordinator *self)
{
    levin_error absence;
    const levin_status status = rank_table_report_missing(&self->table, &absence);
    levin_error result = absence;
    if (self->rejection.message[0])
        levin_error_set(&result, "%s One was turned away: %s.", absence.message,
                        self->rejection.message);
    publish_result(self, status, result.message);
}

/* Also flushes the messages that a full socket held back. */
static void check_deadlines(coordinator *self, double now)
{
    /* Time in which this process did not run, as after Ctrl-Z, counts towards no deadline. */
    const double paused = now - self->checked_at > 0.5 ? now - self->checked_at : 0;
    self->checked_at = now;
    self->started += paused;
    for (rank_state *each = self->table.ranks; each < end_of(self); each++) {
        each->last_heard = each->last_heard + paused < now ? each->last_heard + paused : now;
        stream_flush(&each->connection);
    }
    levin_error result;
    if (self->has_result)
        return;
    if (self->diagnose_at > 0 && now >= self->diagnose_at)
        finish_job(self);
    else if (self->joined < self->table.size && now - self->started >= self->table.timeout)
        report_missing(self);
    else if (rank_table_find_silent(&self->table, now - self->table.timeout, &result) != LEVIN_OK)
        publish_result(self, LEVIN_TIMEOUT, result.message);
}

/* Ranks disconnect once they have the result. Closing first could discard it with a TCP reset. */
static int can_exit(const coordinator *self)
{
    if (!self->has_result)
        return self->stopping;
    if (self->aborted_at > 0 && self->other_tasks_heard < self->tasks - 1 &&
        clock_seconds() - self->aborted_at < fmin(ABORT_SECONDS, self->table.timeout))
        return 0;
    for (int32_t rank = 0; rank < self->table.size; rank++)
        if (self->table.ranks[rank].connection.socket >= 0 && !self->table.ranks[rank].suspect)
            return clock_seconds() >= self->exit_at;
    return 1;
}

static void *serve(void *context)
{
    coordinator *self = context;
    const uint32_t ranks = (uint32_t)self->table.size;
    while (!can_exit(self)) {
        struct epoll_event ready[64];
        const int count = epoll_wait(self->events, ready, LEVIN_COUNT(ready), 50);
        for (int i = 0; i < count; i++) {
            const uint32_t slot = ready[i].data.u32;
            if (slot == listener_slot)
                accept_connection(self);
            else if (slot >= ranks)
                serve_pending(self, &self->pending[slot - ranks]);
            else
                serve_rank(self, (int32_t)slot);
        }
        const double now = clock_seconds();
        if (now - self->checked_at >= 0.04)
            check_deadlines(self, now);
    }
    return NULL;
}

levin_status coordinator_create(int32_t world_size, double timeout, coordinator **created,
                                levin_error *error)
{
    coordinator *self = *created = calloc(1, sizeof *self);
    if (!self)
        return out_of_memory(error);
    self->listener = -1;
    self->events = epoll_create1(EPOLL_CLOEXEC);
    self->result_event = eventfd(0, EFD_CLOEXEC);
    if (self->events < 0 || self->result_event < 0)
        return levin_fail(error, LEVIN_FAILED, "cannot watch the ranks: %s.", strerror(errno));
    rank_state *ranks = calloc((size_t)world_size, sizeof *ranks);
    if (!ranks)
        return out_of_memory(error);
    for (int32_t rank = 0; rank < world_size; rank++)
        ranks[rank].connection.socket = -1;
    self->table = (rank_table){ranks, world_size, timeout};
    return LEVIN_OK;
}

void coordinator_add_rank(coordinator *self, int32_t rank, int socket, pid_t child)
{
    rank_state *taken = &self->table.ranks[rank];
    taken->connection.socket = socket;
    taken->state = RANK_CONNECTED;
    taken->child = child;
    watch(self, EPOLL_CTL_ADD, socket, (uint32_t)rank);
}

levin_status coordinator_listen(coordinator *self, const char *address, const handshake *expected,
                                int32_t tasks, int32_t *port, levin_error *error)
{
    const uint32_t count = (uint32_t)self->table.size + SPARE_CONNECTIONS;
    self->pending = calloc(count, sizeof *self->pending);
    if (!self->pending)
        return out_of_memory(error);
    while (self->pending_count < count)
        self->pending[self->pending_count++].socket = -1;
    self->expected = *expected;
    self->tasks = tasks;
    LEVIN_TRY(socket_listen(address, port, &self->listener, error));
    watch(self, EPOLL_CTL_ADD, self->listener, listener_slot);
    return LEVIN_OK;
}

levin_status coordinator_start(coordinator *self, levin_error *error)
{
    self->started = self->checked_at = clock_seconds();
    LEVIN_TRY(thread_start_masked(&self->thread, serve, self, error));
    self->running = 1;
    return LEVIN_OK;
}

int coordinator_wait(coordinator *self, double seconds, levin_status *status, levin_error *result)
{
    struct pollfd result_event = {self->result_event, POLLIN, 0};
    (void)poll(&result_event, 1, (int)(seconds * 1000));
    if (!self->has_result)
        return 0;
    *status = self->status;
    *result = self->result;
    return 1;
}

void coordinator_destroy(coordinator *self)
{
    if (!self)
        return;
    self->stopping = 1;
    if (self->running)
        pthread_join(self->thread, NULL);
    for (int32_t rank = 0; rank < self->table.size; rank++) {
        rank_state *each = &self->table.ranks[rank];
        stream_close(&each->connection);
        free(each->awaited_key);
        free(each->fingerprint);
        free(each->message);
    }
    for (uint32_t index = 0; index < self->pending_count; index++)
        stream_close(&self->pending[index]);
    descriptor_close(&self->listener);
    descriptor_close(&self->events);
    descriptor_close(&self->result_event);
    table_free(&self->values);
    free(self->table.ranks);
    free(self->pending);
    free(self);
}
