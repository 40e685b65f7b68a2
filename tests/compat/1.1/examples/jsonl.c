/* Writes metrics.jsonl in the run's folder: one JSON object per record.
 *
 *     levin fit --plugin-dir=. --logger=csv,jsonl
 */
#include <errno.h>
#include <inttypes.h>
#include <levin/logger.h>
#include <locale.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct jsonl {
    const levin_host *host;
    locale_t plain; /* A program may have set a locale that writes 0,5. */
    FILE *file;
    int64_t kept; /* Bytes that the log had at the checkpoint from which this run resumes. */
} jsonl;

static levin_status outcome(const jsonl *self, int succeeded, levin_error *error)
{
    if (succeeded)
        return LEVIN_OK;
    return levin_fail(error, LEVIN_FAILED, "cannot write metrics.jsonl in %s: %s.",
                      self->host->run->directory, strerror(errno));
}

static levin_status open_file(void *opaque, levin_error *error)
{
    jsonl *self = opaque;
    char path[4096];
    (void)snprintf(path, sizeof path, "%s/metrics.jsonl", self->host->run->directory);
    self->file = fopen(path, "ae");
    if (!self->file || self->host->run->command != LEVIN_COMMAND_FIT ||
        ftello(self->file) <= self->kept)
        return outcome(self, self->file != NULL, error);
    return outcome(self,
                   ftruncate(fileno(self->file), self->kept) == 0 &&
                       fseeko(self->file, 0, SEEK_END) == 0,
                   error);
}

static void write_metric(FILE *file, const levin_metric *metric)
{
    fputs(", \"", file);
    for (const char *letter = metric->name; *letter; letter++) {
        const int is_special = (unsigned char)*letter < ' ' || strchr("\"\\", *letter);
        fprintf(file, is_special ? "\\u%04x" : "%c", *letter);
    }
    /* JSON has no word for NaN or infinity. */
    if (isfinite(metric->value))
        fprintf(file, "\": %.9g", metric->value);
    else
        fputs("\": null", file);
}

static levin_status write_line(void *opaque, const levin_record *record, levin_error *error)
{
    const jsonl *self = opaque;
    locale_t before = uselocale(self->plain);
    fprintf(self->file, "{\"epoch\": %" PRId64 ", \"step\": %" PRId64, record->epoch, record->step);
    for (uint32_t i = 0; i < record->count; i++)
        if (record->metrics[i].weight > 0)
            write_metric(self->file, &record->metrics[i]);
    fputs("}\n", self->file);
    uselocale(before);
    /* Each line is flushed whole, for readers such as `tail -f`. */
    return outcome(self, fflush(self->file) == 0, error);
}

static levin_status sync_file(void *opaque, levin_error *error)
{
    const jsonl *self = opaque;
    return outcome(self, fdatasync(fileno(self->file)) == 0, error);
}

static levin_status save_length(void *opaque, const levin_sink *sink, levin_error *error)
{
    const jsonl *self = opaque;
    const int64_t length = self->file ? ftello(self->file) : self->kept;
    return sink->write(sink->context, &length, sizeof length, error);
}

static levin_status load_length(void *opaque, levin_bytes state, levin_error *error)
{
    jsonl *self = opaque;
    if (state.size != sizeof self->kept)
        return levin_fail(error, LEVIN_INVALID, "the checkpoint's state for jsonl is damaged.");
    memcpy(&self->kept, state.data, state.size);
    return LEVIN_OK;
}

static levin_status create(const levin_host *host, void **created, levin_error *error)
{
    jsonl *self = *created = calloc(1, sizeof *self);
    if (!self || !(self->plain = newlocale(LC_ALL_MASK, "C", (locale_t)0)))
        return levin_fail(error, LEVIN_NO_MEMORY, "out of memory.");
    self->host = host;
    return LEVIN_OK;
}

static void destroy(void *opaque)
{
    jsonl *self = opaque;
    if (self->plain)
        freelocale(self->plain);
    if (self->file)
        (void)fclose(self->file);
    free(self);
}

static const levin_logger table = {
    .struct_size = sizeof table, .open = open_file, .write = write_line, .flush = sync_file};

static const levin_plugin plugin = {.struct_size = sizeof plugin,
                                    .table = &table,
                                    .create = create,
                                    .destroy = destroy,
                                    .save_state = save_length,
                                    .load_state = load_length};

LEVIN_PLUGIN(plugin, LEVIN_KIND_LOGGER, "jsonl", "", "1.0", 0, "A JSON object per line");
