/* Writes TensorBoard's event files: checksummed records, each an Event in protocol buffers' wire
 * format. The few fields needed are encoded here, which spares every user that library.
 *
 * Each run of the command starts a file of its own, as TensorBoard expects. */
#include "plugins/common/plugin.h"
#include "sdk/support/buffer.h"
#include "sdk/support/files.h"

#include <config.h>
#include <endian.h>
#include <fcntl.h>
#include <levin/logger.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

/* A field's key is its number times 8, plus how its value is written. */
enum { VARINT = 0, FIXED64 = 1, BYTES = 2, FIXED32 = 5 };
enum {
    EVENT_WALL_TIME = 1 * 8 + FIXED64,
    EVENT_STEP = 2 * 8 + VARINT,
    EVENT_FILE_VERSION = 3 * 8 + BYTES,
    EVENT_SUMMARY = 5 * 8 + BYTES,
    EVENT_SESSION_LOG = 7 * 8 + BYTES,
    SUMMARY_VALUE = 1 * 8 + BYTES,
    VALUE_TAG = 1 * 8 + BYTES,
    VALUE_SIMPLE = 2 * 8 + FIXED32,
    VALUE_TENSOR = 8 * 8 + BYTES,
    VALUE_METADATA = 9 * 8 + BYTES,
    SESSION_STATUS = 1 * 8 + VARINT,
    METADATA_PLUGIN_DATA = 1 * 8 + BYTES,
    PLUGIN_NAME = 1 * 8 + BYTES,
    PLUGIN_CONTENT = 2 * 8 + BYTES,
    /* The hparams plugin's content: a map from names to google.protobuf.Value. */
    CONTENT_SESSION_START = 3 * 8 + BYTES,
    START_HPARAM = 1 * 8 + BYTES,
    ENTRY_KEY = 1 * 8 + BYTES,
    ENTRY_VALUE = 2 * 8 + BYTES,
    HPARAM_NUMBER = 2 * 8 + FIXED64,
    HPARAM_TEXT = 3 * 8 + BYTES
};
enum { SESSION_START = 1 };

typedef struct event_writer {
    const levin_host *host;
    char path[PATH_MAX];
    int descriptor;
    uint64_t size;
    buffer value, summary, event, record; /* Scratch, from the innermost message outwards. */
    buffer hparams;                       /* Waits for the file to be opened. */
} event_writer;

static levin_status put_varint(buffer *to, uint64_t number, levin_error *error)
{
    unsigned char bytes[10];
    size_t count = 0;
    for (; number > 0x7f; number >>= 7)
        bytes[count++] = (unsigned char)(number | 0x80);
    bytes[count++] = (unsigned char)number;
    return buffer_append(to, bytes, count, error);
}

static levin_status put_fixed(buffer *to, uint64_t bits, size_t size, levin_error *error)
{
    const uint64_t little = htole64(bits);
    return buffer_append(to, &little, size, error);
}

static levin_status put_double(buffer *to, int key, double number, levin_error *error)
{
    const union {
        double number;
        uint64_t bits;
    } value = {number};
    LEVIN_TRY(put_varint(to, (uint64_t)key, error));
    return put_fixed(to, value.bits, sizeof value.bits, error);
}

static levin_status put_bytes(buffer *to, int key, const void *data, size_t size,
                              levin_error *error)
{
    LEVIN_TRY(put_varint(to, (uint64_t)key, error));
    LEVIN_TRY(put_varint(to, size, error));
    return buffer_append(to, data, size, error);
}

static levin_status put_text(buffer *to, int key, const char *text, levin_error *error)
{
    return put_bytes(to, key, text, strlen(text), error);
}

/* Makes a message the only field of a new one. */
static levin_status nest(buffer *message, int key, levin_error *error)
{
    buffer inner = *message;
    *message = (buffer){0};
    const levin_status status = put_bytes(message, key, inner.data, inner.size, error);
    buffer_free(&inner);
    return status;
}

/* CRC-32C, rotated and offset as the record format demands. */
static uint32_t masked_crc32c(const buffer *bytes)
{
    uint32_t crc = UINT32_MAX;
    for (size_t index = 0; index < bytes->size; index++) {
        crc ^= (unsigned char)bytes->data[index];
        for (int bit = 0; bit < 8; bit++)
            crc = (crc >> 1) ^ (crc & 1 ? 0x82f63b78 : 0);
    }
    crc = ~crc;
    return ((crc >> 15) | (crc << 17)) + 0xa282ead8;
}

static levin_status write_event(event_writer *self, int64_t step, int key, const void *data,
                                size_t size, levin_error *error)
{
    buffer *event = &self->event, *record = &self->record;
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    event->size = record->size = 0;
    LEVIN_TRY(
        put_double(event, EVENT_WALL_TIME, (double)now.tv_sec + (double)now.tv_nsec * 1e-9, error));
    LEVIN_TRY(put_varint(event, EVENT_STEP, error));
    LEVIN_TRY(put_varint(event, (uint64_t)step, error));
    LEVIN_TRY(put_bytes(event, key, data, size, error));

    LEVIN_TRY(put_fixed(record, event->size, sizeof(uint64_t), error));
    LEVIN_TRY(put_fixed(record, masked_crc32c(record), sizeof(uint32_t), error));
    LEVIN_TRY(buffer_append(record, event->data, event->size, error));
    LEVIN_TRY(put_fixed(record, masked_crc32c(event), sizeof(uint32_t), error));
    LEVIN_TRY(
        file_write(self->descriptor, self->path, self->size, record->data, record->size, error));
    self->size += record->size;
    return LEVIN_OK;
}

static levin_status add_scalar(event_writer *self, const char *name, double number,
                               levin_error *error)
{
    const union {
        float number;
        uint32_t bits;
    } scalar = {(float)number};
    self->value.size = 0;
    LEVIN_TRY(put_text(&self->value, VALUE_TAG, name, error));
    LEVIN_TRY(put_varint(&self->value, VALUE_SIMPLE, error));
    LEVIN_TRY(put_fixed(&self->value, scalar.bits, sizeof scalar.bits, error));
    return put_bytes(&self->summary, SUMMARY_VALUE, self->value.data, self->value.size, error);
}

static levin_status write_record(void *opaque, const levin_record *record, levin_error *error)
{
    event_writer *self = opaque;
    self->summary.size = 0;
    LEVIN_TRY(add_scalar(self, "epoch", (double)record->epoch, error));
    for (uint32_t index = 0; index < record->count; index++)
        if (record->metrics[index].weight != 0)
            LEVIN_TRY(
                add_scalar(self, record->metrics[index].name, record->metrics[index].value, error));
    return write_event(self, record->step, EVENT_SUMMARY, self->summary.data, self->summary.size,
                       error);
}

static levin_status note_hyperparameters(void *opaque, const levin_hyperparameter *list,
                                         uint32_t count, levin_error *error)
{
    /* An empty vector of floats, since every summary must have a value. */
    static const char no_tensor[] = {8, 1, 18, 2, 18, 0};
    event_writer *self = opaque;
    buffer *entry = &self->value, *all = &self->hparams;
    for (const levin_hyperparameter *each = list; each < list + count; each++) {
        entry->size = 0;
        LEVIN_TRY(isnan(each->number) ? put_text(entry, HPARAM_TEXT, each->text, error)
                                      : put_double(entry, HPARAM_NUMBER, each->number, error));
        LEVIN_TRY(nest(entry, ENTRY_VALUE, error));
        LEVIN_TRY(put_text(entry, ENTRY_KEY, each->name, error));
        LEVIN_TRY(put_bytes(all, START_HPARAM, entry->data, entry->size, error));
    }
    LEVIN_TRY(nest(all, CONTENT_SESSION_START, error));
    LEVIN_TRY(nest(all, PLUGIN_CONTENT, error));
    LEVIN_TRY(put_text(all, PLUGIN_NAME, "hparams", error));
    LEVIN_TRY(nest(all, METADATA_PLUGIN_DATA, error));
    LEVIN_TRY(nest(all, VALUE_METADATA, error));
    LEVIN_TRY(put_text(all, VALUE_TAG, "_hparams_/session_start_info", error));
    LEVIN_TRY(put_bytes(all, VALUE_TENSOR, no_tensor, sizeof no_tensor, error));
    return nest(all, SUMMARY_VALUE, error);
}

static levin_status open_log(void *opaque, levin_error *error)
{
    static const char version[] = "brain.Event:2", start[] = {SESSION_STATUS, SESSION_START};
    event_writer *self = opaque;
    const levin_run *run = self->host->run;
    /* TensorBoard reads a folder's files in the order of their names. */
    struct timespec now;
    char name[64];
    clock_gettime(CLOCK_REALTIME, &now);
    (void)snprintf(name, sizeof name, "events.out.tfevents.%010lld.%09ld.levin",
                   (long long)now.tv_sec, now.tv_nsec);
    LEVIN_TRY(path_join(self->path, run->directory, name, error));
    self->descriptor = open(self->path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (self->descriptor < 0)
        return file_fail(error, LEVIN_FAILED, "write", self->path);
    LEVIN_TRY(write_event(self, 0, EVENT_FILE_VERSION, version, strlen(version), error));
    if (self->hparams.size > 0)
        LEVIN_TRY(
            write_event(self, 0, EVENT_SUMMARY, self->hparams.data, self->hparams.size, error));
    if (run->command != LEVIN_COMMAND_FIT)
        return LEVIN_OK;
    /* Tells TensorBoard to drop what an earlier run logged from this step on. */
    return write_event(self, run->step + 1, EVENT_SESSION_LOG, start, sizeof start, error);
}

static levin_status flush(void *opaque, levin_error *error)
{
    const event_writer *self = opaque;
    if (fdatasync(self->descriptor) != 0)
        return file_fail(error, LEVIN_FAILED, "write", self->path);
    return LEVIN_OK;
}

DEFINE_CREATE(event_writer, .host = host, .descriptor = -1)

static void destroy(void *opaque)
{
    event_writer *self = opaque;
    if (self->descriptor >= 0)
        close(self->descriptor);
    buffer_free(&self->value);
    buffer_free(&self->summary);
    buffer_free(&self->event);
    buffer_free(&self->record);
    buffer_free(&self->hparams);
    free(self);
}

static const levin_logger table = {.struct_size = sizeof table,
                                   .open = open_log,
                                   .write = write_record,
                                   .flush = flush,
                                   .hyperparameters = note_hyperparameters};

DEFINE_PLUGIN(table, .create = create, .destroy = destroy);

LEVIN_PLUGIN(plugin, LEVIN_KIND_LOGGER, "tensorboard", "", PACKAGE_VERSION, 0,
             "Scalars and hyperparameters in TensorBoard's event files");
