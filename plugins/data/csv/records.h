/* Splits UTF-8 text into records of cells, by RFC 4180, and tracks their line numbers. */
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
    char separator; /* A space stands for any run of spaces and tabs. */
    /* If not 0, the records after this line start with a row name, which is dropped. */
    int64_t row_names_after;
} csv_file;

static inline int option_is(const csv_file *file, const char *name, const char *value)
{
    return strcmp(file->host->option(file->host, name)->text, value) == 0;
}

typedef struct record {
    int64_t line;
    int starts_quoted;
    const char *const *cells; /* Without their quotes, and without space at either end. */
    size_t count;             /* 0 for an empty line. */
    size_t span;              /* Cells up to the last one that is not empty. */
    size_t nonempty;          /* Cells that are not empty. */
    levin_bytes rest;         /* The text that follows. */
} record;

typedef levin_status (*record_visitor)(void *context, const record *row, levin_error *error);

/* Visits the records in order, until `limit` of them have had a cell that is not empty. */
levin_status records_read(const csv_file *file, int64_t limit, record_visitor visit, void *context,
                          levin_error *error);

/* Fails with LEVIN_INVALID and "PATH, line N: " before the message. */
#define line_fail(file, line, error, format, ...)                                                  \
    levin_fail(error, LEVIN_INVALID, "%.400s, line %lld: " format, (file)->path,                   \
               (long long)(line), ##__VA_ARGS__)
/* Says a note or a warning, with "PATH: " before it. */
#define file_say(file, level, format, ...)                                                         \
    levin_say((file)->host, level, "%.400s: " format, (file)->path, __VA_ARGS__)

#endif
