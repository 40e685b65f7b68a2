/* JSON Lines of texts, prompts with completions, chats or labelled texts, through the tokenizer. */
#define LEVIN_TARGET_ABI_MINOR 1

#include "plugins/common/plugin.h"
#include "plugins/data/common/array.h"
#include "plugins/data/common/token_stream.h"
#include "plugins/data/jsonl/classes.h"
#include "sdk/support/integers.h"
#include "sdk/support/plural.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct jsonl_source {
    data_source source;
    class_list classes;
} jsonl_source;

/* Only a classifier has the last. */
enum { FIELD_IDS, FIELD_LABELS, FIELD_MASK, FIELD_COUNT };

typedef struct jsonl_dataset {
    line_settings settings;
    token_cache cache;
    int32_t padding_id;
    levin_field fields[FIELD_COUNT];
} jsonl_dataset;

static int32_t id_of(int32_t value)
{
    return value < 0 ? ~value : value;
}

static int64_t jsonl_length(void *self, void *handle, int64_t index)
{
    (void)self;
    const jsonl_dataset *set = handle;
    if (!set->settings.classifies)
        return (int64_t)(set->cache.offsets[index + 1] - set->cache.offsets[index]);
    labelled_text sample;
    lines_read_label(&set->cache, index, &sample);
    return sample.length;
}

static levin_status jsonl_fill(void *self, void *handle, const levin_batch *batch,
                               levin_error *error)
{
    (void)error;
    const jsonl_dataset *set = handle;
    const int classifies = set->settings.classifies;
    int32_t *ids = batch->fields[FIELD_IDS], *labels = batch->fields[FIELD_LABELS];
    int32_t *mask = classifies ? batch->fields[FIELD_MASK] : NULL;
    for (int64_t row = 0, at = 0; row < batch->count; row++) {
        const int64_t index = batch->indices[row], length = jsonl_length(self, handle, index);
        const int32_t *values = lines_values(&set->cache, index);
        for (int64_t i = 0; (ids || mask || !classifies) && i < batch->length; i++, at++) {
            const int32_t value = i < length ? values[i] : ~set->padding_id;
            if (ids)
                ids[at] = id_of(value);
            if (labels && !classifies)
                labels[at] = value < 0 ? IGNORED_LABEL : value;
            if (mask)
                mask[at] = i < length;
        }
        if (labels && classifies) {
            labelled_text sample;
            lines_read_label(&set->cache, index, &sample);
            labels[row] = set->settings.predicts
                              ? 0
                              : classes_find(&((jsonl_source *)self)->classes, &sample);
        }
    }
    return LEVIN_OK;
}

static levin_status report(const levin_host *host, const token_job *job, const jsonl_dataset *set,
                           levin_error *error)
{
    const token_event *events = set->cache.events;
    const int64_t total = set->cache.sample_count + (int64_t)events[EVENT_SKIPPED].count;
    char limit[80] = "";
    if (set->settings.max_length < INT64_MAX)
        (void)snprintf(limit, sizeof limit, " %" PRId64 " tokens (--data.max-length)",
                       set->settings.max_length);
    const char *const texts[TOKEN_EVENT_KINDS][2] = {
        [EVENT_TRUNCATED] = {"truncated to", limit},
        [EVENT_SKIPPED] = {*limit ? "skipped, with nothing to train on in the first"
                                  : "skipped, with nothing to train on",
                           limit},
        [EVENT_LACKS_END] = {"without an end token, from which a model learns to stop", ""}};
    if (set->cache.sample_count == 0)
        return levin_fail(error, LEVIN_INVALID,
                          "%s: every sample is %s%s. In a chat, only messages with the role "
                          "\"assistant\" are trained on.",
                          job->path, texts[EVENT_SKIPPED][0], limit);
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

/* A tokenizer may have more tokens than the model, so the ids that occur decide. */
static levin_status check_ids(const levin_host *host, const token_job *job, jsonl_dataset *set,
                              levin_error *error)
{
    const int64_t vocabulary = token_stream_model_vocabulary(host, NULL);
    if (vocabulary <= 0 || vocabulary >= job->tokenizer->info->vocabulary)
        return LEVIN_OK;
    if (set->padding_id >= vocabulary)
        set->padding_id = 0;
    for (int64_t index = 0; index < set->cache.sample_count; index++) {
        const int32_t *values = lines_values(&set->cache, index);
        for (int64_t i = jsonl_length(NULL, set, index) - 1; i >= 0; i--)
            if (id_of(values[i]) >= vocabulary)
                return levin_fail(error, LEVIN_INVALID,
                                  "%s: sample %" PRId64 " has the token %d, but the model has a "
                                  "vocabulary of %" PRId64 ". Check the tokenizer.",
                                  job->path, index + 1, id_of(values[i]), vocabulary);
    }
    return LEVIN_OK;
}

static void describe(jsonl_dataset *set, levin_dataset *dataset)
{
    int64_t longest = 1;
    for (int64_t i = 0; i < set->cache.sample_count; i++)
        longest = max_i64(longest, jsonl_length(NULL, set, i));
    set->fields[FIELD_IDS] = (levin_field){"input_ids", LEVIN_I32, 1, {longest}, 1};
    set->fields[FIELD_MASK] = (levin_field){"attention_mask", LEVIN_I32, 1, {longest}, 1};
    set->fields[FIELD_LABELS] = set->settings.classifies
                                    ? (levin_field){"labels", LEVIN_I32}
                                    : (levin_field){"labels", LEVIN_I32, 1, {longest}, 1};
    dataset->count = set->cache.sample_count;
    dataset->fields = set->fields;
    dataset->field_count = set->settings.classifies ? FIELD_COUNT : FIELD_MASK;
    dataset->fingerprint = dataset->checksum = set->cache.checksum;
    dataset->handle = set;
}

static levin_status read_text(data_source *source, const levin_data_request *request,
                              token_job *job, levin_error *error)
{
    LEVIN_TRY(source_path(source, request, &job->path, error));
    LEVIN_TRY(token_job_read(job, source, error));
    if (!request->takes_fields)
        return levin_fail(error, LEVIN_INVALID,
                          "%s gives input_ids and labels, which this model does not take. Give a "
                          "language model as --model.",
                          job->path);
    job->tokenizer = request->tokenizer;
    if (!job->tokenizer)
        return levin_fail(error, LEVIN_INVALID,
                          "%s needs a tokenizer. Give --tokenizer=FILE, or a model's folder with a "
                          "tokenizer.json as --model.",
                          job->path);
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
    token_job job = {0};
    LEVIN_TRY(read_text(&self->source, request, &job, error));
    jsonl_dataset *set = source_allocate(&self->source, sizeof *set);
    if (!set)
        return out_of_memory(error);
    const levin_value *given = host->option(host, "max-length");
    const int64_t length = given->text ? given->integer : request->context;
    set->settings = (line_settings){length > 0 ? length : INT64_MAX, self->classes.count > 0,
                                    request->part == LEVIN_PART_PREDICT};
    set->padding_id = job.tokenizer->info->padding_id;
    LEVIN_TRY(lines_prepare(&job, &set->settings, error));
    LEVIN_TRY(token_cache_open(&self->source, &job, &set->cache, error));
    LEVIN_TRY(report(host, &job, set, error));
    LEVIN_TRY(check_ids(host, &job, set, error));
    if (set->settings.classifies && !set->settings.predicts)
        LEVIN_TRY(check_labels(self, job.path, &set->cache, error));
    describe(set, dataset);
    dataset->schema.vocabulary = job.tokenizer->info->vocabulary;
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
    {"max-length", LEVIN_OPTION_INTEGER, NULL,
     "The most tokens that a sample keeps; by default the model's context", "[2,)"},
};
static const levin_data table = {sizeof table, jsonl_recognise,  jsonl_open,
                                 jsonl_fill,   jsonl_class_name, .length = jsonl_length};
DEFINE_PLUGIN(table, WITH_OPTIONS(options), .create = jsonl_create, .destroy = source_destroy,
              .save_state = jsonl_save, .load_state = jsonl_load);

LEVIN_PLUGIN(plugin, LEVIN_KIND_DATA, "jsonl", "", "1.0", 25,
             "JSON Lines of texts, prompts and completions, chats, or labelled texts");
