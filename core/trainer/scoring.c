#include "core/trainer/scoring.h"
#include "core/config/json.h"
#include "core/trainer/tally_metrics.h"
#include "sdk/support/elements.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* Rank 0 holds these twice while it merges them, at 8 bytes each. */
static const int64_t MOST_RANKED = INT64_C(1) << 27;

static const model_spec *spec_of(const rank_state *rank)
{
    return network_spec(rank->model.network);
}

static levin_status check_metric(const rank_state *rank, const char *name, levin_error *error)
{
    static const char *const gives[] = {[SCORES_OF_CLASSES] = "classifies",
                                        [SCORES_OF_LABELS] = "gives a logit for each label",
                                        [SCORES_OF_VALUES] = "predicts real values"};
    const model_spec *spec = spec_of(rank);
    const tally_metric *known = tally_metric_named(name);
    for (uint32_t i = 0; i < spec->metric_count; i++)
        if (strcmp(spec->metrics[i], name) == 0)
            return levin_fail(error, LEVIN_INVALID,
                              "--metrics=%s, but the model has its own metric of that name.", name);
    if (!known)
        return spec->loss_is_likelihood
                   ? LEVIN_OK
                   : levin_fail(error, LEVIN_INVALID,
                                "--metrics=%s needs a loss that is one mean cross-entropy, without "
                                "label smoothing or class weights.",
                                name);
    if (spec->scores.kind == SCORES_NONE)
        return levin_fail(error, LEVIN_INVALID,
                          "--metrics=%s needs a loss that Levin makes, or a single cross-entropy, "
                          "which takes the data's targets as they are. Model %s has neither, so it "
                          "must return the metric itself.",
                          name, spec->name);
    if (!(known->kinds & 1U << spec->scores.kind))
        return levin_fail(error, LEVIN_INVALID, "--metrics=%s does not apply to a model that %s.",
                          name, gives[spec->scores.kind]);
    const int64_t samples = max_i64(rank->data.parts[LEVIN_PART_VALIDATION].count,
                                    rank->data.parts[LEVIN_PART_TEST].count);
    if (known->needs_ranking && samples > MOST_RANKED / spec->scores.width)
        return levin_fail(error, LEVIN_INVALID,
                          "--metrics=%s would have to sort the scores of %" PRId64
                          " samples for %" PRId64 " classes, and the most is %" PRId64 " scores.",
                          name, samples, spec->scores.width, MOST_RANKED);
    return LEVIN_OK;
}

static bool callbacks_want_scores(const rank_state *rank)
{
    return rank->plugins.callback_flags & LEVIN_CALLBACK_PREDICTIONS;
}

levin_status scoring_check(const rank_state *rank, levin_error *error)
{
    const model_spec *spec = spec_of(rank);
    if (callbacks_want_scores(rank) && spec->data.wants_scores && spec->scores.kind == SCORES_NONE)
        return levin_fail(error, LEVIN_INVALID,
                          "a callback reads predictions, which needs a loss that Levin makes, or a "
                          "single cross-entropy. Model %s has neither, so leave the callback out.",
                          spec->name);
    const levin_value *names = &rank->config.metrics;
    for (uint32_t i = 0; i < names->count && spec->data.wants_scores; i++)
        LEVIN_TRY(check_metric(rank, names->items[i].text, error));
    return LEVIN_OK;
}

/* The class that was trained as the second of two. */
static int32_t positive_class(const rank_state *rank)
{
    const int64_t *order = model_classes_trained_order(&rank->model.classes, &rank->config);
    return !order || order[0] == 0;
}

void scoring_describe(const rank_state *rank)
{
    const model_spec *spec = spec_of(rank);
    const levin_value *names = &rank->config.metrics;
    const subset *parts = rank->data.parts;
    if (names->count == 0 || !spec->data.wants_scores)
        return;
    if (parts[LEVIN_PART_VALIDATION].count + parts[LEVIN_PART_TEST].count == 0)
        levin_say(rank_host(rank), LEVIN_WARNING,
                  "--metrics will have no effect, since there is no validation or test data. Give "
                  "--val-data or --val-split.");
    else if (spec->data.class_names && spec->data.schema.classes == 2)
        levin_say(rank_host(rank), LEVIN_NOTE, "--metrics takes \"%.200s\" as the positive class",
                  spec->data.class_names[positive_class(rank)]);
}

static int64_t count_targets(const scoring *self, int64_t samples, int64_t length)
{
    return samples * bound_tensor_bytes(self->bound, length) /
           levin_type_size(self->tally.scores.type);
}

static int64_t scores_per_target(const scoring *self)
{
    return self->tally.scores.kind == SCORES_OF_CLASSES ? self->tally.scores.width : 1;
}

levin_status scoring_open(scoring *self, rank_state *rank, int32_t part, levin_error *error)
{
    const model_scores *scores = &spec_of(rank)->scores;
    const field_binding *binding = &rank->data.parts[part].binding;
    *self = (scoring){rank, part, binding->tensors};
    if (scores->kind == SCORES_NONE)
        return LEVIN_OK;
    while (self->bound->slot != scores->slot)
        self->bound++;
    bool ranks = false;
    for (uint32_t i = 0; i < rank->config.metrics.count; i++) {
        const tally_metric *known = tally_metric_named(rank->config.metrics.items[i].text);
        ranks |= known && known->needs_ranking;
    }
    LEVIN_TRY(tally_create(&self->tally, scores, ranks, error));
    self->tally.positive = positive_class(rank);
    const size_t targets = (size_t)count_targets(self, rank->data.micro_batch, binding->longest);
    const size_t bytes = targets * (size_t)scores_per_target(self) * sizeof(float);
    self->targets = malloc(targets * sizeof(float));
    if (!self->targets)
        return out_of_memory(error);
    self->copy_count = device_is_remote(&rank->device) ? LEVIN_COUNT(self->copies) : 1;
    for (score_copy *copy = self->copies; copy < self->copies + self->copy_count; copy++) {
        LEVIN_TRY(
            device_allocate(&rank->device, LEVIN_MEMORY_STAGING, bytes, &copy->scores, error));
        LEVIN_TRY(device_allocate(&rank->device, LEVIN_MEMORY_STAGING,
                                  targets * (size_t)levin_type_size(scores->type), &copy->targets,
                                  error));
    }
    return device_allocate(&rank->device, LEVIN_MEMORY_DEVICE, bytes, &self->on_device, error);
}

void scoring_close(scoring *self)
{
    device_release(&self->rank->device, LEVIN_MEMORY_DEVICE, self->on_device);
    for (score_copy *copy = self->copies; copy < self->copies + self->copy_count; copy++) {
        device_release(&self->rank->device, LEVIN_MEMORY_STAGING, copy->scores);
        device_release(&self->rank->device, LEVIN_MEMORY_STAGING, copy->targets);
    }
    free(self->targets);
    buffer_free(&self->batch_scores);
    buffer_free(&self->batch_targets);
    tally_free(&self->tally);
}

static levin_status tally_copy(scoring *self, score_copy *copy, levin_error *error)
{
    const model_scores *scores = &self->tally.scores;
    const int64_t targets = copy->target_count, count = targets * scores_per_target(self);
    if (targets == 0)
        return LEVIN_OK;
    copy->target_count = 0;
    LEVIN_TRY(device_wait(&self->rank->device, copy->mark, error));
    elements_to_floats(element_of(scores->type), copy->targets, targets, self->targets);

    const instance *data = self->rank->data.parts[self->part].data;
    const levin_data *table = data->table;
    if (scores->kind == SCORES_OF_VALUES && scores->slot != SLOT_INPUT && table->restore_targets) {
        table->restore_targets(data->self, copy->scores, count);
        table->restore_targets(data->self, self->targets, count);
    }
    if (callbacks_want_scores(self->rank)) {
        LEVIN_TRY(
            buffer_append(&self->batch_scores, copy->scores, (size_t)count * sizeof(float), error));
        LEVIN_TRY(buffer_append(&self->batch_targets, self->targets,
                                (size_t)targets * sizeof(float), error));
    }
    return tally_add(&self->tally, copy->scores, self->targets, count / scores->width, error);
}

static levin_status tally_all(scoring *self, levin_error *error)
{
    for (uint32_t i = 0; i < self->copy_count; i++)
        LEVIN_TRY(tally_copy(self, &self->copies[(self->next_copy + i) % self->copy_count], error));
    return LEVIN_OK;
}

levin_status scoring_add(scoring *self, const device_batch *batch, levin_error *error)
{
    if (!self->on_device || batch->samples.count == 0)
        return LEVIN_OK;
    const model_scores *scores = &self->tally.scores;
    device *source = &self->rank->device;
    score_copy *copy = &self->copies[self->next_copy];
    const int64_t targets = count_targets(self, batch->samples.count, batch->length);
    LEVIN_TRY(device_queue_copy(source, LEVIN_COPY_TO_HOST, copy->scores, self->on_device,
                                (uint64_t)(targets * scores_per_target(self)) * sizeof(float),
                                error));
    LEVIN_TRY(device_queue_copy(source, LEVIN_COPY_TO_HOST, copy->targets,
                                batch->tensors[scores->slot],
                                (uint64_t)(targets * levin_type_size(scores->type)), error));
    LEVIN_TRY(device_mark(source, &copy->mark, error));
    copy->target_count = targets;
    self->next_copy = (self->next_copy + 1) % self->copy_count;
    return tally_copy(self, &self->copies[self->next_copy], error);
}

levin_status scoring_emit(scoring *self, levin_event event, levin_error *error)
{
    if (!callbacks_want_scores(self->rank))
        return rank_emit(rank_host(self->rank), event, error);
    LEVIN_TRY(tally_all(self, error));
    const model_scores *scores = &self->tally.scores;
    const int64_t shape[] = {(int64_t)(self->batch_scores.size / sizeof(float)) / scores->width,
                             scores->width};
    const levin_tensor predictions = levin_tensor_of(self->batch_scores.data, LEVIN_F32, 2, shape);
    const levin_tensor targets = levin_tensor_of(self->batch_targets.data, LEVIN_F32,
                                                 scores->kind == SCORES_OF_CLASSES ? 1 : 2, shape);
    self->batch_scores.size = self->batch_targets.size = 0;
    event.predictions = &predictions;
    event.targets = &targets;
    return rank_emit(rank_host(self->rank), event, error);
}

static json_t *class_name(const scoring *self, int64_t index)
{
    const model_data *model = &spec_of(self->rank)->data;
    if (model->class_names && index < model->schema.classes)
        return json_text(model->class_names[index]);
    return json_sprintf("%" PRId64, index);
}

/* Of the classes that some sample has or was given. */
static levin_status tabulate_classes(const scoring *self, json_t **table, levin_error *error)
{
    json_decref(*table);
    *table = json_array();
    for (int64_t i = 0; *table && i < self->tally.column_count; i++) {
        const tally_column *column = &self->tally.columns[i];
        if (column->rows > 0 &&
            json_array_append_new(
                *table, json_pack("{so sI sI sf sf sf}", "name", class_name(self, i), "support",
                                  (json_int_t)column->actual, "correct", (json_int_t)column->hits,
                                  "precision", column_precision(column), "recall",
                                  column_recall(column), "f1", column_f1(column))) != 0)
            return out_of_memory(error);
    }
    return *table ? LEVIN_OK : out_of_memory(error);
}

static levin_status log_result(const scoring *self, const char *name, double value,
                               levin_error *error)
{
    char full[METRIC_NAME_SIZE];
    metric_name_in_part(full, self->part, name);
    return rank_log(self->rank, full, value, error);
}

levin_status scoring_finish(scoring *self, double loss, levin_error *error)
{
    rank_state *rank = self->rank;
    tally *sums = &self->tally;
    LEVIN_TRY(tally_all(self, error));
    if (self->on_device)
        LEVIN_TRY(tally_merge(sums, rank_host(rank), error));
    if (rank->run.rank != 0)
        return LEVIN_OK;
    /* A score that is NaN makes the loss so, and has no place in any order. */
    for (uint32_t i = 0; i < rank->config.metrics.count; i++) {
        const char *name = rank->config.metrics.items[i].text;
        const tally_metric *known = tally_metric_named(name);
        LEVIN_TRY(log_result(self, name, known && !isnan(loss) ? known->measure(sums) : exp(loss),
                             error));
    }
    if (!sums->has_classes || isnan(loss))
        return LEVIN_OK;
    /* The model itself counts the right answers only among several logits. */
    if (sums->scores.kind == SCORES_OF_LABELS)
        LEVIN_TRY(log_result(self, "acc", tally_accuracy(sums), error));
    return tabulate_classes(self, &rank->classes[self->part], error);
}

static json_int_t count_in(const json_t *row, const char *key)
{
    return json_integer_value(json_object_get(row, key));
}

static void warn_of_baseline(const rank_state *rank, int32_t part)
{
    const json_t *table = rank->classes[part], *commonest = NULL;
    json_int_t samples = 0, correct = 0;
    for (size_t i = 0; i < json_array_size(table); i++) {
        const json_t *row = json_array_get(table, i);
        samples += count_in(row, "support");
        correct += count_in(row, "correct");
        commonest = count_in(row, "support") > count_in(commonest, "support") ? row : commonest;
    }
    const json_int_t baseline = count_in(commonest, "support");
    if (correct > baseline || baseline == samples)
        return;
    char name[METRIC_NAME_SIZE];
    metric_name_in_part(name, part, "acc");
    levin_say(
        rank_host(rank), LEVIN_NOTE,
        "%s is %.3g, no better than the %.3g of always answering the commonest class, \"%.200s\"",
        name, (double)correct / (double)samples, (double)baseline / (double)samples,
        json_string_value(json_object_get(commonest, "name")));
}

void scoring_warn_of_baseline(const rank_state *rank)
{
    if (rank->config.dev_batches || rank->stats.signal)
        return;
    warn_of_baseline(rank, LEVIN_PART_VALIDATION);
    warn_of_baseline(rank, LEVIN_PART_TEST);
}
