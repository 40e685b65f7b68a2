/* A logger that writes a line of text per record to @NAME@.log in the run's folder.
 *
 *     levin fit --logger=csv,@NAME@
 *
 * <levin/logger.h> explains the slots, and has two more for a tracking service: `hyperparameters`
 * and `finish`. */
#include <errno.h>
#include <inttypes.h>
#include <levin/logger.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct logger {
    const levin_host *host;
    FILE *file;
    int64_t saved_size; /* How long the log was at the checkpoint that this run resumes. */
    char path[4096];
} logger;

static levin_status cannot_write(const logger *self, levin_error *error)
{
    return levin_fail(error, LEVIN_FAILED, "cannot write %.800s: %s.", self->path, strerror(errno));
}

static levin_status open_log(void *opaque, levin_error *error)
{
    logger *self = opaque;
    const levin_run *run = self->host->run;
    (void)snprintf(self->path, sizeof self->path, "%s/@NAME@.log", run->directory);
    self->file = fopen(self->path, "ae");
    if (!self->file)
        return cannot_write(self, error);
    /* Records after the checkpoint are dropped, since the resumed run writes them again. */
    if (run->command == LEVIN_COMMAND_FIT && ftell(self->file) > self->saved_size &&
        (ftruncate(fileno(self->file), self->saved_size) != 0 || fseek(self->file, 0, SEEK_END)))
        return cannot_write(self, error);
    return LEVIN_OK;
}

static levin_status write_record(void *opaque, const levin_record *record, levin_error *error)
{
    const logger *self = opaque;
    fprintf(self->file, "epoch %" PRId64 ", step %" PRId64 ":", record->epoch, record->step);
    for (uint32_t i = 0; i < record->count; i++)
        if (record->metrics[i].weight > 0)
            fprintf(self->file, " %s=%g", record->metrics[i].name, record->metrics[i].value);
    return fputc('\n', self->file) == EOF ? cannot_write(self, error) : LEVIN_OK;
}

static levin_status flush(void *opaque, levin_error *error)
{
    const logger *self = opaque;
    if (fflush(self->file) != 0 || fsync(fileno(self->file)) != 0)
        return cannot_write(self, error);
    return LEVIN_OK;
}

static levin_status save_state(void *opaque, const levin_sink *sink, levin_error *error)
{
    const logger *self = opaque;
    const int64_t size = self->file ? ftell(self->file) : 0;
    return sink->write(sink->context, &size, sizeof size, error);
}

static levin_status load_state(void *opaque, levin_bytes state, levin_error *error)
{
    logger *self = opaque;
    if (state.size != sizeof self->saved_size)
        return levin_fail(error, LEVIN_INVALID, "the checkpoint's state for @NAME@ is damaged.");
    memcpy(&self->saved_size, state.data, sizeof self->saved_size);
    return LEVIN_OK;
}

static levin_status create(const levin_host *host, void **created, levin_error *error)
{
    logger *self = *created = calloc(1, sizeof *self);
    if (!self)
        return levin_fail(error, LEVIN_NO_MEMORY, "out of memory.");
    self->host = host;
    return LEVIN_OK;
}

static void destroy(void *opaque)
{
    logger *self = opaque;
    if (self->file)
        (void)fclose(self->file);
    free(self);
}

static const levin_logger table = {
    .struct_size = sizeof table, .open = open_log, .write = write_record, .flush = flush};

static const levin_plugin plugin = {.struct_size = sizeof plugin,
                                    .table = &table,
                                    .create = create,
                                    .destroy = destroy,
                                    .save_state = save_state,
                                    .load_state = load_state};

LEVIN_PLUGIN(plugin, LEVIN_KIND_LOGGER, "@NAME@", "", "0.1", 0, "A line of text per record");
