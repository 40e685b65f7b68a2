/* One rank's spans: totals by name for the report, and the first `max_spans` for the trace. */
#ifndef LEVIN_CALLBACKS_TIMELINE_H
#define LEVIN_CALLBACKS_TIMELINE_H

#include "sdk/support/buffer.h"

#include <levin/host.h>

/* A timeline starts zeroed, except for `max_spans` and `origin`. */
typedef struct timeline {
    size_t max_spans;
    int64_t origin; /* The trace's time 0. */
    buffer totals, spans;
    int64_t dropped; /* Spans that the trace lacks. */
} timeline;

void timeline_add(timeline *self, const levin_span *span);
void timeline_free(timeline *self);

/* Appends tables of where the `elapsed` nanoseconds went. */
levin_status timeline_report(const timeline *self, int64_t elapsed, buffer *text,
                             levin_error *error);
/* Appends events of Chrome's trace format, with commas between; there is always at least one. */
levin_status timeline_trace(const timeline *self, int32_t rank, buffer *text, levin_error *error);

#endif
