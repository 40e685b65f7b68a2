/* A store is tried by three ranks on the loopback address. */
#include "core/cli/check_plugin/check.h"
#include "sdk/support/files.h"

#include <levin/store.h>
#include <netinet/in.h>
#include <string.h>
#include <unistd.h>

enum { RANKS = 3, VALUE_SIZE = 3000 };

static int32_t port; /* Chosen before the ranks start. */

static levin_status choose_port(check_env *self, levin_error *error)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    const int probe = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(probe, (struct sockaddr *)&address, size) != 0 ||
        getsockname(probe, (struct sockaddr *)&address, &size) != 0)
        return file_fail(error, LEVIN_FAILED, "find", "a free port");
    close(probe);
    port = ntohs(address.sin_port);
    /* A store that keeps files must write them into the scratch folder. */
    return chdir(self->folder) == 0 ? LEVIN_OK
                                    : file_fail(error, LEVIN_FAILED, "enter", self->folder);
}

static levin_status open_store(check_env *self, instance **store, levin_error *error)
{
    const int32_t rank = self->run.rank;
    const levin_store_address address = {sizeof address, rank, RANKS, rank == 0, "127.0.0.1", port};
    LEVIN_TRY(check_create(self, store, error));
    const levin_status status =
        ((const levin_store *)(*store)->table)->open((*store)->self, &address, error);
    /* Those two statuses mean that the store needs a launcher or a server. */
    return status == LEVIN_UNSUPPORTED || status == LEVIN_INVALID ? CHECK_SKIPPED : status;
}

static levin_status set(const instance *store, const char *key, const void *data, uint64_t size,
                        levin_error *error)
{
    return ((const levin_store *)store->table)
        ->set(store->self, key, (levin_bytes){data, size}, error);
}

static levin_status get(const instance *store, const char *key, double seconds, buffer *value,
                        levin_error *error)
{
    const levin_sink sink = buffer_sink(value);
    value->size = 0;
    return ((const levin_store *)store->table)->get(store->self, key, seconds, &sink, error);
}

static levin_status expect_value(const instance *store, const char *key, const void *data,
                                 uint64_t size, levin_error *error)
{
    buffer value = {0};
    LEVIN_TRY(get(store, key, store->host.run->timeout, &value, error));
    EXPECT(value.size == size && (size == 0 || memcmp(value.data, data, size) == 0),
           "the %zu bytes read from '%s' are not the %llu that were set last.", value.size, key,
           (unsigned long long)size);
    return LEVIN_OK;
}

static void make_entry(int32_t rank, char key[32], unsigned char value[VALUE_SIZE])
{
    (void)snprintf(key, 32, "levin/check/%d", rank);
    for (int i = 0; i < VALUE_SIZE; i++)
        value[i] = (unsigned char)(i + rank);
}

static levin_status exchange_values(check_env *self, levin_error *error)
{
    instance *store = NULL;
    char key[32];
    unsigned char value[VALUE_SIZE];
    LEVIN_TRY(open_store(self, &store, error));
    make_entry(self->run.rank, key, value);
    LEVIN_TRY(set(store, key, "old", 3, error));
    LEVIN_TRY(set(store, key, value, sizeof value, error));
    LEVIN_TRY(expect_value(store, key, value, sizeof value, error));
    check_barrier(self);
    for (int32_t rank = 0; rank < RANKS; rank++) {
        make_entry(rank, key, value);
        LEVIN_TRY(expect_value(store, key, value, sizeof value, error));
    }
    check_barrier(self);
    instance_destroy(store);
    return LEVIN_OK;
}

static levin_status wait_for_values(check_env *self, levin_error *error)
{
    instance *store = NULL;
    buffer value = {0};
    LEVIN_TRY(open_store(self, &store, error));
    levin_status status = get(store, "late", 0.05, &value, error);
    EXPECT(status == LEVIN_TIMEOUT, "`get` of a missing key gives status %d, not LEVIN_TIMEOUT.",
           status);
    check_barrier(self);
    if (self->run.rank == RANKS - 1) {
        usleep(20000);
        LEVIN_TRY(set(store, "late", "here", 4, error));
    }
    LEVIN_TRY(expect_value(store, "late", "here", 4, error));
    check_barrier(self);
    check_abort_job(self);
    status = get(store, "never", 2 * self->time_limit, &value, error);
    EXPECT(status != LEVIN_OK, "`get` finds a key that nobody set.");
    check_barrier(self);
    return LEVIN_OK;
}

const check store_checks[] = {
    {"gives every rank the bytes that were set last", exchange_values, .prepare = choose_port,
     .ranks = RANKS},
    {"waits for a key until it is set, time is up or the host's `check` fails", wait_for_values,
     .prepare = choose_port, .ranks = RANKS},
    {0},
};
