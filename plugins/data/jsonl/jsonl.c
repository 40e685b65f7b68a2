/* JSON Lines of texts, prompts with completions, chats or labelled texts, through the tokenizer. */
#include "plugins/common/plugin.h"
#include "plugins/data/jsonl/classes.h"
#include "sdk/support/plural.h"

#include <config.h>
#include <inttypes.h>
#include <stdlib.h>

typedef struct jsonl_source {
    data_source source;
    class_list classes;
} jsonl_source;

typedef struct jsonl_dataset {
    line_settings settings;
    token_samples samples;
} jsonl_dataset;

static int64_t jsonl_length(void *self, void *handle, int64_t index)
{
    (void)self;
    return token_samples_length(&((const jsonl_dataset *)handle)->samples, index);
}

static levin_status jsonl_fill(void *self, void *handle, const levin_batch *batch,
                               levin_error *error)
{
    (void)error;
    const jsonl_dataset *set = handle;
    int32_t *labels = set->settings.classifies ? batch->fields[FIELD_LABELS] : NULL;
    token_samples_fill(&set->samples, batch);
    for (int64_t row = 0; labels && row < batch->count; row++) {
        labelled_text sample;
        lines_read_label(&set->samples.cache, batch->indices[row], &sample);
        labels[row] =
            set->settings.predicts ? 0 : classes_find(&((jsonl_source *)self)->classes, &sample);
    }
    return LEVIN_OK;
}

static levin_status report(const levin_host *host, const token_job *job, const jsonl_dataset *set,
                           levin_error *error)
{
    const token_cache *cache = &set->samples.cache;
    const token_event *events = cache->events;
    const int64_t total = cache->sample_count + (int64_t)(events[EVENT_SKIPPED].count +
                                                          events[EVENT_SKIPPED_AS_LONG].count);
    char limit[80] = "";
    if (set->settings.max_length < INT64_MAX)
        (void)snprintf(limit, sizeof limit, " %" PRId64 " tokens (--data.max-length)",
                       set->settings.max_length);
    const char *const texts[TOKEN_EVENT_KINDS][2] = {
        [EVENT_TRUNCATED] = {"truncated to", limit},
        [EVENT_SKIPPED] = {"skipped, with nothing to train on", ""},
        [EVENT_SKIPPED_AS_LONG] = {"skipped, with nothing to train on in the first", limit},
        [EVENT_OTHER_ROLE] = {"not trained on where a message's role is none of ",
                              "\"assistant\", \"user\", \"system\" and \"tool\", in lower case"},
        [EVENT_LACKS_END] = {"without an end token, from which a model learns to stop", ""}};
    const int cause = events[EVENT_SKIPPED].count ? EVENT_SKIPPED : EVENT_SKIPPED_AS_LONG;
    if (cache->sample_count == 0)
        return levin_fail(error, LEVIN_INVALID,
                          "%s: every sample is %s%s. In a chat, only messages with the role "
                          "\"assistant\" are trained on.",
                          job->path, texts[cause][0], texts[cause][1]);
    for (int kind = 0; kind < TOKEN_EVENT_KINDS; kind++)
        if (events[kind].count > 0)
            levin_say(host, LEVIN_WARNING,
                      "%s: %" PRIu64 " of %" PRId64 " sample%s %s %s%s. The first is on line "
                      "%" PRIu64 ".",
                      job->path, events[kind].count, total, plural(total),
                      events[kind].count == 1 ? "is" : "are", texts[kind][0], texts[kind][1],
                      token_job_line(job, events[kind].first));
    return LEVIN_OK;
}

static levin_status check_labels(jsonl_source *self, const char *path, const token_cache *cache,
                                 levin_error *error)
{
    class_list *classes = &self->classes;
    if (classes->count == 0) {
        LEVIN_TRY(classes_learn(classes, &self->source, cache, error));
        if (classes->count == 1)
            levin_say(self->source.host, LEVIN_WARNING, "%s has only one class.", path);
    }
    for (int64_t i = 0; i < cache->sample_count; i++) {
        labelled_text sample;
        lines_read_label(cache, i, &sample);
        if (classes_find(classes, &sample) >= 0)
            continue;
        if (sample.number >= 0)
            (void)snprintf(sample.name, sizeof sample.name, "%d", sample.number);
        return levin_fail(error, LEVIN_INVALID,
                          "%s: sample %" PRId64 " has the label %.100s, but the model's classes "
                          "are %" PRId64 " %s%s.",
                          path, i + 1, sample.name, classes->count,
                          classes->names ? "other name" : "other number", plural(classes->count));
    }
    return LEVIN_OK;
}

static levin_status jsonl_open(void *context, const levin_data_request *request,
                               levin_dataset *dataset, levin_error *error)
{
    jsonl_source *self = context;
    const levin_host *host = self->source.host;
    dataset->count = 0;
    if (!request_wants_main_split(request))
        return LEVIN_OK;
    token_job job = {.tokenizer = request->tokenizer};
    LEVIN_TRY(source_path(&self->source, request, &job.path, error));
    LEVIN_TRY(token_job_read(&job, &self->source, error));
    LEVIN_TRY(token_samples_check_request(request, job.path, error));
    jsonl_dataset *set = source_allocate(&self->source, sizeof *set);
    if (!set)
        return out_of_memory(error);
    set->settings = (line_settings){token_samples_max_length(host, request),
                                    self->classes.count > 0, request->part == LEVIN_PART_PREDICT};
    LEVIN_TRY(lines_prepare(&job, &set->settings, error));
    LEVIN_TRY(token_samples_open(&set->samples, &self->source, &job, set->settings.classifies,
                                 dataset, error));
    LEVIN_TRY(report(host, &job, set, error));
    if (set->settings.classifies && !set->settings.predicts)
        LEVIN_TRY(check_labels(self, job.path, &set->samples.cache, error));
    dataset->handle = set;
    dataset->schema.classes = self->classes.count;
    return LEVIN_OK;
}

static const char *jsonl_class_name(void *self, int64_t index)
{
    const class_list *classes = &((jsonl_source *)self)->classes;
    return classes->names && index >= 0 && index < classes->count ? classes->names[index] : NULL;
}

/* A .json file is taken too, because JSON Lines are often saved under that name. */
static int32_t jsonl_recognise(void *self, const char *path)
{
    (void)self;
    return path_has_suffix(path, ".jsonl") || path_has_suffix(path, ".ndjson") ||
           path_has_suffix(path, ".json");
}

static levin_status jsonl_create(const levin_host *host, void **self, levin_error *error)
{
    jsonl_source *created = calloc(1, sizeof *created);
    if (!created)
        return out_of_memory(error);
    created->source.host = host;
    *self = created;
    return LEVIN_OK;
}

static levin_status jsonl_save(void *self, const levin_sink *sink, levin_error *error)
{
    return classes_save(&((jsonl_source *)self)->classes, sink, error);
}

static levin_status jsonl_load(void *self, levin_bytes state, levin_error *error)
{
    return classes_load(&((jsonl_source *)self)->classes, self, state, error);
}

static const levin_option options[] = {
    SOURCE_PATH_OPTION,
    TOKEN_SAMPLES_LENGTH_OPTION,
};
static const levin_data table = {sizeof table, jsonl_recognise,  jsonl_open,
                                 jsonl_fill,   jsonl_class_name, .length = jsonl_length};
DEFINE_PLUGIN(table, WITH_OPTIONS(options), .create = jsonl_create, .destroy = source_destroy,
              .save_state = jsonl_save, .load_state = jsonl_load);

LEVIN_PLUGIN(plugin, LEVIN_KIND_DATA, "jsonl", "", PACKAGE_VERSION, 25,
             "JSON Lines of texts, prompts and completions, chats, or labelled texts");
