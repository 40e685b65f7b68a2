/* Writes metrics.csv: a row per record, with a column for every metric seen so far.
 *
 * Rows are appended. Anything else, which is widening the header or dropping the rows that a
 * resumed run will write again, replaces the whole file at once. */
#include "plugins/common/plugin.h"
#include "sdk/support/cells.h"
#include "sdk/support/files.h"

#include <config.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <levin/logger.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define FIXED_HEADER "epoch,step"
enum { FIXED_COLUMNS = 2, FLOAT_DIGITS = 9, COPY_BYTES = 1 << 16 };

typedef struct csv_logger {
    const levin_host *host;
    char path[PATH_MAX];
    int descriptor;
    uint64_t size;
    int64_t rows;
    int64_t saved_rows; /* At the checkpoint that the run resumes from; -1 if unknown. */
    buffer header;      /* As in the file, without its line end. */
    size_t columns;
    buffer text;   /* Scratch. */
    buffer values; /* For each column, the record's levin_metric or NULL. */
} csv_logger;

/* Returns the comma or newline that ends the cell at `cell`, or `end`. */
static const char *cell_end(const char *cell, const char *end)
{
    for (int quoted = 0; cell < end && (quoted || (*cell != ',' && *cell != '\n')); cell++)
        quoted ^= *cell == '"';
    return cell;
}

/* Finds a metric's column, adding it to the header in memory if it is new. */
static levin_status find_column(csv_logger *self, const char *name, size_t *column,
                                levin_error *error)
{
    self->text.size = 0;
    LEVIN_TRY(cell_append_text(&self->text, name, error));
    const char *cell = self->header.data, *end = cell + self->header.size;
    for (*column = 0; *column < self->columns; ++*column) {
        const size_t length = (size_t)(cell_end(cell, end) - cell);
        if (length == self->text.size && memcmp(cell, self->text.data, length) == 0)
            return LEVIN_OK;
        cell += length + 1;
    }
    self->columns++;
    LEVIN_TRY(buffer_append(&self->header, ",", 1, error));
    return buffer_append(&self->header, self->text.data, self->text.size, error);
}

/* Rows of an existing file, and which of them to keep. */
typedef struct existing_rows {
    const char *next, *end;
    size_t columns;
    int64_t max_rows, last_step;
} existing_rows;

/* Returns the length of a line without the carriage return that a spreadsheet may have added. */
static size_t without_return(const char *line, size_t length)
{
    return length - (length > 0 && line[length - 1] == '\r');
}

/* Returns the length of the next row, or 0 if it is incomplete or past `last_step`. */
static size_t next_row_length(const existing_rows *old)
{
    const char *line_end = memchr(old->next, '\n', (size_t)(old->end - old->next));
    if (!line_end)
        return 0;
    const size_t length = (size_t)(line_end - old->next);
    const char *comma = memchr(old->next, ',', length);
    /* A machine that lost power may leave zeros where the last rows were. */
    if (!comma || memchr(old->next, '\0', length))
        return 0;
    return strtoll(comma + 1, NULL, 10) <= old->last_step ? length : 0;
}

static levin_status copy_rows(csv_logger *self, existing_rows *old, staged_file *file,
                              levin_error *error)
{
    buffer *text = &self->text;
    text->size = 0;
    LEVIN_TRY(buffer_printf(text, error, "%s\n", self->header.data));
    for (self->rows = 0; self->rows < old->max_rows && old->next; self->rows++) {
        const size_t length = next_row_length(old);
        if (length == 0)
            break;
        LEVIN_TRY(buffer_append(text, old->next, without_return(old->next, length), error));
        for (size_t column = old->columns; column < self->columns; column++)
            LEVIN_TRY(buffer_append(text, ",", 1, error));
        LEVIN_TRY(buffer_append(text, "\n", 1, error));
        old->next += length + 1;
        if (text->size >= COPY_BYTES) {
            LEVIN_TRY(staged_file_write(file, text->data, text->size, error));
            text->size = 0;
        }
    }
    return staged_file_write(file, text->data, text->size, error);
}

/* Skips the file's header, and adopts it unless the logger already has metric columns. */
static levin_status read_header(csv_logger *self, existing_rows *old, levin_error *error)
{
    const int has_bom = old->end - old->next >= 3 && memcmp(old->next, "\xef\xbb\xbf", 3) == 0;
    const char *start = old->next + (has_bom ? 3 : 0), *stop = start;
    for (old->columns = 1; (stop = cell_end(stop, old->end)) < old->end && *stop == ','; stop++)
        old->columns++;
    const size_t length = without_return(start, (size_t)(stop - start));
    if (stop == old->end || length < strlen(FIXED_HEADER) || memchr(start, '\0', length) ||
        memcmp(start, FIXED_HEADER, strlen(FIXED_HEADER)) != 0)
        return levin_fail(error, LEVIN_INVALID,
                          "cannot continue %s: it does not start with the columns epoch and step. "
                          "Move it away.",
                          self->path);
    old->next = stop + 1;
    if (self->columns > FIXED_COLUMNS)
        return LEVIN_OK;
    self->columns = old->columns;
    self->header.size = 0;
    return buffer_append(&self->header, start, length, error);
}

static levin_status replace_file(csv_logger *self, existing_rows *old, levin_error *error)
{
    /* The run's folder may have been moved. */
    LEVIN_TRY(path_join(self->path, self->host->run->directory, "metrics.csv", error));
    staged_file file = {0};
    levin_status status = old->next ? read_header(self, old, error) : LEVIN_OK;
    if (status == LEVIN_OK)
        status = staged_file_open(&file, self->path, error);
    if (status == LEVIN_OK)
        status = copy_rows(self, old, &file, error);
    if (status == LEVIN_OK)
        status = staged_file_commit(&file, NULL, error);
    if (status == LEVIN_OK) {
        if (self->descriptor >= 0)
            close(self->descriptor);
        self->size = file.size;
        self->descriptor = open(self->path, O_RDWR | O_CLOEXEC);
        if (self->descriptor < 0)
            status = file_fail(error, LEVIN_FAILED, "write", self->path);
    }
    staged_file_close(&file);
    return status;
}

/* Rewrites the file with the current header and at most `max_rows` rows, up to `last_step`. */
static levin_status rewrite(csv_logger *self, int64_t max_rows, int64_t last_step,
                            levin_error *error)
{
    existing_rows old = {.max_rows = max_rows, .last_step = last_step};
    const off_t size = self->descriptor < 0 ? 0 : lseek(self->descriptor, 0, SEEK_END);
    if (size <= 0)
        return replace_file(self, &old, error);
    void *mapped = mmap(NULL, (size_t)size, PROT_READ, MAP_PRIVATE, self->descriptor, 0);
    if (mapped == MAP_FAILED)
        return file_fail(error, LEVIN_FAILED, "read", self->path);
    old.next = mapped;
    old.end = old.next + size;
    const levin_status status = replace_file(self, &old, error);
    munmap(mapped, (size_t)size);
    return status;
}

static levin_status open_log(void *opaque, levin_error *error)
{
    csv_logger *self = opaque;
    const levin_run *run = self->host->run;
    LEVIN_TRY(path_join(self->path, run->directory, "metrics.csv", error));
    self->descriptor = open(self->path, O_RDWR | O_CLOEXEC);
    if (self->descriptor < 0 && errno != ENOENT)
        return file_fail(error, LEVIN_FAILED, "write", self->path);
    if (run->command != LEVIN_COMMAND_FIT)
        return rewrite(self, INT64_MAX, INT64_MAX, error);
    const int64_t max_rows = self->saved_rows >= 0 ? self->saved_rows
                             : run->step > 0       ? INT64_MAX
                                                   : 0;
    return rewrite(self, max_rows, run->step, error);
}

/* Sorts a record's metrics into `values`, by column. */
static levin_status assign_columns(csv_logger *self, const levin_record *record, levin_error *error)
{
    const levin_metric *const none = NULL;
    self->values.size = 0;
    for (size_t column = 0; column < self->columns + record->count; column++)
        LEVIN_TRY(buffer_append(&self->values, &none, sizeof(levin_metric *), error));
    for (uint32_t index = 0; index < record->count; index++) {
        size_t column = 0;
        LEVIN_TRY(find_column(self, record->metrics[index].name, &column, error));
        ((const levin_metric **)self->values.data)[column] = &record->metrics[index];
    }
    return LEVIN_OK;
}

static levin_status write_record(void *opaque, const levin_record *record, levin_error *error)
{
    csv_logger *self = opaque;
    const size_t columns = self->columns;
    LEVIN_TRY(assign_columns(self, record, error));
    if (self->columns > columns)
        LEVIN_TRY(rewrite(self, INT64_MAX, INT64_MAX, error));

    buffer *row = &self->text;
    row->size = 0;
    LEVIN_TRY(buffer_printf(row, error, "%" PRId64 ",%" PRId64, record->epoch, record->step));
    for (size_t column = FIXED_COLUMNS; column < self->columns; column++) {
        const levin_metric *metric = ((const levin_metric **)self->values.data)[column];
        LEVIN_TRY(buffer_append(row, ",", 1, error));
        if (metric && metric->weight != 0)
            LEVIN_TRY(cell_append_number(row, metric->value, FLOAT_DIGITS, error));
    }
    LEVIN_TRY(buffer_append(row, "\n", 1, error));
    LEVIN_TRY(file_write(self->descriptor, self->path, self->size, row->data, row->size, error));
    self->size += row->size;
    self->rows++;
    return LEVIN_OK;
}

static levin_status flush(void *opaque, levin_error *error)
{
    const csv_logger *self = opaque;
    if (fdatasync(self->descriptor) != 0)
        return file_fail(error, LEVIN_FAILED, "write", self->path);
    return LEVIN_OK;
}

static levin_status save_state(void *opaque, const levin_sink *sink, levin_error *error)
{
    const csv_logger *self = opaque;
    return sink->write(sink->context, &self->rows, sizeof self->rows, error);
}

static levin_status load_state(void *opaque, levin_bytes state, levin_error *error)
{
    csv_logger *self = opaque;
    (void)error;
    if (state.size == sizeof self->saved_rows)
        memcpy(&self->saved_rows, state.data, sizeof self->saved_rows);
    return LEVIN_OK;
}

static levin_status create(const levin_host *host, void **created, levin_error *error)
{
    csv_logger *self = *created = calloc(1, sizeof *self);
    if (!self)
        return out_of_memory(error);
    self->host = host;
    self->descriptor = -1;
    self->saved_rows = -1;
    self->columns = FIXED_COLUMNS;
    return buffer_printf(&self->header, error, FIXED_HEADER);
}

static void destroy(void *opaque)
{
    csv_logger *self = opaque;
    if (self->descriptor >= 0)
        close(self->descriptor);
    buffer_free(&self->header);
    buffer_free(&self->text);
    buffer_free(&self->values);
    free(self);
}

static const levin_logger table = {
    .struct_size = sizeof table, .open = open_log, .write = write_record, .flush = flush};

DEFINE_PLUGIN(table, .create = create, .destroy = destroy, .save_state = save_state,
              .load_state = load_state);

LEVIN_PLUGIN(plugin, LEVIN_KIND_LOGGER, "csv", "", PACKAGE_VERSION, 0,
             "A table of metrics, in metrics.csv");
