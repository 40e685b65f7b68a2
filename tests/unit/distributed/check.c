#include "tests/unit/distributed/rank.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define GUARD 64

/* Small whole numbers, whose sums are exact in any order and any type. */
static double given(int32_t rank, int64_t index, uint32_t round)
{
    return (double)(((uint32_t)index * 2654435761U + (uint32_t)rank * 40503U * 65537U + round) %
                    251);
}

static void put(void *data, int32_t type, int64_t index, double value)
{
    if (type == LEVIN_F32)
        ((float *)data)[index] = (float)value;
    else if (type == LEVIN_F64)
        ((double *)data)[index] = value;
    else if (type == LEVIN_I32)
        ((int32_t *)data)[index] = (int32_t)value;
    else
        ((uint8_t *)data)[index] = (uint8_t)value;
}

static double take(const void *data, int32_t type, int64_t index)
{
    if (type == LEVIN_F32)
        return ((const float *)data)[index];
    if (type == LEVIN_F64)
        return ((const double *)data)[index];
    return type == LEVIN_I32 ? ((const int32_t *)data)[index] : ((const uint8_t *)data)[index];
}

/* Below zero where the result is undefined. */
static double expected(const levin_group *ranks, const levin_exchange *exchange, int64_t index,
                       uint32_t round)
{
    if (exchange->kind == LEVIN_BROADCAST)
        return given(exchange->root, index, round);
    const int32_t owner = (int32_t)(index * ranks->size / exchange->count);
    if (exchange->kind == LEVIN_GATHER && ranks->rank != exchange->root)
        return given(ranks->rank, index, round);
    if (exchange->kind == LEVIN_GATHER || exchange->kind == LEVIN_ALL_GATHER)
        return given(owner, index, round);
    if (exchange->kind == LEVIN_REDUCE_SCATTER && owner != ranks->rank)
        return -1;
    double sum = 0;
    for (int32_t rank = 0; rank < ranks->size; rank++)
        sum += given(rank, index, round);
    return sum;
}

static levin_status check_one(const levin_group *ranks, const levin_exchange *exchange,
                              uint32_t round, levin_error *error)
{
    char *data = exchange->data, *end = data + exchange->count * levin_type_size(exchange->type);
    memset(data - GUARD, 0x5a, GUARD);
    memset(end, 0x5a, GUARD);
    for (int64_t index = 0; index < exchange->count; index++)
        put(data, exchange->type, index, given(ranks->rank, index, round));
    uint64_t ticket = 0;
    LEVIN_TRY(ranks->start(ranks, exchange, &ticket, error));
    LEVIN_TRY(ranks->wait(ranks, ticket, error));
    for (int64_t index = 0; index < exchange->count; index++) {
        const double wanted = expected(ranks, exchange, index, round);
        if (wanted >= 0 && take(data, exchange->type, index) != wanted)
            return levin_fail(error, LEVIN_FAILED,
                              "kind %d, type %d, root %d: rank %d has %g, not %g, at %" PRId64
                              " of %" PRId64,
                              exchange->kind, exchange->type, exchange->root, ranks->rank,
                              take(data, exchange->type, index), wanted, index, exchange->count);
    }
    for (int index = 0; index < GUARD; index++)
        if (data[-1 - index] != 0x5a || end[index] != 0x5a)
            return levin_fail(error, LEVIN_FAILED, "kind %d wrote outside its %" PRId64 " numbers",
                              exchange->kind, exchange->count);
    return LEVIN_OK;
}

static levin_status check_sizes(const levin_group *ranks, char *memory, int64_t longest,
                                uint32_t *round, levin_error *error)
{
    static const int64_t parts[] = {0, 1, 7, 33, 128, 513, 1031, 40009};
    for (size_t size = 0; size < LEVIN_COUNT(parts) && parts[size] <= longest; size++) {
        for (int32_t kind = LEVIN_ALL_REDUCE; kind <= LEVIN_BROADCAST; kind++) {
            const uint32_t draw = ++*round * 2654435761U >> 8;
            const int whole = kind == LEVIN_ALL_REDUCE || kind == LEVIN_BROADCAST;
            levin_exchange exchange = {sizeof exchange, kind};
            exchange.type = LEVIN_F32 + (int32_t)(draw % (kind <= LEVIN_REDUCE_SCATTER ? 2 : 4));
            exchange.root = (int32_t)(draw / 4 % (uint32_t)ranks->size);
            exchange.count = parts[size] * ranks->size;
            if (whole && exchange.count > 0)
                exchange.count -= ranks->size - 1;
            /* Neither aligned to a vector, nor at the same offset on every rank. */
            exchange.data = memory + GUARD + ranks->rank % 3 * 8;
            LEVIN_TRY(check_one(ranks, &exchange, *round, error));
        }
    }
    return LEVIN_OK;
}

levin_status rank_check_exchanges(rank_client *client, int64_t longest, levin_error *error)
{
    const levin_group *ranks = client->table;
    const size_t size = (size_t)(longest * ranks->size * 8 + 3 * GUARD);
    void *allocated = NULL;
    LEVIN_TRY(ranks->allocate(ranks, size, &allocated, error));
    char *own = malloc(size);
    if (!own)
        return out_of_memory(error);
    char *const memories[] = {allocated, own, ranks->rank % 2 ? own : allocated};
    levin_status status = LEVIN_OK;
    uint32_t round = 0;
    for (size_t index = 0; status == LEVIN_OK && index < LEVIN_COUNT(memories); index++)
        status = check_sizes(ranks, memories[index], longest, &round, error);
    free(own);
    return status;
}
