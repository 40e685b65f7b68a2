/* Reports where rank 0's time went, and writes all ranks' spans as one Chrome trace. */
#include "plugins/callbacks/profiler/timeline.h"
#include "plugins/common/plugin.h"
#include "sdk/support/clock.h"
#include "sdk/support/files.h"

#include <config.h>
#include <levin/callback.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

typedef struct profiler {
    const levin_host *host;
    pthread_mutex_t lock; /* Spans come from other threads, also while an event is handled. */
    int recording;
    timeline spans;
    buffer text;
} profiler;

static void on_span(void *opaque, const levin_span *span)
{
    profiler *self = opaque;
    pthread_mutex_lock(&self->lock);
    if (self->recording)
        timeline_add(&self->spans, span);
    pthread_mutex_unlock(&self->lock);
}

static void set_recording(profiler *self, int recording)
{
    pthread_mutex_lock(&self->lock);
    self->recording = recording;
    pthread_mutex_unlock(&self->lock);
}

static levin_status write_report(profiler *self, int64_t elapsed, levin_error *error)
{
    const levin_run *run = self->host->run;
    buffer *text = &self->text;
    char path[PATH_MAX];
    text->size = 0;
    LEVIN_TRY(buffer_printf(text, error, "Profile of rank 0 of %d, over %.3f s\n", run->world_size,
                            (double)elapsed * 1e-9));
    LEVIN_TRY(timeline_report(&self->spans, elapsed, text, error));
    (void)fputs(text->data, stderr);
    if (!run->directory)
        return LEVIN_OK;
    LEVIN_TRY(path_join(path, run->directory, "profile.txt", error));
    return file_replace(path, text->data, text->size, error);
}

static levin_status fill_trace(staged_file *file, const levin_bytes *ranks, int32_t count,
                               levin_error *error)
{
    static const char head[] = "{\"displayTimeUnit\":\"ms\",\"traceEvents\":[\n", tail[] = "\n]}\n";
    for (int32_t rank = 0; rank < count; rank++) {
        const char *before = rank == 0 ? head : ",\n";
        LEVIN_TRY(staged_file_write(file, before, strlen(before), error));
        LEVIN_TRY(staged_file_write(file, ranks[rank].data, ranks[rank].size, error));
    }
    LEVIN_TRY(staged_file_write(file, tail, strlen(tail), error));
    return staged_file_commit(file, NULL, error);
}

static levin_status write_trace(const profiler *self, const levin_bytes *ranks, levin_error *error)
{
    const levin_host *host = self->host;
    const char *path = host->option(host, "trace")->text;
    char inside[PATH_MAX];
    if (!path && !host->run->directory)
        return LEVIN_OK;
    if (!path) {
        LEVIN_TRY(path_join(inside, host->run->directory, "trace.json", error));
        path = inside;
    }
    staged_file file = {0};
    levin_status status = staged_file_open(&file, path, error);
    if (status == LEVIN_OK)
        status = fill_trace(&file, ranks, host->run->world_size, error);
    staged_file_close(&file);
    if (status == LEVIN_OK)
        levin_say(host, LEVIN_NOTE, "the trace is in %s%s", path,
                  self->spans.dropped ? ", as far as --profiler.max-spans allows." : "");
    return status;
}

static levin_status finish(profiler *self, levin_error *error)
{
    const levin_host *host = self->host;
    const levin_bytes *ranks = NULL;
    set_recording(self, 0);
    if (host->run->rank == 0)
        LEVIN_TRY(write_report(self, clock_nanoseconds() - self->spans.origin, error));
    self->text.size = 0;
    LEVIN_TRY(timeline_trace(&self->spans, host->run->rank, &self->text, error));
    LEVIN_TRY(host->gather(host, (levin_bytes){self->text.data, self->text.size}, &ranks, error));
    return ranks ? write_trace(self, ranks, error) : LEVIN_OK;
}

static levin_status on_event(void *opaque, const levin_event *event, levin_error *error)
{
    profiler *self = opaque;
    if (event->kind == LEVIN_EVENT_START) {
        /* Machines' clocks differ, but all ranks start at about the same moment. */
        self->spans.origin = clock_nanoseconds();
        set_recording(self, 1);
    }
    return event->kind == LEVIN_EVENT_END ? finish(self, error) : LEVIN_OK;
}

DEFINE_CREATE(profiler, .host = host, .lock = PTHREAD_MUTEX_INITIALIZER,
              .spans.max_spans = (size_t)host->option(host, "max-spans")->integer)

static void destroy(void *opaque)
{
    profiler *self = opaque;
    timeline_free(&self->spans);
    buffer_free(&self->text);
    free(self);
}

static const levin_option options[] = {
    {"trace", LEVIN_OPTION_PATH, NULL,
     "Where to write the Chrome trace (default: trace.json in the run's folder)", NULL},
    {"max-spans", LEVIN_OPTION_INTEGER, "100000",
     "How many spans of each rank the trace takes; the report counts all", "[0,)"},
};

static const levin_callback table = {
    .struct_size = sizeof table, .event = on_event, .span = on_span};

DEFINE_PLUGIN(table, WITH_OPTIONS(options), .create = create, .destroy = destroy);

LEVIN_PLUGIN(plugin, LEVIN_KIND_CALLBACK, "profiler", "", PACKAGE_VERSION, 0,
             "Time by phase, operation and exchange, and a Chrome trace");
