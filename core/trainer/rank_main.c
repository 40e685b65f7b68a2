/* One rank's life, from the rendezvous to its report. */
#include "core/launch/signals.h"
#include "core/predict/predict.h"
#include "core/trainer/averaged_weights.h"
#include "core/trainer/stages.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static levin_status connect_ranks(rank_state *self, levin_error *error)
{
    LEVIN_TRY(device_open(&self->device, self->plugins.accelerator, error));
    if (self->shared->selection.placement.request.launch == LEVIN_LAUNCH_NONE)
        return LEVIN_OK;
    return process_group_open(&self->plugins.context, self->device.client, &self->device.table,
                              &self->device.group, error);
}

static levin_status place_model(rank_state *self, levin_error *error)
{
    const instance *strategy = self->plugins.strategy;
    const levin_value *limit = &self->config.max_time;
    levin_workload *workload = &self->update.workload;
    workload->device = &self->device.table;
    workload->group = self->device.group ? process_group_table(self->device.group) : NULL;
    workload->collective_flags = workload->group ? workload->group->flags : 0;
    LEVIN_TRY(step_stats_open(&self->stats, &self->device,
                              limit->text ? self->shared->started + limit->real : INFINITY,
                              network_spec(self->model.network)->metric_count, error));
    LEVIN_TRY(((const levin_strategy *)strategy->table)->setup(strategy->self, workload, error));
    LEVIN_TRY(network_open(self->model.network, &self->device.table, error));
    LEVIN_TRY(model_state_load(&self->model.state, &self->model.weights,
                               (uint64_t)self->config.seed, error));
    const resume_source *source = &self->shared->source;
    return averaged_weights_start(&self->model.state, source->resumes ? source->checkpoint : NULL,
                                  error);
}

static levin_status predict(rank_state *self, levin_error *error)
{
    const predict_context context = {&self->config,
                                     rank_host(self),
                                     &self->data,
                                     self->model.network,
                                     self->plugins.strategy,
                                     &self->device,
                                     &self->stats,
                                     rank_emit,
                                     &self->prompt,
                                     self->shared->prints_text};
    if (self->config.prompt)
        return predict_generate(&context, &self->answer, error);
    LEVIN_TRY(predict_dataset(&context, error));
    if (!self->stats.signal)
        self->progress.samples[LEVIN_PART_PREDICT] = self->data.parts[LEVIN_PART_PREDICT].count;
    return LEVIN_OK;
}

static levin_status start_run(rank_state *self, levin_error *error)
{
    if (!self->model.network)
        LEVIN_TRY(rank_set_up(self, error));
    options_fix(self->config.options, NULL);
    LEVIN_TRY(rank_check_agreement(self, error));
    LEVIN_TRY(connect_ranks(self, error));
    LEVIN_TRY(rank_agree_on_checkpoint(self, error));
    const levin_status status = place_model(self, error);
    /* Before training, too little memory means that the options ask for too much. */
    LEVIN_TRY(status == LEVIN_NO_MEMORY ? LEVIN_INVALID : status);
    rank_print_summary(self);
    LEVIN_TRY(rank_open_folder(self, error));
    return rank_emit(rank_host(self), (levin_event){.kind = LEVIN_EVENT_START}, error);
}

static levin_status dispatch(rank_state *self, levin_error *error)
{
    switch (self->run.command) {
    case LEVIN_COMMAND_FIT:
        return rank_fit(self, error);
    case LEVIN_COMMAND_VALIDATE:
        return rank_evaluate(self, LEVIN_PART_VALIDATION, error);
    case LEVIN_COMMAND_TEST:
        return rank_evaluate(self, LEVIN_PART_TEST, error);
    case LEVIN_COMMAND_PREDICT:
        return predict(self, error);
    case LEVIN_COMMAND_EXPORT:
        return weights_export(&(export_request){&self->model.weights, self->model.network,
                                                self->plugins.model, (uint64_t)self->config.seed,
                                                self->config.output, self->config.adapter,
                                                self->data.tokenizer.plugin,
                                                options_portable(self->config.options, "model")},
                              error);
    default:
        return levin_fail(error, LEVIN_UNSUPPORTED, "there is no such command.");
    }
}

static levin_status report_stop(rank_state *self, levin_error *error)
{
    const instance *chosen = self->shared->selection.environment;
    const levin_environment *environment = chosen->table;
    const int saved = self->checkpoints.last_path[0] != '\0';
    if (saved && self->run.rank == 0 && environment->stopped)
        LEVIN_TRY(environment->stopped(chosen->self, self->stats.signal, error));
    char name[16];
    signal_name(self->stats.signal, name);
    if (!saved)
        return levin_fail(error, LEVIN_STOPPED, "stopped by %s at step %" PRId64 ".", name,
                          self->run.step);
    /* A run that was named by its folder need not be the newest. */
    const bool by_folder = files_same(self->config.ckpt_path, self->folder.path);
    return levin_fail(error, LEVIN_STOPPED,
                      "stopped by %s at step %" PRId64
                      ". Saved %.800s; to resume, run the same command %s.",
                      name, self->run.step, self->checkpoints.last_path,
                      by_folder ? "again" : "with --ckpt-path=last");
}

static levin_status run_command(rank_state *self, levin_error *error)
{
    LEVIN_TRY(start_run(self, error));
    LEVIN_TRY(dispatch(self, error));
    LEVIN_TRY(run_folder_follow(&self->folder, rank_host(self), error));
    LEVIN_TRY(rank_emit(rank_host(self), (levin_event){.kind = LEVIN_EVENT_END}, error));
    LEVIN_TRY(rank_save(self, false, error));
    /* A stopped run's pending metrics are in its checkpoint. */
    if (!self->stats.signal)
        LEVIN_TRY(rank_publish(self, error));
    LEVIN_TRY(metric_log_flush(&self->log, error));
    LEVIN_TRY(rank_finish_folder(self, error));
    LEVIN_TRY(rank_cache_weights(self, error));
    scoring_warn_of_baseline(self);
    LEVIN_TRY(report_write(self, error));
    return self->stats.signal ? report_stop(self, error) : LEVIN_OK;
}

static levin_status run_broadcast(rank_state *self, levin_error *error)
{
    const levin_bytes mine = self->shared->to_gather;
    LEVIN_TRY(
        rank_client_require_equal(self->device.client, "the command's number=broadcast\n", error));
    LEVIN_TRY(connect_ranks(self, error));
    LEVIN_TRY(buffer_append(&self->answer, mine.data, mine.size, error));
    if (self->device.group)
        LEVIN_TRY(process_group_broadcast(self->device.group, &self->answer, error));
    return report_write(self, error);
}

/* The answer is each rank's size, and then each rank's bytes. */
static levin_status run_gather(rank_state *self, levin_error *error)
{
    const levin_host *host = rank_host(self);
    const levin_bytes *all = NULL;
    LEVIN_TRY(
        rank_client_require_equal(self->device.client, "the command's number=gather\n", error));
    LEVIN_TRY(connect_ranks(self, error));
    LEVIN_TRY(host->gather(host, self->shared->to_gather, &all, error));
    for (int32_t rank = 0; all && rank < self->run.world_size; rank++)
        LEVIN_TRY(buffer_append(&self->answer, &all[rank].size, sizeof all->size, error));
    for (int32_t rank = 0; all && rank < self->run.world_size; rank++)
        LEVIN_TRY(buffer_append(&self->answer, all[rank].data, all[rank].size, error));
    return report_write(self, error);
}

levin_status rank_main(rank_state *self, rank_client *client, levin_error *error)
{
    self->device.client = client;
    rank_client_fill_run(client, &self->run);
    rank_client_bind(client);
    /* A forked rank has inherited what rank 0 restored. */
    if (self->run.rank != 0)
        metrics_clear(&self->log.pending);
    const levin_status status = self->run.command != LEVIN_COMMAND_GATHER ? run_command(self, error)
                                : self->shared->broadcasts ? run_broadcast(self, error)
                                                           : run_gather(self, error);
    const int failed = status != LEVIN_OK && status != LEVIN_STOPPED;
    if (failed)
        rank_client_report_failure(client, status, error);
    rank_state_release(self, failed);
    return status;
}
