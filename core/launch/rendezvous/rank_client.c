#include "core/launch/rendezvous/rank_client.h"

#include "core/launch/machine.h"
#include "core/launch/rendezvous/peers.h"
#include "core/launch/rendezvous/rank_table.h"
#include "core/launch/signals.h"
#include "core/launch/spawn/parent.h"
#include "sdk/support/clock.h"
#include "sdk/support/threads.h"

#include <math.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const levin_bytes nothing = {NULL, 0};

struct rank_client {
    rank_client_config plan;
    int32_t rank;
    _Atomic int64_t step, exchanges;
    char own_address[ADDRESS_SIZE];
    pthread_mutex_t asking; /* One question at a time. */

    pthread_mutex_t lock; /* For all that follows. */
    pthread_cond_t changed;
    stream channel;
    double heard;
    welcome welcome;
    int32_t *machines;
    buffer answer;
    atomic_int welcomed, answered, returned, decided;
    levin_status fault;  /* That this rank has reported. */
    levin_status status; /* With `verdict`, fixed once `decided` is set. */
    levin_error verdict;
    peer_set *sets;
};

double winding_up_time(levin_status verdict)
{
    /* A rank that fails like the others may still be writing its logs. */
    return verdict == LEVIN_ABORTED || verdict == LEVIN_TIMEOUT ? 1 : 3;
}

levin_status meeting_check(double *noticed, levin_error *error)
{
    const int number = signals_pending();
    if (number != SIGINT && number != SIGTERM)
        return LEVIN_OK;
    if (*noticed == 0)
        *noticed = clock_seconds();
    if (clock_seconds() - *noticed < 1)
        return LEVIN_OK;
    char name[16];
    signal_name(number, name);
    return levin_fail(error, LEVIN_STOPPED, "stopped by %s before the ranks had met.", name);
}

/* The functions from here to `listen_to_hub` are called with the lock held. */

static void say(rank_client *me, uint32_t kind, levin_status status, const char *text,
                levin_bytes bytes)
{
    const message_head head = {kind, 0, status, signals_pending(), me->step, me->exchanges};
    channel_send(&me->channel, head, text, bytes);
}

static void settle(rank_client *me, levin_status status, const char *text)
{
    if (me->decided)
        return;
    me->status = status;
    levin_error_set(&me->verdict, "%s", text);
    me->decided = 1;
}

static void pause_briefly(rank_client *me)
{
    const int64_t until = clock_nanoseconds() + 50000000;
    const struct timespec moment = {until / 1000000000, until % 1000000000};
    pthread_cond_timedwait(&me->changed, &me->lock, &moment);
}

/* Returns 0 if the time runs out before `*flag` is set or the job has its verdict. Time in which
 * this process was stopped does not count. */
static int await(rank_client *me, const atomic_int *flag, double seconds)
{
    while (!*flag && !me->decided) {
        if (seconds <= 0)
            return 0;
        const double before = clock_seconds();
        pause_briefly(me);
        seconds -= fmin(clock_seconds() - before, 0.5);
    }
    return 1;
}

static void on_welcome(rank_client *me, const message *received)
{
    const size_t size = (size_t)me->plan.placement->world_size * sizeof *me->machines;
    if (me->welcomed || received->head.size != sizeof me->welcome + size)
        return;
    memcpy(&me->welcome, received->body, sizeof me->welcome);
    memcpy(me->machines, received->body + sizeof me->welcome, size);
    me->welcome.address[sizeof me->welcome.address - 1] = '\0';
    me->welcome.rank_zero.host[sizeof me->welcome.rank_zero.host - 1] = '\0';
    me->welcomed = 1;
}

static void on_message(rank_client *me, const message *received)
{
    levin_error error;
    if (received->head.kind == MESSAGE_WELCOME) {
        on_welcome(me, received);
    } else if (received->head.kind == MESSAGE_ANSWER) {
        me->answer.size = 0;
        if (buffer_append(&me->answer, received->body, received->head.size, &error) == LEVIN_OK)
            me->answered = 1;
        else
            settle(me, LEVIN_NO_MEMORY, error.message);
    } else if (received->head.kind == MESSAGE_VERDICT) {
        if (received->head.status == LEVIN_STOPPED)
            signals_note(received->head.signal);
        settle(me, received->head.status, message_text(received));
    }
}

static void take_messages(rank_client *me)
{
    const int open = stream_receive(&me->channel);
    message received;
    int more = 0;
    while ((more = channel_next(&me->channel, MESSAGE_LIMIT, &received)) > 0) {
        me->heard = clock_seconds();
        on_message(me, &received);
    }
    levin_error verdict;
    if (!open || more < 0)
        settle(me, rank_zero_loss(&me->welcome.rank_zero, me->step, &verdict), verdict.message);
}

static void check_hub_is_alive(rank_client *me, double now)
{
    const double timeout = me->plan.timeout;
    if (me->decided || now - me->heard < (me->fault == LEVIN_TIMEOUT ? timeout / 2 : timeout))
        return;
    levin_error verdict;
    settle(me, rank_zero_silence(&me->welcome.rank_zero, me->step, timeout, &verdict),
           verdict.message);
    say(me, MESSAGE_VERDICT, me->status, verdict.message, nothing);
}

static void follow_hub(rank_client *me)
{
    const double interval = beat_interval(me->plan.timeout, me->plan.placement->world_size);
    double now = me->heard = clock_seconds();
    double next_beat = now + interval;
    while (!me->decided) {
        struct pollfd line = {me->channel.socket, POLLIN, 0};
        if (me->channel.outgoing.size > 0)
            line.events |= POLLOUT;
        pthread_mutex_unlock(&me->lock);
        (void)poll(&line, 1, 1 + (int)(1000 * fmin(fmax(next_beat - now, 0), 0.1)));
        pthread_mutex_lock(&me->lock);

        const double before = now;
        now = clock_seconds();
        if (now - before > 0.5) /* This process was stopped, which is not the hub's fault. */
            me->heard += now - before;
        stream_flush(&me->channel);
        if (line.revents & ~POLLOUT)
            take_messages(me);
        if (now >= next_beat) {
            say(me, MESSAGE_BEAT, LEVIN_OK, NULL, nothing);
            next_beat = now + interval;
        }
        check_hub_is_alive(me, now);
        pthread_cond_broadcast(&me->changed);
    }
    stream_close(&me->channel);
}

static void *listen_to_hub(void *context)
{
    rank_client *me = context;
    pthread_mutex_lock(&me->lock);
    follow_hub(me);
    const double deadline = clock_seconds() + winding_up_time(me->status);
    while (!me->returned && clock_seconds() < deadline)
        pause_briefly(me);
    pthread_mutex_unlock(&me->lock);
    if (!me->returned && me->plan.stuck)
        me->plan.stuck(me->plan.context, me->status, &me->verdict);
    return NULL;
}

levin_status rank_client_check(rank_client *me, levin_error *error)
{
    if (!me || !me->decided)
        return LEVIN_OK;
    *error = me->verdict;
    return me->status == LEVIN_OK || me->status == LEVIN_STOPPED ? LEVIN_ABORTED : me->status;
}

void rank_client_set_step(rank_client *me, int64_t step)
{
    atomic_store_explicit(&me->step, step, memory_order_relaxed);
}

void rank_client_count_collective(rank_client *me)
{
    atomic_fetch_add_explicit(&me->exchanges, 1, memory_order_relaxed);
}

void rank_client_report_failure(rank_client *me, levin_status status, const levin_error *error)
{
    pthread_mutex_lock(&me->lock);
    if (me->fault == LEVIN_OK && status != LEVIN_OK && status != LEVIN_STOPPED) {
        me->fault = status;
        say(me, MESSAGE_FAULT, status, error->message, nothing);
    }
    pthread_mutex_unlock(&me->lock);
}

static levin_status ask(rank_client *me, uint32_t kind, const char *text, buffer *answer,
                        levin_error *error)
{
    pthread_mutex_lock(&me->asking);
    pthread_mutex_lock(&me->lock);
    me->answered = 0;
    say(me, kind, LEVIN_OK, text, nothing);
    levin_status status = LEVIN_OK;
    if (!await(me, &me->answered, me->plan.timeout))
        status = levin_fail(error, LEVIN_TIMEOUT, "waited %g s (--timeout) for %s.",
                            me->plan.timeout, kind == MESSAGE_GET ? text : "the other ranks");
    else if (!me->answered)
        status = rank_client_check(me, error);
    else if (answer)
        status = buffer_append(answer, me->answer.data, me->answer.size, error);
    pthread_mutex_unlock(&me->lock);
    pthread_mutex_unlock(&me->asking);
    return status;
}

levin_status rank_client_require_equal(rank_client *me, const char *facts, levin_error *error)
{
    return me->plan.placement->world_size > 1 ? ask(me, MESSAGE_AGREE, facts, NULL, error)
                                              : LEVIN_OK;
}

levin_status rank_client_get(rank_client *me, const char *key, buffer *value, levin_error *error)
{
    return ask(me, MESSAGE_GET, key, value, error);
}

levin_status rank_client_set(rank_client *me, const char *key, levin_bytes value,
                             levin_error *error)
{
    if (value.size > MESSAGE_LIMIT / 2)
        return levin_fail(error, LEVIN_FAILED, "the value of %s is too large: %llu bytes.", key,
                          (unsigned long long)value.size);
    pthread_mutex_lock(&me->lock);
    say(me, MESSAGE_SET, LEVIN_OK, key, value);
    pthread_mutex_unlock(&me->lock);
    return rank_client_check(me, error);
}

int32_t rank_client_rank(const rank_client *me)
{
    return me->rank;
}

int32_t rank_client_machine(const rank_client *me, int32_t rank)
{
    return me->machines[rank];
}

void rank_client_fill_run(const rank_client *me, levin_run *run)
{
    const placement *shape = me->plan.placement;
    placement_fill_run(shape, me->plan.index, run);
    if (shape->task.size == 1)
        return;
    int32_t neighbours = 0;
    int32_t below = 0;
    for (int32_t rank = 0; rank < shape->world_size; rank++) {
        neighbours += me->machines[rank] == me->machines[me->rank];
        below += me->machines[rank] == me->machines[me->rank] && rank < me->rank;
    }
    if (shape->task.local_size == 0 && shape->ranks_per_task == 1 && neighbours > run->local_rank) {
        run->local_rank = run->local_rank > 0 ? run->local_rank : below;
        run->local_size = neighbours;
        placement_choose_device(shape, run);
    }
    if (shape->node_count == 0 && run->node_rank == 0) /* MPI's launchers do not number nodes. */
        for (int32_t rank = 0; rank < me->machines[me->rank]; rank++)
            run->node_rank += me->machines[rank] == rank;
    placement_assign_threads(shape, (int32_t)me->welcome.core_sharers, neighbours, run);
}

/* A rank that reaches the hub without a network is on rank 0's machine, and shares its address. */
static const char *local_address(const rank_client *me)
{
    if (me->own_address[0] && !address_is_loopback(me->own_address))
        return me->own_address;
    return me->welcome.address[0] ? me->welcome.address : "127.0.0.1";
}

levin_status rank_client_peers(rank_client *me, const char *scope, const int32_t *ranks,
                               int32_t count, const levin_device *device, const levin_peers **peers,
                               levin_error *error)
{
    const placement *shape = me->plan.placement;
    const levin_peers known = {.size = count,
                               .job_ranks = ranks,
                               .has_mpi = shape->task.has_mpi && shape->ranks_per_task == 1,
                               .local_address = local_address(me),
                               .device = device};
    return peers_add(&me->sets, me, scope, &known, peers, error);
}

static levin_status run_body(rank_client *me, levin_error *error)
{
    lineage_set_thread_rank(me->rank);
    const levin_status status = me->plan.body(me, me->plan.index, me->plan.context, error);
    lineage_set_thread_rank(-1);
    return status;
}

/* The hub has the deadline for this, since only it can say who is missing. */
static levin_status arrive(rank_client *me, levin_error *error)
{
    /* What a launcher calls two nodes are two machines, whatever they turn out to share. */
    arrival who = {machine_memory_mark() + (uint64_t)me->plan.placement->task.node_rank,
                   machine_cores_mark(), getpid(), ""};
    (void)gethostname(who.host, sizeof who.host - 1);
    pthread_mutex_lock(&me->lock);
    say(me, MESSAGE_ARRIVE, LEVIN_OK, NULL, (levin_bytes){&who, sizeof who});
    levin_status status = LEVIN_OK;
    double noticed = 0;
    while (status == LEVIN_OK && !await(me, &me->welcomed, 0.05))
        status = meeting_check(&noticed, error);
    if (status != LEVIN_OK) {
        me->fault = status;
        say(me, MESSAGE_FAULT, status, error->message, nothing);
    }
    pthread_mutex_unlock(&me->lock);
    return status == LEVIN_OK ? rank_client_check(me, error) : status;
}

/* No rank leaves before all are done, since a slower one may still need what it holds. */
static void depart(rank_client *me, levin_status status, const levin_error *error)
{
    rank_client_report_failure(me, status, error);
    pthread_mutex_lock(&me->lock);
    me->returned = 1;
    pthread_cond_broadcast(&me->changed);
    levin_error complaint = *error;
    if (me->fault == LEVIN_OK) {
        say(me, MESSAGE_DONE, status, status == LEVIN_OK ? "" : error->message, nothing);
        if (!await(me, &me->decided, me->plan.timeout)) {
            me->fault = levin_fail(&complaint, LEVIN_TIMEOUT, "the other ranks did not finish.");
            say(me, MESSAGE_FAULT, me->fault, complaint.message, nothing);
        }
    }
    if (!await(me, &me->decided, 5))
        settle(me, me->fault, complaint.message);
    pthread_mutex_unlock(&me->lock);
}

static levin_status take_part(rank_client *me, levin_error *error)
{
    pthread_t listener;
    socket_address(me->channel.socket, me->own_address);
    LEVIN_TRY(thread_start_masked(&listener, listen_to_hub, me, error));
    levin_status status = arrive(me, error);
    if (status == LEVIN_OK)
        status = run_body(me, error);
    depart(me, status, error);
    pthread_join(listener, NULL);
    *error = me->verdict;
    return me->status;
}

levin_status rank_client_run(const rank_client_config *plan, levin_error *error)
{
    rank_client me = {.plan = *plan,
                      .rank = placement_rank(plan->placement, plan->index),
                      .asking = PTHREAD_MUTEX_INITIALIZER,
                      .lock = PTHREAD_MUTEX_INITIALIZER,
                      .channel = {.socket = plan->socket},
                      .machines = calloc((size_t)plan->placement->world_size, sizeof(int32_t))};
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&me.changed, &monotonic);
    pthread_condattr_destroy(&monotonic);

    error->message[0] = '\0';
    const levin_status status = !me.machines       ? out_of_memory(error)
                                : plan->socket < 0 ? run_body(&me, error)
                                                   : take_part(&me, error);
    peers_free(me.sets);
    pthread_cond_destroy(&me.changed);
    stream_close(&me.channel);
    buffer_free(&me.answer);
    free(me.machines);
    return status;
}
