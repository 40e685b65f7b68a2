#include "core/launch/rendezvous/coordinator.h"

#include "core/launch/rendezvous/rank_table.h"
#include "core/launch/signals.h"
#include "sdk/support/clock.h"
#include "sdk/support/table.h"
#include "sdk/support/threads.h"

#include <errno.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* Room for connections that have not said who they are, beyond one for each rank. */
enum { SPARE_GUESTS = 64 };
static const uint32_t listener_slot = UINT32_MAX;
static const levin_bytes nothing = {NULL, 0};

struct hub {
    roster roster;
    /* A ring, so that the oldest makes way. Their epoll slots follow the seats'. */
    stream *guests;
    uint32_t guest_count, next_guest;
    int events, listener;
    hello pass;
    levin_error refusal; /* The last one, which may explain an absence. */
    char address[ADDRESS_SIZE];
    byte_table values;
    int32_t arrived, agreeing, ended, waiting, signal;
    double started, reviewed;
    double judge_at; /* Once a rank has failed. */
    double leave_at; /* Once there is a verdict. */

    pthread_t thread;
    int running;
    atomic_int dismissed, decided;
    int decision; /* An eventfd. */
    levin_status status;
    levin_error verdict;
};

static void watch(hub *self, int operation, int socket, uint32_t slot)
{
    struct epoll_event event = {EPOLLIN, {.u32 = slot}};
    epoll_ctl(self->events, operation, socket, &event);
}

/* A forked child may still hold the socket, so closing alone would not end its events. */
static void hang_up(hub *self, stream *line)
{
    if (line->socket >= 0)
        watch(self, EPOLL_CTL_DEL, line->socket, 0);
    stream_close(line);
}

static void decide(hub *self, levin_status status, const char *text)
{
    if (self->decided)
        return;
    self->status = status;
    levin_error_set(&self->verdict, "%s", text);
    const message_head head = {.kind = MESSAGE_VERDICT, .status = status, .signal = self->signal};
    for (int32_t rank = 0; rank < self->roster.size; rank++)
        channel_send(&self->roster.seats[rank].channel, head, text, nothing);
    if (status == LEVIN_STOPPED)
        signals_note(self->signal);
    self->leave_at = clock_seconds() + 0.5;
    self->decided = 1;
    eventfd_write(self->decision, 1);
}

static void decide_out_of_memory(hub *self)
{
    decide(self, LEVIN_NO_MEMORY, "rank 0: out of memory.");
}

static void answer(seat *asker, levin_bytes value)
{
    channel_send(&asker->channel, (message_head){.kind = MESSAGE_ANSWER}, NULL, value);
}

/* The first rank that brought each mark, and how many did. */
typedef struct kinship {
    int32_t first, count;
} kinship;

static kinship kin_of(const byte_table *marks, const uint64_t *mark)
{
    kinship kin = {0};
    const levin_bytes *found = table_get(marks, (levin_bytes){mark, sizeof *mark});
    if (found)
        memcpy(&kin, found->data, sizeof kin);
    return kin;
}

static levin_status count_kin(byte_table *marks, const uint64_t *mark, int32_t rank)
{
    kinship kin = kin_of(marks, mark);
    if (kin.count++ == 0)
        kin.first = rank;
    levin_error ignored;
    return table_set(marks, (levin_bytes){mark, sizeof *mark}, (levin_bytes){&kin, sizeof kin},
                     &ignored);
}

static void welcome_all(hub *self)
{
    const int32_t size = self->roster.size;
    seat *seats = self->roster.seats;
    const size_t length = sizeof(welcome) + (size_t)size * sizeof(int32_t);
    welcome *body = calloc(1, length);
    byte_table marks = {0};
    int ready = body != NULL;
    for (int32_t rank = 0; ready && rank < size; rank++) {
        ready = count_kin(&marks, &seats[rank].arrival.memory_mark, rank) == LEVIN_OK &&
                count_kin(&marks, &seats[rank].arrival.cores_mark, rank) == LEVIN_OK;
        ((int32_t *)(body + 1))[rank] = kin_of(&marks, &seats[rank].arrival.memory_mark).first;
    }
    for (int32_t rank = 0; ready && rank < size; rank++) {
        body->rank_zero = seats[0].arrival;
        body->core_sharers = kin_of(&marks, &seats[rank].arrival.cores_mark).count;
        memcpy(body->address, self->address, sizeof body->address);
        channel_send(&seats[rank].channel, (message_head){.kind = MESSAGE_WELCOME}, NULL,
                     (levin_bytes){body, length});
    }
    if (!ready)
        decide_out_of_memory(self);
    table_free(&marks);
    free(body);
}

static void on_arrive(hub *self, seat *sender, const message *received)
{
    if (sender->state != SEAT_TAKEN ||
        !message_read(received, &sender->arrival, sizeof sender->arrival))
        return;
    sender->arrival.host[sizeof sender->arrival.host - 1] = '\0';
    sender->state = SEAT_ARRIVED;
    if (++self->arrived == self->roster.size)
        welcome_all(self);
}

static void on_set(hub *self, const message *received)
{
    const char *key = message_text(received);
    const size_t skipped = strlen(key) + 1;
    if (skipped > received->head.size)
        return;
    const levin_bytes value = {received->body + skipped, received->head.size - skipped};
    levin_error ignored;
    if (table_set(&self->values, bytes_of_text(key), value, &ignored) != LEVIN_OK)
        decide_out_of_memory(self);
    for (int32_t rank = 0; self->waiting > 0 && rank < self->roster.size; rank++) {
        seat *each = &self->roster.seats[rank];
        if (!each->awaited || strcmp(each->awaited, key) != 0)
            continue;
        answer(each, value);
        free(each->awaited);
        each->awaited = NULL;
        self->waiting--;
    }
}

static void on_get(hub *self, seat *sender, const char *key)
{
    const levin_bytes *value = table_get(&self->values, bytes_of_text(key));
    if (value)
        answer(sender, *value);
    else if (!sender->awaited && (sender->awaited = strdup(key)))
        self->waiting++;
    else if (!sender->awaited)
        decide_out_of_memory(self);
}

static void on_agree(hub *self, seat *sender, const char *facts)
{
    if (sender->facts)
        return;
    sender->facts = strdup(facts);
    if (!sender->facts)
        decide_out_of_memory(self);
    if (!sender->facts || ++self->agreeing < self->roster.size)
        return;
    levin_error difference;
    if (roster_compare(&self->roster, &difference) != LEVIN_OK) {
        decide(self, LEVIN_INVALID, difference.message);
        return;
    }
    self->agreeing = 0;
    for (seat *each = self->roster.seats; each < self->roster.seats + self->roster.size; each++) {
        free(each->facts);
        each->facts = NULL;
        answer(each, nothing);
    }
}

static void judge_faults(hub *self)
{
    levin_error verdict;
    decide(self, roster_fault(&self->roster, clock_seconds(), &verdict), verdict.message);
}

static void conclude(hub *self)
{
    if (self->judge_at > 0) {
        judge_faults(self);
        return;
    }
    for (seat *each = self->roster.seats; each < self->roster.seats + self->roster.size; each++)
        if (each->status == LEVIN_STOPPED)
            decide(self, LEVIN_STOPPED, each->last_words ? each->last_words : "");
    decide(self, LEVIN_OK, "");
}

/* How long to go on listening after a fault: for the death behind a broken connection, for fresh
 * signs of life after a timeout, and otherwise to see whether the other ranks fail alike. */
static double hearing_time(const hub *self, levin_status status)
{
    if (status == LEVIN_TIMEOUT)
        return 0.1 + 1.5 * beat_interval(self->roster.timeout, self->roster.size);
    return status == LEVIN_ABORTED ? 0.8 : 0.2;
}

static void on_end(hub *self, seat *sender, const message *received)
{
    if (sender->state == SEAT_FAILED || sender->state < SEAT_ARRIVED)
        return;
    self->ended += sender->state != SEAT_DONE;
    sender->state = received->head.kind == MESSAGE_DONE ? SEAT_DONE : SEAT_FAILED;
    sender->status = received->head.status;
    sender->ended = sender->heard;
    free(sender->last_words);
    sender->last_words = strdup(message_text(received));
    if (self->signal == 0)
        self->signal = received->head.signal;
    const double judge_at = sender->ended + hearing_time(self, sender->status);
    if (sender->state == SEAT_FAILED && (self->judge_at == 0 || judge_at < self->judge_at))
        self->judge_at = judge_at;
    if (self->ended == self->roster.size)
        conclude(self);
}

static void on_message(hub *self, seat *sender, const message *received)
{
    sender->heard = clock_seconds();
    sender->step = received->head.step;
    sender->exchanges = received->head.exchanges;
    switch (received->head.kind) {
    case MESSAGE_ARRIVE:
        on_arrive(self, sender, received);
        break;
    case MESSAGE_BEAT:
        channel_send(&sender->channel, (message_head){.kind = MESSAGE_BEAT}, NULL, nothing);
        break;
    case MESSAGE_SET:
        on_set(self, received);
        break;
    case MESSAGE_GET:
        on_get(self, sender, message_text(received));
        break;
    case MESSAGE_AGREE:
        on_agree(self, sender, message_text(received));
        break;
    case MESSAGE_DONE:
    case MESSAGE_FAULT:
        on_end(self, sender, received);
        break;
    case MESSAGE_VERDICT: /* The rank gave up on this hub while its process was stopped. */
        decide(self, received->head.status, message_text(received));
        break;
    default:
        break;
    }
}

static void serve_seat(hub *self, int32_t rank)
{
    seat *sender = &self->roster.seats[rank];
    if (sender->channel.socket < 0)
        return;
    const int open = stream_receive(&sender->channel);
    message received;
    int more = 0;
    while ((more = channel_next(&sender->channel, MESSAGE_LIMIT, &received)) > 0)
        if (!self->decided)
            on_message(self, sender, &received);
    if (open && more == 0)
        return;
    hang_up(self, &sender->channel);
    levin_error verdict;
    if (!self->decided && sender->state != SEAT_FAILED)
        decide(self, roster_loss(&self->roster, rank, &verdict), verdict.message);
}

static levin_status vet(const hub *self, const hello *greeting, levin_error *refusal)
{
    if (greeting->job != self->pass.job)
        return levin_fail(refusal, LEVIN_INVALID, "rank %d belongs to another job than rank 0",
                          greeting->rank);
    if (greeting->world_size != self->roster.size)
        return levin_fail(refusal, LEVIN_INVALID, "rank %d counts %d ranks, but rank 0 counts %d",
                          greeting->rank, greeting->world_size, self->roster.size);
    if (greeting->rank < 0 || greeting->rank >= self->roster.size ||
        self->roster.seats[greeting->rank].state != SEAT_EMPTY)
        return levin_fail(refusal, LEVIN_INVALID, "the job already has a rank %d", greeting->rank);
    return LEVIN_OK;
}

static void admit(hub *self, stream *guest, const hello *greeting)
{
    const levin_status status = vet(self, greeting, &self->refusal);
    channel_send(guest, (message_head){.kind = MESSAGE_ADMISSION, .status = status},
                 status == LEVIN_OK ? "" : self->refusal.message, nothing);
    if (status != LEVIN_OK) {
        hang_up(self, guest);
        return;
    }
    if (!self->address[0] || address_is_loopback(self->address))
        socket_address(guest->socket, self->address);
    seat *taken = &self->roster.seats[greeting->rank];
    taken->channel = *guest;
    taken->state = SEAT_TAKEN;
    *guest = (stream){.socket = -1};
    watch(self, EPOLL_CTL_MOD, taken->channel.socket, (uint32_t)greeting->rank);
}

static void serve_guest(hub *self, stream *guest)
{
    if (guest->socket < 0)
        return;
    const int open = stream_receive(guest);
    message received;
    hello greeting;
    const int more = channel_next(guest, sizeof greeting, &received);
    if (more > 0 && !self->decided && received.head.kind == MESSAGE_HELLO &&
        message_read(&received, &greeting, sizeof greeting) && greeting.secret == self->pass.secret)
        admit(self, guest, &greeting);
    else if (more != 0 || !open)
        hang_up(self, guest);
}

static void accept_guest(hub *self)
{
    const int socket = socket_accept(self->listener);
    const int no_room = socket < 0 && (errno == EMFILE || errno == ENFILE);
    if (socket < 0 && !no_room)
        return;
    const uint32_t index = self->next_guest++ % self->guest_count;
    hang_up(self, &self->guests[index]);
    self->guests[index].socket = socket;
    if (no_room)
        clock_sleep(0.001);
    else
        watch(self, EPOLL_CTL_ADD, socket, (uint32_t)self->roster.size + index);
}

static void judge_absence(hub *self)
{
    levin_error absence;
    const levin_status status = roster_absence(&self->roster, &absence);
    levin_error verdict = absence;
    if (self->refusal.message[0])
        levin_error_set(&verdict, "%s One was turned away: %s.", absence.message,
                        self->refusal.message);
    decide(self, status, verdict.message);
}

/* Looks at the clocks, and sends what a full socket held back. */
static void review(hub *self, double now)
{
    /* Time in which this process did not run, as after Ctrl-Z, counts against nobody. */
    const double paused = now - self->reviewed > 0.5 ? now - self->reviewed : 0;
    self->reviewed = now;
    self->started += paused;
    for (seat *each = self->roster.seats; each < self->roster.seats + self->roster.size; each++) {
        each->heard = each->heard + paused < now ? each->heard + paused : now;
        stream_flush(&each->channel);
    }
    levin_error verdict;
    if (self->decided)
        return;
    if (self->judge_at > 0 && now >= self->judge_at)
        judge_faults(self);
    else if (self->arrived < self->roster.size && now - self->started >= self->roster.timeout)
        judge_absence(self);
    else if (roster_silence(&self->roster, now - self->roster.timeout, &verdict) != LEVIN_OK)
        decide(self, LEVIN_TIMEOUT, verdict.message);
}

/* A rank hangs up when it has the verdict. Closing first could reset the connection under it. */
static int may_leave(const hub *self)
{
    if (!self->decided)
        return self->dismissed;
    for (int32_t rank = 0; rank < self->roster.size; rank++)
        if (self->roster.seats[rank].channel.socket >= 0 && !self->roster.seats[rank].blamed)
            return clock_seconds() >= self->leave_at;
    return 1;
}

static void *serve(void *context)
{
    hub *self = context;
    const uint32_t seats = (uint32_t)self->roster.size;
    while (!may_leave(self)) {
        struct epoll_event ready[64];
        const int count = epoll_wait(self->events, ready, LEVIN_COUNT(ready), 50);
        for (int i = 0; i < count; i++) {
            const uint32_t slot = ready[i].data.u32;
            if (slot == listener_slot)
                accept_guest(self);
            else if (slot >= seats)
                serve_guest(self, &self->guests[slot - seats]);
            else
                serve_seat(self, (int32_t)slot);
        }
        const double now = clock_seconds();
        if (now - self->reviewed >= 0.04)
            review(self, now);
    }
    return NULL;
}

levin_status hub_create(int32_t world_size, double timeout, hub **created, levin_error *error)
{
    hub *self = *created = calloc(1, sizeof *self);
    if (!self)
        return out_of_memory(error);
    self->listener = -1;
    self->events = epoll_create1(EPOLL_CLOEXEC);
    self->decision = eventfd(0, EFD_CLOEXEC);
    if (self->events < 0 || self->decision < 0)
        return levin_fail(error, LEVIN_FAILED, "cannot watch the ranks: %s.", strerror(errno));
    seat *seats = calloc((size_t)world_size, sizeof *seats);
    if (!seats)
        return out_of_memory(error);
    for (int32_t rank = 0; rank < world_size; rank++)
        seats[rank].channel.socket = -1;
    self->roster = (roster){seats, world_size, timeout};
    return LEVIN_OK;
}

void hub_seat(hub *self, int32_t rank, int socket, pid_t child)
{
    seat *taken = &self->roster.seats[rank];
    taken->channel.socket = socket;
    taken->state = SEAT_TAKEN;
    taken->child = child;
    watch(self, EPOLL_CTL_ADD, socket, (uint32_t)rank);
}

levin_status hub_listen(hub *self, const char *address, const hello *pass, int32_t *port,
                        levin_error *error)
{
    const uint32_t count = (uint32_t)self->roster.size + SPARE_GUESTS;
    self->guests = calloc(count, sizeof *self->guests);
    if (!self->guests)
        return out_of_memory(error);
    while (self->guest_count < count)
        self->guests[self->guest_count++].socket = -1;
    self->pass = *pass;
    LEVIN_TRY(socket_listen(address, port, &self->listener, error));
    watch(self, EPOLL_CTL_ADD, self->listener, listener_slot);
    return LEVIN_OK;
}

levin_status hub_start(hub *self, levin_error *error)
{
    self->started = self->reviewed = clock_seconds();
    LEVIN_TRY(thread_start_masked(&self->thread, serve, self, error));
    self->running = 1;
    return LEVIN_OK;
}

int hub_await(hub *self, double seconds, levin_status *status, levin_error *verdict)
{
    struct pollfd decision = {self->decision, POLLIN, 0};
    (void)poll(&decision, 1, (int)(seconds * 1000));
    if (!self->decided)
        return 0;
    *status = self->status;
    *verdict = self->verdict;
    return 1;
}

void hub_destroy(hub *self)
{
    if (!self)
        return;
    self->dismissed = 1;
    if (self->running)
        pthread_join(self->thread, NULL);
    for (int32_t rank = 0; rank < self->roster.size; rank++) {
        seat *each = &self->roster.seats[rank];
        stream_close(&each->channel);
        free(each->awaited);
        free(each->facts);
        free(each->last_words);
    }
    for (uint32_t index = 0; index < self->guest_count; index++)
        stream_close(&self->guests[index]);
    descriptor_close(&self->listener);
    descriptor_close(&self->events);
    descriptor_close(&self->decision);
    table_free(&self->values);
    free(self->roster.seats);
    free(self->guests);
    free(self);
}
