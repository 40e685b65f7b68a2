#include "core/predict/inference.h"
#include "core/predict/writer.h"

#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

static int is_same_file(const char *first, const char *second)
{
    struct stat a, b;
    return first && second && stat(first, &a) == 0 && stat(second, &b) == 0 &&
           a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

levin_status predict_check_options(const run_config *config, const resume_source *source,
                                   levin_error *error)
{
    const char *output = config->output;
    if (!config->prompt && (!output || !prediction_format(output)))
        return levin_fail(error, LEVIN_INVALID,
                          "predict needs --output=FILE.csv or --output=FILE.npy, or else "
                          "--prompt=TEXT.");
    if (config->keep.count > 0 && (config->prompt || prediction_format(output) != PREDICTIONS_CSV))
        return levin_fail(error, LEVIN_INVALID, "--keep needs --output=FILE.csv.");
    if (config->chat && !config->prompt)
        return levin_fail(error, LEVIN_INVALID, "--chat needs --prompt=TEXT, the user's message.");
    const char *const inputs[] = {
        config->data.text,      config->model.text,
        config->tokenizer.text, options_get(config->options, "data.path")->text,
        source->opened.path,    source->init_weights.path};
    for (size_t i = 0; i < LEVIN_COUNT(inputs); i++)
        if (is_same_file(output, inputs[i]))
            return levin_fail(error, LEVIN_INVALID,
                              "--output=%s would replace a file that this command reads. Choose "
                              "another.",
                              output);
    return LEVIN_OK;
}

typedef struct predictor {
    const predict_context *context;
    loader *from;
    inference model;
    prediction_writer output; /* Open on rank 0 only. */
    buffer mine;              /* This rank's `predicted`, for one batch. */
} predictor;

static levin_status keep_outputs(predictor *self, int64_t samples, levin_error *error)
{
    const inference *model = &self->model;
    const int64_t count = samples * levin_tensor_count(&model->layout.shape);
    const int64_t classes = model->layout.classes;
    if (classes == 0) {
        const instance *data = self->output.samples->data;
        const levin_data *table = data->table;
        if (model->layout.is_target && table->restore_targets)
            table->restore_targets(data->self, model->outputs, count);
        return buffer_append(&self->mine, model->outputs, (size_t)count * sizeof(float), error);
    }
    for (float *scores = model->outputs; scores < model->outputs + count * classes;
         scores += classes) {
        const predicted best = {.label = (int32_t)argmax(scores, classes)};
        LEVIN_TRY(buffer_append(&self->mine, &best, sizeof best, error));
        if (self->output.probabilities) {
            softmax(scores, classes, 1);
            LEVIN_TRY(buffer_append(&self->mine, scores, (size_t)classes * sizeof *scores, error));
        }
    }
    return LEVIN_OK;
}

/* A batch's samples are dealt to the ranks in order, so their results need only be joined. */
static levin_status predict_batch(predictor *self, int64_t *samples, levin_error *error)
{
    const levin_host *host = self->context->host;
    device_batch next = {0};
    self->mine.size = 0;
    do {
        LEVIN_TRY(loader_next(self->from, &next, error));
        LEVIN_TRY(inference_run(&self->model, &next, error));
        LEVIN_TRY(keep_outputs(self, next.samples.count, error));
    } while (next.samples.index + 1 < next.samples.per_step);
    *samples = next.samples.step_samples;

    const levin_bytes *all = NULL;
    LEVIN_TRY(host->gather(host, (levin_bytes){self->mine.data, self->mine.size}, &all, error));
    for (int32_t rank = 0; all && rank < host->run->world_size; rank++)
        LEVIN_TRY(prediction_writer_add(&self->output, all[rank], error));
    return step_stats_sync_flags(self->context->stats, error);
}

/* The data plugin reads --keep, and one that does not know it would pass it over in silence. */
static levin_status check_kept(const levin_value *keep, const subset *samples, levin_error *error)
{
    const levin_dataset *set = &samples->set;
    for (uint32_t i = 0; i < keep->count; i++) {
        uint32_t column = 0;
        while (column < set->column_count && strcmp(set->columns[column], keep->items[i].text) != 0)
            column++;
        if (column == set->column_count)
            return levin_fail(error, LEVIN_INVALID,
                              "--keep=%s names a table's column, which %s does not have.",
                              keep->items[i].text, samples->name);
    }
    return LEVIN_OK;
}

static levin_status open_output(predictor *self, levin_error *error)
{
    const predict_context *context = self->context;
    const subset *samples = &context->data->parts[LEVIN_PART_PREDICT];
    const prediction_layout *layout = &self->model.layout;
    LEVIN_TRY(check_kept(&context->config->keep, samples, error));
    LEVIN_TRY(inference_open(&self->model, context, context->data->micro_batch,
                             context->data->parts[LEVIN_PART_PREDICT].binding.longest, error));
    if (context->config->probabilities && layout->classes == 0)
        return levin_fail(error, LEVIN_INVALID,
                          "this model predicts values, not classes. Drop --probabilities.");
    if (layout->classes && !layout->is_target && layout->shape.rank > 0)
        levin_say(context->host, LEVIN_WARNING,
                  "--probabilities takes the output's last axis, of %" PRId64
                  ", as the classes. If "
                  "they lie along another, drop the option to get the scores.",
                  layout->classes);
    self->output =
        (prediction_writer){layout, samples, network_spec(context->network)->data.class_names,
                            context->config->probabilities ? layout->classes : 0};
    if (context->host->run->rank != 0)
        return LEVIN_OK;
    return prediction_writer_open(&self->output, context->config->output, samples->count, error);
}

static levin_status predict_all(predictor *self, levin_error *error)
{
    const predict_context *context = self->context;
    const int64_t count = context->data->parts[LEVIN_PART_PREDICT].count;
    levin_event event = {.kind = LEVIN_EVENT_PASS_BEGIN,
                         .part = LEVIN_PART_PREDICT,
                         .batches = divide_up(count, context->data->global_batch)};
    LEVIN_TRY(open_output(self, error));
    LEVIN_TRY(context->emit(context->host, event, error));
    LEVIN_TRY(data_module_start_loader(context->data, LEVIN_PART_PREDICT, 0, count, context->device,
                                       &self->from, error));
    for (event.kind = LEVIN_EVENT_PASS_BATCH;
         event.batch < event.batches && !context->stats->signal;) {
        LEVIN_TRY(predict_batch(self, &event.samples, error));
        event.batch++;
        LEVIN_TRY(context->emit(context->host, event, error));
    }
    /* A partial file is dropped, since it could be mistaken for a whole one. */
    if (context->stats->signal)
        return LEVIN_OK;
    if (context->host->run->rank == 0)
        LEVIN_TRY(prediction_writer_commit(&self->output, error));
    event.kind = LEVIN_EVENT_PASS_END;
    return context->emit(context->host, event, error);
}

levin_status predict_dataset(const predict_context *context, levin_error *error)
{
    predictor self = {context};
    const levin_status status = predict_all(&self, error);
    device_abort_on_failure(context->device, status, error);
    loader_stop(self.from);
    inference_close(&self.model);
    prediction_writer_close(&self.output);
    buffer_free(&self.mine);
    return status;
}
