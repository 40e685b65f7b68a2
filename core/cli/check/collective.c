/* A collective is tried by ranks on this machine, against sums that are worked out here. */
#include "core/cli/check/check.h"
#include "sdk/support/clock.h"

#include <levin/random.h>
#include <stdatomic.h>
#include <string.h>

enum { MAX_RANKS = 3, MAX_NOTICES = 64, LARGE_PART = 100003, UNDEFINED = -1 };

/* The ranks' means to meet, in memory that they share. */
typedef struct notice_board {
    atomic_int count;
    struct {
        atomic_int ready;
        char key[256];
        uint64_t size;
        char value[4096];
    } notices[MAX_NOTICES];
    uint64_t digests[MAX_RANKS];
} notice_board;

static notice_board *board;

static levin_status post(const levin_peers *peers, const char *key, levin_bytes value,
                         levin_error *error)
{
    (void)peers;
    const int index = atomic_fetch_add(&board->count, 1);
    EXPECT(index < MAX_NOTICES && value.size <= sizeof board->notices[0].value,
           "it sets more than a few small values to meet.");
    (void)snprintf(board->notices[index].key, sizeof board->notices[0].key, "%s", key);
    if (value.size > 0)
        memcpy(board->notices[index].value, value.data, value.size);
    board->notices[index].size = value.size;
    atomic_store(&board->notices[index].ready, 1);
    return LEVIN_OK;
}

static levin_status fetch(const levin_peers *peers, const char *key, void *value, uint64_t *size,
                          levin_error *error)
{
    (void)peers;
    for (;; clock_sleep(0.001))
        for (int i = MAX_NOTICES - 1; i >= 0; i--) {
            if (!atomic_load(&board->notices[i].ready) || strcmp(board->notices[i].key, key) != 0)
                continue;
            EXPECT(board->notices[i].size <= *size, "the value of '%s' does not fit.", key);
            *size = board->notices[i].size;
            memcpy(value, board->notices[i].value, *size);
            return LEVIN_OK;
        }
}

static levin_status run_ranks(subject *self, int32_t ranks, check_body body, levin_error *error)
{
    board = check_memory(sizeof *board);
    return check_ranks(self, ranks, body, error);
}

static levin_status join(subject *self, instance **collective, levin_error *error)
{
    static const int32_t job_ranks[MAX_RANKS] = {0, 1, 2};
    static levin_peers peers;
    static device host;
    instance *cpu = NULL;
    LEVIN_TRY(check_create(self, collective, error));
    const levin_collective *table = (*collective)->table;
    if (table->flags & LEVIN_COLLECTIVE_ON_DEVICE)
        return levin_fail(error, CHECK_SKIPPED, "it works on a device, and these ranks have none.");
    LEVIN_TRY(check_open_cpu(self, &cpu, &host, error));
    peers = (levin_peers){sizeof peers,
                          self->run.rank,
                          self->run.world_size,
                          job_ranks,
                          1,
                          0,
                          "127.0.0.1",
                          &host.table,
                          post,
                          fetch};
    if (table->suits((*collective)->self, &peers, error) != LEVIN_OK)
        return CHECK_SKIPPED;
    check_barrier(self);
    return table->open((*collective)->self, &peers, error);
}

static levin_status perform(const instance *collective, const levin_exchange *exchange,
                            levin_error *error)
{
    return ((const levin_collective *)collective->table)
        ->exchange(collective->self, exchange, error);
}

/* Small whole numbers, whose sums are exact in any order. */
static int given_by(int32_t rank, int64_t index)
{
    return (int)(levin_random((uint64_t)rank, (uint64_t)index) % 250);
}

static int expected_at(const levin_exchange *exchange, const levin_run *run, int64_t index)
{
    const int32_t owner = (int32_t)(index * run->world_size / exchange->count);
    if (exchange->kind == LEVIN_BROADCAST)
        return given_by(exchange->root, index);
    if (exchange->kind == LEVIN_GATHER && run->rank != exchange->root)
        return UNDEFINED;
    if (exchange->kind == LEVIN_GATHER || exchange->kind == LEVIN_ALL_GATHER)
        return given_by(owner, index);
    if (exchange->kind == LEVIN_REDUCE_SCATTER && owner != run->rank)
        return UNDEFINED;
    int sum = 0;
    for (int32_t rank = 0; rank < run->world_size; rank++)
        sum += given_by(rank, index);
    return sum;
}

static void put(const levin_exchange *exchange, int64_t index, int value)
{
    if (exchange->type == LEVIN_F32)
        ((float *)exchange->data)[index] = (float)value;
    else if (exchange->type == LEVIN_F64)
        ((double *)exchange->data)[index] = value;
    else
        ((uint8_t *)exchange->data)[index] = (uint8_t)value;
}

static double value_at(const levin_exchange *exchange, int64_t index)
{
    if (exchange->type == LEVIN_U8)
        return ((const uint8_t *)exchange->data)[index];
    return exchange->type == LEVIN_F32 ? ((const float *)exchange->data)[index]
                                       : ((const double *)exchange->data)[index];
}

static levin_status try_exchange(const instance *collective, const levin_exchange *exchange,
                                 levin_error *error)
{
    static const char *const names[] = {"",           "all-reduce", "reduce-scatter",
                                        "all-gather", "gather",     "broadcast"};
    const levin_run *run = collective->host.run;
    for (int64_t i = 0; i <= exchange->count; i++)
        put(exchange, i, given_by(run->rank, i));
    LEVIN_TRY(perform(collective, exchange, error));
    for (int64_t i = 0; i <= exchange->count; i++) {
        /* The element past the end must be left alone. */
        const int expected =
            i < exchange->count ? expected_at(exchange, run, i) : given_by(run->rank, i);
        EXPECT(expected == UNDEFINED || value_at(exchange, i) == expected,
               "after a%s %s of %lld elements of type %d with root %d, element %lld is %g, not %d.",
               names[exchange->kind][0] == 'a' ? "n" : "", names[exchange->kind],
               (long long)exchange->count, exchange->type, exchange->root, (long long)i,
               value_at(exchange, i), expected);
    }
    return LEVIN_OK;
}

static levin_status try_kinds(const instance *collective, void *memory, int64_t part,
                              levin_error *error)
{
    const int32_t size = collective->host.run->world_size;
    for (int32_t kind = LEVIN_ALL_REDUCE; kind <= LEVIN_BROADCAST; kind++) {
        const int sums = kind == LEVIN_ALL_REDUCE || kind == LEVIN_REDUCE_SCATTER;
        const int whole = kind == LEVIN_ALL_REDUCE || kind == LEVIN_BROADCAST;
        levin_exchange exchange = {sizeof exchange,    kind, LEVIN_F32, 0, memory,
                                   part * size + whole};
        LEVIN_TRY(try_exchange(collective, &exchange, error));
        exchange.type = sums ? LEVIN_F64 : LEVIN_U8;
        exchange.root = kind >= LEVIN_GATHER ? size - 1 : 0;
        LEVIN_TRY(try_exchange(collective, &exchange, error));
    }
    return LEVIN_OK;
}

static levin_status try_rounding(const subject *self, const instance *collective, float *values,
                                 levin_error *error)
{
    const levin_exchange sum = {sizeof sum, LEVIN_ALL_REDUCE, LEVIN_F32, 0, values, LARGE_PART};
    for (uint64_t i = 0; i < LARGE_PART; i++)
        values[i] = levin_random_uniform((uint64_t)self->run.rank, i) / 3;
    LEVIN_TRY(perform(collective, &sum, error));
    uint64_t *digest = &board->digests[self->run.rank];
    for (uint64_t i = 0; i < LARGE_PART; i++) {
        uint32_t bits = 0;
        memcpy(&bits, &values[i], sizeof bits);
        *digest = levin_random(*digest, bits);
    }
    check_barrier(self);
    EXPECT(*digest == board->digests[0],
           "its all-reduce rounds otherwise than rank 0's, so replicas would drift apart.");
    return LEVIN_OK;
}

static levin_status exchange_all(subject *self, levin_error *error)
{
    const uint64_t size = (MAX_RANKS * LARGE_PART + 2) * sizeof(double);
    instance *collective = NULL;
    LEVIN_TRY(join(self, &collective, error));
    const levin_collective *table = collective->table;
    void *memory = check_memory(size);
    LEVIN_TRY(try_kinds(collective, memory, 1, error));
    LEVIN_TRY(try_kinds(collective, memory, LARGE_PART, error));
    if (table->allocate) {
        LEVIN_TRY(table->allocate(collective->self, size, &memory, error));
        EXPECT((uintptr_t)memory % 64 == 0, "`allocate` does not align to 64 bytes.");
        LEVIN_TRY(try_kinds(collective, memory, LARGE_PART, error));
    }
    LEVIN_TRY(try_rounding(self, collective, memory, error));
    instance_destroy(collective);
    return LEVIN_OK;
}

/* Rank 1 stays alive, and takes no part. */
static levin_status exchange_alone(subject *self, const instance *collective, levin_status expected,
                                   levin_error *error)
{
    const levin_exchange sum = {sizeof sum, LEVIN_ALL_REDUCE, LEVIN_F32, 0, check_memory(64), 16};
    const levin_status status = self->run.rank == 0 ? perform(collective, &sum, error) : expected;
    EXPECT(status == expected, "an exchange that the other rank misses gives status %d, not %d.",
           status, expected);
    check_barrier(self);
    return LEVIN_OK;
}

static levin_status outwait(subject *self, levin_error *error)
{
    instance *collective = NULL;
    LEVIN_TRY(join(self, &collective, error));
    self->run.timeout = 0.1;
    return exchange_alone(self, collective, LEVIN_TIMEOUT, error);
}

static levin_status lose_job(subject *self, levin_error *error)
{
    instance *collective = NULL;
    self->run.timeout = 2 * self->time_limit;
    LEVIN_TRY(join(self, &collective, error));
    check_barrier(self);
    if (self->run.rank == 1) {
        clock_sleep(0.02);
        check_lose_job(self);
    }
    return exchange_alone(self, collective, LEVIN_ABORTED, error);
}

static levin_status exchanges(subject *self, levin_error *error)
{
    for (int32_t ranks = MAX_RANKS; ranks > 0; ranks--)
        LEVIN_TRY(run_ranks(self, ranks, exchange_all, error));
    return LEVIN_OK;
}

static levin_status times_out(subject *self, levin_error *error)
{
    return run_ranks(self, 2, outwait, error);
}

static levin_status gives_up(subject *self, levin_error *error)
{
    return run_ranks(self, 2, lose_job, error);
}

static levin_status trains(subject *self, levin_error *error)
{
    return check_same_weights(self, SMALL_MLP, "--strategy=ddp_fully_sharded --devices=2", "",
                              error);
}

const check collective_checks[] = {
    {"gets every kind of exchange right, on one to three ranks", exchanges},
    {"stops waiting after `run->timeout`", times_out},
    {"stops waiting when the host's `check` fails", gives_up},
    {"trains to one process's weights", trains},
    {0},
};
