/* A store for tasks that have MPI and no address to meet at. A value is sent to every task when it
 * is set, and each keeps its own table. */
#include "plugins/common/mpi_runtime.h"
#include "plugins/common/plugin.h"
#include "sdk/support/buffer.h"
#include "sdk/support/clock.h"
#include "sdk/support/table.h"

#include <config.h>
#include <levin/store.h>
#include <stdlib.h>

typedef struct mpi_store {
    const levin_host *host;
    MPI_Comm tasks;
    int size;
    byte_table values;
} mpi_store;

static levin_status open_store(void *opaque, const levin_store_address *where, levin_error *error)
{
    mpi_store *self = opaque;
    self->size = where->size;
    LEVIN_TRY(mpi_start(self->host, where->rank, where->size, error));
    return mpi_communicator(self->host, NULL, self->size, &self->tasks, error);
}

/* A message is a key, a zero byte, and the value. */
static levin_status receive(mpi_store *self, MPI_Message *message, char *bytes, int size,
                            levin_error *error)
{
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_TRY(MPI_Imrecv, bytes, size, MPI_CHAR, message, &request);
    LEVIN_TRY(mpi_wait(self->host, &request, NULL, error));
    const size_t key_size = strnlen(bytes, (size_t)size - 1);
    return table_set(&self->values, (levin_bytes){bytes, key_size},
                     (levin_bytes){bytes + key_size + 1, (size_t)size - key_size - 1}, error);
}

static levin_status receive_pending(mpi_store *self, levin_error *error)
{
    for (;;) {
        int found = 0;
        int size = 0;
        MPI_Message message;
        MPI_Status envelope;
        MPI_TRY(MPI_Improbe, MPI_ANY_SOURCE, 0, self->tasks, &found, &message, &envelope);
        if (!found)
            return LEVIN_OK;
        MPI_TRY(MPI_Get_count, &envelope, MPI_CHAR, &size);
        char *bytes = calloc((size_t)size, 1);
        if (!bytes)
            return out_of_memory(error);
        const levin_status status = receive(self, &message, bytes, size, error);
        free(bytes);
        LEVIN_TRY(status);
    }
}

/* MPI moves nothing once this task stops calling it, so the sends are synchronous: they end when
 * each task has taken its copy, in a get or a set of its own. */
static levin_status send_to_all(mpi_store *self, const buffer *message, MPI_Request *requests,
                                levin_error *error)
{
    for (int rank = 0; rank < self->size; rank++)
        MPI_TRY(MPI_Issend, message->data, (int)message->size, MPI_CHAR, rank, 0, self->tasks,
                &requests[rank]);
    stopwatch waited = {0};
    levin_status status = LEVIN_OK;
    for (int rank = 0; rank < self->size; rank++) {
        int done = 0;
        while (status == LEVIN_OK && !done && stopwatch_read(&waited) < self->host->run->timeout) {
            status = receive_pending(self, error);
            if (status == LEVIN_OK)
                status = self->host->check(self->host, error);
            MPI_Test(&requests[rank], &done, MPI_STATUS_IGNORE);
            if (!done)
                clock_sleep(0.0005);
        }
        if (done)
            continue;
        /* An aborted wait marks MPI as abandoned, since the sends are still pending. */
        const _Atomic int aborted = 1;
        levin_error ignored;
        if (mpi_wait(self->host, &requests[rank], &aborted, &ignored) == LEVIN_OK)
            continue;
        return status != LEVIN_OK
                   ? status
                   : levin_fail(error, LEVIN_TIMEOUT, "task %d did not arrive within %g s.", rank,
                                self->host->run->timeout);
    }
    return status;
}

static levin_status set(void *opaque, const char *key, levin_bytes value, levin_error *error)
{
    mpi_store *self = opaque;
    if (value.size > 1 << 20)
        return levin_fail(error, LEVIN_FAILED, "the value of %s is larger than 1 MiB.", key);
    buffer message = {0};
    MPI_Request *requests = calloc((size_t)self->size, sizeof(MPI_Request));
    levin_status status =
        requests ? buffer_append(&message, key, strlen(key) + 1, error) : out_of_memory(error);
    if (status == LEVIN_OK)
        status = buffer_append(&message, value.data, value.size, error);
    if (status == LEVIN_OK)
        status = send_to_all(self, &message, requests, error);
    free(requests);
    buffer_free(&message);
    return status;
}

static levin_status get(void *opaque, const char *key, double seconds, const levin_sink *sink,
                        levin_error *error)
{
    mpi_store *self = opaque;
    stopwatch waited = {0};
    for (;;) {
        LEVIN_TRY(receive_pending(self, error));
        const levin_bytes *value = table_get(&self->values, bytes_of_text(key));
        if (value)
            return sink->write(sink->context, value->data, value->size, error);
        LEVIN_TRY(self->host->check(self->host, error));
        if (stopwatch_read(&waited) >= seconds)
            return levin_fail(error, LEVIN_TIMEOUT, "no task has set %s.", key);
        clock_sleep(0.0005);
    }
}

DEFINE_CREATE(mpi_store, .host = host, .tasks = MPI_COMM_NULL)

static void destroy(void *opaque)
{
    mpi_store *self = opaque;
    if (self->tasks != MPI_COMM_NULL && !mpi_is_abandoned())
        MPI_Comm_free(&self->tasks);
    table_free(&self->values);
    free(self);
}

static const levin_store store = {sizeof store, open_store, set, get, NULL};
DEFINE_PLUGIN(store, .create = create, .destroy = destroy);

LEVIN_PLUGIN(plugin, LEVIN_KIND_STORE, "mpi", "", PACKAGE_VERSION, 0,
             "Tasks meet through MPI itself");
