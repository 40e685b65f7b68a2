/* `levin predict`: each rank works on its part of a batch, and rank 0 writes the parts in order. */
#include "core/trainer/predict.h"
#include "core/trainer/predictions.h"

#include <sys/stat.h>

static int is_same_file(const char *first, const char *second)
{
    struct stat a, b;
    return first && second && stat(first, &a) == 0 && stat(second, &b) == 0 &&
           a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

levin_status predict_check(const session *self, levin_error *error)
{
    if (self->run.command != LEVIN_COMMAND_PREDICT)
        return LEVIN_OK;
    const char *output = session_option(self, "output")->text;
    if (!session_option(self, "prompt")->text && (!output || !predictions_format(output)))
        return levin_fail(error, LEVIN_INVALID,
                          "predict needs --output=FILE.csv or --output=FILE.npy, or else "
                          "--prompt=TEXT.");
    const char *const inputs[] = {session_option(self, "data")->text,
                                  session_option(self, "data.path")->text, self->call->opened.path,
                                  self->call->initial.path};
    for (size_t i = 0; i < LEVIN_COUNT(inputs); i++)
        if (is_same_file(output, inputs[i]))
            return levin_fail(error, LEVIN_INVALID,
                              "--output=%s would replace a file that this command reads. Choose "
                              "another.",
                              output);
    return LEVIN_OK;
}

typedef struct predictor {
    session *session;
    loader *from;
    scorer model;
    predictions output; /* Open on rank 0 only. */
    buffer mine;        /* This rank's `predicted`, for one batch. */
} predictor;

static levin_status keep_outputs(predictor *self, int64_t samples, levin_error *error)
{
    const scorer *model = &self->model;
    const int64_t count = samples * model->targets, classes = model->classes;
    if (classes == 0) {
        const instance *data = self->output.data;
        const levin_data *table = data->table;
        if (table->restore_targets)
            table->restore_targets(data->self, model->outputs, count);
        return buffer_append(&self->mine, model->outputs, (size_t)count * sizeof(float), error);
    }
    for (float *scores = model->outputs; scores < model->outputs + count * classes;
         scores += classes) {
        const predicted best = {.label = (int32_t)scores_best(scores, classes)};
        LEVIN_TRY(buffer_append(&self->mine, &best, sizeof best, error));
        if (self->output.probabilities) {
            scores_to_probabilities(scores, classes, 1);
            LEVIN_TRY(buffer_append(&self->mine, scores, (size_t)classes * sizeof *scores, error));
        }
    }
    return LEVIN_OK;
}

/* A batch's samples are dealt to the ranks in order, so their results need only be joined. */
static levin_status predict_batch(predictor *self, int64_t *samples, levin_error *error)
{
    const levin_host *host = &self->session->context.services;
    delivery next = {0};
    self->mine.size = 0;
    do {
        LEVIN_TRY(loader_next(self->from, &next, error));
        LEVIN_TRY(scorer_run(&self->model, &next, error));
        LEVIN_TRY(keep_outputs(self, next.parcel.count, error));
    } while (next.parcel.pass + 1 < next.parcel.passes);
    *samples = next.parcel.step_samples;

    const levin_bytes *all = NULL;
    LEVIN_TRY(host->gather(host, (levin_bytes){self->mine.data, self->mine.size}, &all, error));
    for (int32_t rank = 0; all && rank < host->run->world_size; rank++)
        LEVIN_TRY(predictions_add(&self->output, all[rank], error));
    return session_vote(self->session, error);
}

static levin_status predict_all(predictor *self, levin_error *error)
{
    session *owner = self->session;
    const char *path = session_option(owner, "output")->text;
    const int64_t count = owner->parts[LEVIN_PART_PREDICT].count;
    levin_event event = {.kind = LEVIN_EVENT_PASS_BEGIN,
                         .part = LEVIN_PART_PREDICT,
                         .batches = divide_up(count, owner->batching.global)};
    if (owner->run.rank == 0)
        LEVIN_TRY(predictions_open(&self->output, path, count, error));
    LEVIN_TRY(scorer_open(&self->model, owner, owner->batching.pass, error));
    LEVIN_TRY(session_announce(owner, event, error));
    LEVIN_TRY(session_start_loader(owner, LEVIN_PART_PREDICT, 0, count, &self->from, error));
    for (event.kind = LEVIN_EVENT_PASS_BATCH; event.batch < event.batches && !owner->signal;) {
        LEVIN_TRY(predict_batch(self, &event.samples, error));
        event.batch++;
        LEVIN_TRY(session_announce(owner, event, error));
    }
    /* Part of a file could be taken for all of it. */
    if (owner->signal)
        return LEVIN_OK;
    if (owner->run.rank == 0)
        LEVIN_TRY(predictions_commit(&self->output, error));
    owner->position.samples[LEVIN_PART_PREDICT] = count;
    event.kind = LEVIN_EVENT_PASS_END;
    return session_announce(owner, event, error);
}

levin_status session_predict(session *self, levin_error *error)
{
    if (session_option(self, "prompt")->text)
        return predict_continuation(self, error);
    const levin_schema *schema = network_schema(self->network);
    const int detailed = (int)session_option(self, "probabilities")->integer;
    if (detailed && schema->classes == 0)
        return levin_fail(error, LEVIN_INVALID,
                          "this model predicts values, not classes. Drop --probabilities.");
    predictor work = {
        .session = self,
        .output = {schema, self->parts[LEVIN_PART_PREDICT].data, detailed ? schema->classes : 0}};
    const levin_status status = predict_all(&work, error);
    session_stop_loader(self, work.from, status, error);
    scorer_close(&work.model);
    predictions_close(&work.output);
    buffer_free(&work.mine);
    return status;
}
