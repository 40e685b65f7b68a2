/* A collective is run by ranks on this machine, and its results are compared with exact sums. */
#include "core/cli/check_plugin/check.h"
#include "sdk/support/clock.h"

#include <levin/random.h>
#include <stdatomic.h>
#include <string.h>

enum { MAX_RANKS = 3, MAX_ENTRIES = 64, LARGE_PART = 100003, UNDEFINED = -1 };

/* A key-value store for the rendezvous, in memory that the ranks share. */
typedef struct memory_store {
    atomic_int count;
    struct {
        atomic_int ready;
        char key[256];
        uint64_t size;
        char value[4096];
    } entries[MAX_ENTRIES];
    uint64_t digests[MAX_RANKS];
} memory_store;

static memory_store *store;

static levin_status store_set(const levin_peers *peers, const char *key, levin_bytes value,
                              levin_error *error)
{
    (void)peers;
    const int index = atomic_fetch_add(&store->count, 1);
    EXPECT(index < MAX_ENTRIES && value.size <= sizeof store->entries[0].value,
           "it sets more than a few small values to meet.");
    (void)snprintf(store->entries[index].key, sizeof store->entries[0].key, "%s", key);
    if (value.size > 0)
        memcpy(store->entries[index].value, value.data, value.size);
    store->entries[index].size = value.size;
    atomic_store(&store->entries[index].ready, 1);
    return LEVIN_OK;
}

static levin_status store_get(const levin_peers *peers, const char *key, void *value,
                              uint64_t *size, levin_error *error)
{
    (void)peers;
    for (;; clock_sleep(0.001))
        for (int i = MAX_ENTRIES - 1; i >= 0; i--) {
            if (!atomic_load(&store->entries[i].ready) || strcmp(store->entries[i].key, key) != 0)
                continue;
            EXPECT(store->entries[i].size <= *size, "the value of '%s' does not fit.", key);
            *size = store->entries[i].size;
            memcpy(value, store->entries[i].value, *size);
            return LEVIN_OK;
        }
}

static levin_status make_store(check_env *self, levin_error *error)
{
    (void)self, (void)error;
    store = check_alloc(sizeof *store);
    return LEVIN_OK;
}

static levin_status join(check_env *self, instance **collective, levin_error *error)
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
                          store_set,
                          store_get};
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

/* A rank's inputs are small integers, whose sums are exact in any order. */
static int input_of(int32_t rank, int64_t index)
{
    return (int)(levin_random((uint64_t)rank, (uint64_t)index) % 250);
}

static int expected_at(const levin_exchange *exchange, const levin_run *run, int64_t index)
{
    const int32_t owner = (int32_t)(index * run->world_size / exchange->count);
    if (exchange->kind == LEVIN_BROADCAST)
        return input_of(exchange->root, index);
    if (exchange->kind == LEVIN_GATHER && run->rank != exchange->root)
        return UNDEFINED;
    if (exchange->kind == LEVIN_GATHER || exchange->kind == LEVIN_ALL_GATHER)
        return input_of(owner, index);
    if (exchange->kind == LEVIN_REDUCE_SCATTER && owner != run->rank)
        return UNDEFINED;
    int sum = 0;
    for (int32_t rank = 0; rank < run->world_size; rank++)
        sum += input_of(rank, index);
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
        put(exchange, i, input_of(run->rank, i));
    LEVIN_TRY(perform(collective, exchange, error));
    for (int64_t i = 0; i <= exchange->count; i++) {
        /* The element past the end must be left alone. */
        const int expected =
            i < exchange->count ? expected_at(exchange, run, i) : input_of(run->rank, i);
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

static levin_status try_rounding(const check_env *self, const instance *collective, float *values,
                                 levin_error *error)
{
    const levin_exchange sum = {sizeof sum, LEVIN_ALL_REDUCE, LEVIN_F32, 0, values, LARGE_PART};
    for (uint64_t i = 0; i < LARGE_PART; i++)
        values[i] = levin_random_uniform((uint64_t)self->run.rank, i) / 3;
    LEVIN_TRY(perform(collective, &sum, error));
    uint64_t *digest = &store->digests[self->run.rank];
    for (uint64_t i = 0; i < LARGE_PART; i++) {
        uint32_t bits = 0;
        memcpy(&bits, &values[i], sizeof bits);
        *digest = levin_random(*digest, bits);
    }
    check_barrier(self);
    EXPECT(*digest == store->digests[0],
           "its all-reduce rounds otherwise than rank 0's, so replicas would drift apart.");
    return LEVIN_OK;
}

static levin_status exchange_all(check_env *self, levin_error *error)
{
    const uint64_t size = (MAX_RANKS * LARGE_PART + 2) * sizeof(double);
    instance *collective = NULL;
    LEVIN_TRY(join(self, &collective, error));
    const levin_collective *table = collective->table;
    void *memory = check_alloc(size);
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
static levin_status exchange_alone(check_env *self, const instance *collective,
                                   levin_status expected, levin_error *error)
{
    const levin_exchange sum = {sizeof sum, LEVIN_ALL_REDUCE, LEVIN_F32, 0, check_alloc(64), 16};
    const levin_status status = self->run.rank == 0 ? perform(collective, &sum, error) : expected;
    EXPECT(status == expected, "an exchange that the other rank misses gives status %d, not %d.",
           status, expected);
    check_barrier(self);
    return LEVIN_OK;
}

static levin_status miss_deadline(check_env *self, levin_error *error)
{
    instance *collective = NULL;
    LEVIN_TRY(join(self, &collective, error));
    self->run.timeout = 0.1;
    return exchange_alone(self, collective, LEVIN_TIMEOUT, error);
}

static levin_status abort_job(check_env *self, levin_error *error)
{
    instance *collective = NULL;
    self->run.timeout = 2 * self->time_limit;
    LEVIN_TRY(join(self, &collective, error));
    check_barrier(self);
    if (self->run.rank == 1) {
        clock_sleep(0.02);
        check_abort_job(self);
    }
    return exchange_alone(self, collective, LEVIN_ABORTED, error);
}

static levin_status exchanges(check_env *self, levin_error *error)
{
    for (int32_t ranks = MAX_RANKS; ranks > 0; ranks--) {
        LEVIN_TRY(make_store(self, error));
        LEVIN_TRY(check_ranks(self, ranks, exchange_all, error));
    }
    return LEVIN_OK;
}

const check collective_checks[] = {
    {"gets every kind of exchange right, on one to three ranks", exchanges},
    {"stops waiting after `run->timeout`", miss_deadline, .prepare = make_store, .ranks = 2},
    {"stops waiting when the host's `check` fails", abort_job, .prepare = make_store, .ranks = 2},
    {"trains to one process's weights", check_same_weights, SMALL_MLP,
     "--strategy=ddp_fully_sharded --devices=2"},
    {0},
};
