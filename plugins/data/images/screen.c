#include "plugins/data/images/screen.h"

#include "plugins/data/images/image.h"
#include "sdk/support/integers.h"
#include "sdk/support/plural.h"
#include "sdk/support/threads.h"

#include <inttypes.h>
#include <stdatomic.h>

enum { MAX_THREADS = 64, MOST_NAMED = 10, ANNOUNCED_FILES = 10000 };

typedef struct screening {
    const levin_host *host;
    const char *root, *names;
    image_file *files; /* A broken one's `folder` becomes -1. */
    int64_t count, max_pixels;
    _Atomic int64_t next;
} screening;

typedef struct worker {
    screening *job;
    pthread_t thread;
    levin_status status;
    levin_error error;
} worker;

static levin_status try_file(const screening *job, image *decoder, int64_t index,
                             levin_error *error)
{
    char path[PATH_MAX];
    pixel_view view;
    LEVIN_TRY(walk_path(path, job->root, job->names + job->files[index].name, error));
    LEVIN_TRY(image_open(decoder, path, job->max_pixels, error));
    return image_decode(decoder, (region){0, 0, decoder->width, decoder->height}, &view, error);
}

static void *work(void *context)
{
    worker *self = context;
    screening *job = self->job;
    image decoder = {0};
    for (int64_t index; self->status == LEVIN_OK && (index = job->next++) < job->count;) {
        self->status = try_file(job, &decoder, index, &self->error);
        if (self->status == LEVIN_INVALID)
            job->files[index].folder = -1;
        if (self->status == LEVIN_INVALID || self->status == LEVIN_OK)
            self->status = job->host->check(job->host, &self->error);
    }
    job->next = job->count;
    image_free(&decoder);
    return NULL;
}

static levin_status mark_broken(screening *job, levin_error *error)
{
    /* The machine's other ranks are waiting, so their threads are free. */
    const levin_run *run = job->host->run;
    const int64_t wanted = min_i64((int64_t)run->threads * run->local_size, MAX_THREADS);
    worker workers[MAX_THREADS] = {{job}};
    int64_t started = 1;
    for (; started < wanted; started++) {
        worker *next = &workers[started];
        next->job = job;
        if (thread_start_masked(&next->thread, work, next, error) != LEVIN_OK)
            break;
    }
    work(&workers[0]);
    for (int64_t i = 1; i < started; i++)
        pthread_join(workers[i].thread, NULL);
    for (int64_t i = 0; i < started; i++)
        if (workers[i].status != LEVIN_OK)
            return levin_fail(error, workers[i].status, "%s", workers[i].error.message);
    return LEVIN_OK;
}

/* The file is decoded again for its message, so that the warnings come in order. */
static void warn(const screening *job, int64_t index)
{
    image decoder = {0};
    levin_error cause;
    if (try_file(job, &decoder, index, &cause) != LEVIN_OK)
        job->host->say(job->host, LEVIN_WARNING, cause.message);
    image_free(&decoder);
}

levin_status screen_images(const levin_host *host, const char *root, file_list *list,
                           levin_error *error)
{
    screening job = {host,
                     root,
                     list->names.data,
                     (image_file *)(void *)list->files.data,
                     (int64_t)(list->files.size / sizeof(image_file)),
                     host->option(host, "max-pixels")->integer};
    if (job.count >= ANNOUNCED_FILES)
        levin_say(host, LEVIN_NOTE, "decoding %" PRId64 " images of %s to find the broken ones",
                  job.count, root);
    LEVIN_TRY(mark_broken(&job, error));
    int64_t kept = 0;
    for (int64_t i = 0; i < job.count; i++)
        if (job.files[i].folder >= 0)
            job.files[kept++] = job.files[i];
        else if (i - kept < MOST_NAMED)
            warn(&job, i);
    list->files.size = (size_t)kept * sizeof(image_file);
    if (kept < job.count)
        levin_say(host, LEVIN_WARNING,
                  "%s: skipped %" PRId64 " of %" PRId64 " image%s (--data.skip-broken).", root,
                  job.count - kept, job.count, plural(job.count));
    return LEVIN_OK;
}
