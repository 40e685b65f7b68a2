#include "plugins/callbacks/profiler/timeline.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

/* The total time of the spans of one name. Longer names are truncated. */
typedef struct total {
    char category[16], name[64];
    int background;
    int64_t calls, nanoseconds;
} total;

typedef struct trace_span {
    size_t total;
    int64_t begin, length;
} trace_span;

static size_t count_totals(const timeline *self)
{
    return self->totals.size / sizeof(total);
}

/* Finds or adds a span's total. Returns NULL if memory has run out. */
static total *find_total(timeline *self, const levin_span *span)
{
    total *totals = (total *)self->totals.data, fresh = {.background = span->background != 0};
    const size_t count = count_totals(self);
    for (size_t index = 0; index < count; index++)
        if (totals[index].background == fresh.background &&
            strncmp(totals[index].name, span->name, sizeof fresh.name - 1) == 0 &&
            strncmp(totals[index].category, span->category, sizeof fresh.category - 1) == 0)
            return &totals[index];
    (void)snprintf(fresh.category, sizeof fresh.category, "%s", span->category);
    (void)snprintf(fresh.name, sizeof fresh.name, "%s", span->name);
    levin_error ignored;
    if (buffer_append(&self->totals, &fresh, sizeof fresh, &ignored) != LEVIN_OK)
        return NULL;
    return (total *)self->totals.data + count;
}

void timeline_add(timeline *self, const levin_span *span)
{
    total *sum = find_total(self, span);
    if (!sum) {
        self->dropped++;
        return;
    }
    const int64_t begin = span->begin > self->origin ? span->begin : self->origin;
    const trace_span kept = {(size_t)(sum - (total *)self->totals.data), begin - self->origin,
                             span->end > begin ? span->end - begin : 0};
    sum->calls++;
    sum->nanoseconds += kept.length;
    levin_error ignored;
    if (self->spans.size / sizeof kept >= self->max_spans ||
        buffer_append(&self->spans, &kept, sizeof kept, &ignored) != LEVIN_OK)
        self->dropped++;
}

void timeline_free(timeline *self)
{
    buffer_free(&self->totals);
    buffer_free(&self->spans);
}

/* Sorts phases before operations before exchanges, and within each the longest first. */
static int report_order(const void *first, const void *second)
{
    const total *a = first, *b = second;
    const int category = strcmp(b->category, a->category);
    return category ? category
                    : (b->nanoseconds > a->nanoseconds) - (b->nanoseconds < a->nanoseconds);
}

static levin_status report_totals(const total *sorted, size_t count, int64_t elapsed, buffer *text,
                                  levin_error *error)
{
    for (const total *sum = sorted; sum < sorted + count; sum++) {
        if (sum == sorted || strcmp(sum->category, sum[-1].category) != 0)
            LEVIN_TRY(buffer_printf(text, error, "\n%-32s %10s %12s %10s %7s\n", sum->category,
                                    "calls", "total ms", "mean ms", "share"));
        const double milliseconds = (double)sum->nanoseconds * 1e-6;
        LEVIN_TRY(buffer_printf(text, error, "  %-30s %10" PRId64 " %12.3f %10.3f %6.1f%%%s\n",
                                sum->name, sum->calls, milliseconds,
                                milliseconds / (double)sum->calls,
                                100 * (double)sum->nanoseconds / (double)elapsed,
                                sum->background ? "  in the background" : ""));
    }
    return LEVIN_OK;
}

/* An exchange in the background is hidden except while the trainer thread waits for it. */
static levin_status report_overlap(const total *totals, size_t count, buffer *text,
                                   levin_error *error)
{
    double overlapped = 0, blocking = 0, waiting = 0;
    for (const total *sum = totals; sum < totals + count; sum++) {
        if (strcmp(sum->category, "exchange") != 0)
            continue;
        double *kind = sum->background                  ? &overlapped
                       : strcmp(sum->name, "wait") == 0 ? &waiting
                                                        : &blocking;
        *kind += (double)sum->nanoseconds * 1e-6;
    }
    const double all = overlapped + blocking,
                 hidden = overlapped > waiting ? overlapped - waiting : 0;
    if (all <= 0)
        return LEVIN_OK;
    return buffer_printf(text, error,
                         "\nExchanges took %.3f ms, of which %.3f ms (%.1f%%) were hidden behind "
                         "other work.\n",
                         all, hidden, 100 * hidden / all);
}

levin_status timeline_report(const timeline *self, int64_t elapsed, buffer *text,
                             levin_error *error)
{
    const size_t count = count_totals(self);
    if (count == 0)
        return LEVIN_OK;
    total *sorted = malloc(self->totals.size);
    if (!sorted)
        return out_of_memory(error);
    memcpy(sorted, self->totals.data, self->totals.size);
    qsort(sorted, count, sizeof *sorted, report_order);
    levin_status status = report_totals(sorted, count, elapsed, text, error);
    if (status == LEVIN_OK)
        status = report_overlap(sorted, count, text, error);
    free(sorted);
    return status;
}

static levin_status append_string(buffer *text, const char *string, levin_error *error)
{
    char quoted[512];
    json_t *value = json_string(string);
    /* Jansson returns NULL for text that is not UTF-8. */
    const size_t length = value ? json_dumpb(value, quoted, sizeof quoted, JSON_ENCODE_ANY) : 0;
    json_decref(value);
    if (length == 0 || length > sizeof quoted)
        return buffer_printf(text, error, "\"?\"");
    return buffer_append(text, quoted, length, error);
}

/* Chrome's format counts microseconds. */
static levin_status append_time(buffer *text, const char *key, int64_t nanoseconds,
                                levin_error *error)
{
    return buffer_printf(text, error, ",\"%s\":%" PRId64 ".%03d", key, nanoseconds / 1000,
                         (int)(nanoseconds % 1000));
}

levin_status timeline_trace(const timeline *self, int32_t rank, buffer *text, levin_error *error)
{
    static const char *const threads[] = {"trainer", "background"};
    LEVIN_TRY(buffer_printf(
        text, error,
        "{\"ph\":\"M\",\"name\":\"process_name\",\"pid\":%d,\"args\":{\"name\":\"rank %d\"}}", rank,
        rank));
    for (int thread = 0; thread < 2; thread++)
        LEVIN_TRY(buffer_printf(text, error,
                                ",\n{\"ph\":\"M\",\"name\":\"thread_name\",\"pid\":%d,\"tid\":%d,"
                                "\"args\":{\"name\":\"%s\"}}",
                                rank, thread, threads[thread]));
    for (size_t index = 0; index < self->spans.size / sizeof(trace_span); index++) {
        const trace_span *span = (const trace_span *)self->spans.data + index;
        const total *sum = (const total *)self->totals.data + span->total;
        LEVIN_TRY(buffer_printf(
            text, error, ",\n{\"ph\":\"X\",\"pid\":%d,\"tid\":%d,\"cat\":", rank, sum->background));
        LEVIN_TRY(append_string(text, sum->category, error));
        LEVIN_TRY(buffer_printf(text, error, ",\"name\":"));
        LEVIN_TRY(append_string(text, sum->name, error));
        LEVIN_TRY(append_time(text, "ts", span->begin, error));
        LEVIN_TRY(append_time(text, "dur", span->length, error));
        LEVIN_TRY(buffer_printf(text, error, "}"));
    }
    return LEVIN_OK;
}
