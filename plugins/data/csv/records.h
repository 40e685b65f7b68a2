/* Splits UTF-8 text into records of cells, and tracks their line numbers. */
#ifndef LEVIN_DATA_CSV_RECORDS_H
#define LEVIN_DATA_CSV_RECORDS_H

#include <levin/host.h>

#include <string.h>

#define CSV_MAX_COLUMNS 65536
#define CSV_MAX_RECORD (16 << 20) /* Bytes. */

typedef struct csv_file {
    const levin_host *host;
    const char *path;
    levin_bytes text;
    char separator;
} csv_file;

static inline int option_is(const csv_file *file, const char *name, const char *value)
{
    return strcmp(file->host->option(file->host, name)->text, value) == 0;
}

typedef struct record {
    int64_t line;
    const char *const *cells; /* Without their quotes, and without space at either end. */
    size_t count;
    size_t span;      /* Cells up to the last one that is not empty. */
    size_t nonempty;  /* Cells that are not empty. */
    levin_bytes rest; /* The text that follows. */
} record;

typedef levin_status (*record_visitor)(void *context, const record *row, levin_error *error);

/* Visits the first `limit` records that are not blank. */
levin_status records_read(const csv_file *file, int64_t limit, record_visitor visit, void *context,
                          levin_error *error);
/* Visits every record, including empty lines, which have no cells. */
levin_status records_read_all(const csv_file *file, record_visitor visit, void *context,
                              levin_error *error);

/* Fails with LEVIN_INVALID and "PATH, line N: " before the message. */
#define line_fail(file, line, error, ...)                                                          \
    (line_error_set((file), (line), (error), __VA_ARGS__), LEVIN_INVALID)
__attribute__((format(printf, 4, 5))) void
line_error_set(const csv_file *file, int64_t line, levin_error *error, const char *format, ...);

#endif
