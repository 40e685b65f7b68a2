/* One rank's life, from the meeting of the ranks to its report. */
#include "core/trainer/session.h"
#include "core/trainer/settings.h"

#include <inttypes.h>
#include <levin/trainer.h>
#include <stdlib.h>
#include <string.h>

static levin_status add_fact(buffer *facts, const char *prefix, const char *name, const char *value,
                             levin_error *error)
{
    const size_t start = facts->size;
    LEVIN_TRY(buffer_printf(facts, error, "%s%s=%s\n", prefix, name, value));
    for (size_t i = start; i + 1 < facts->size; i++)
        if (facts->data[i] == '\n')
            facts->data[i] = ' ';
    return LEVIN_OK;
}

static levin_status add_plugin(buffer *facts, const instance *plugin, levin_error *error)
{
    if (!plugin)
        return LEVIN_OK;
    const levin_identity *identity = plugin->identity;
    return buffer_printf(facts, error, "the version of the %s %s=%s\n",
                         plugin_kind_name(identity->kind), identity->name, identity->version);
}

static levin_status list_facts(const session *self, buffer *facts, levin_error *error)
{
    static const char *const parts[] = {"training", "validation", "test", "input"};
    const safetensors *checkpoint = self->call->opened.path ? &self->call->opened : NULL;
    LEVIN_TRY(buffer_printf(facts, error, "Levin's version=%s\nthe command's number=%d\n",
                            levin_version(), self->run.command));
    const char *name = NULL;
    for (size_t i = 0; (name = options_name(self->context.options, i)); i++) {
        const char *text = session_option(self, name)->text;
        if (text && !(setting_role(name) & SETTING_MAY_DIFFER))
            LEVIN_TRY(add_fact(facts, "--", name, text, error));
    }
    const instance *plugins[] = {self->accelerator, self->strategy, self->model, self->optimizer,
                                 self->data[0]};
    for (size_t i = 0; i < LEVIN_COUNT(plugins); i++)
        LEVIN_TRY(add_plugin(facts, plugins[i], error));
    for (size_t i = 0; i < self->observer_count; i++)
        LEVIN_TRY(add_plugin(facts, self->observers[i], error));
    for (int part = 0; part < PART_COUNT; part++)
        LEVIN_TRY(buffer_printf(facts, error, "the %s data=%" PRId64 " samples (%016" PRIx64 ")\n",
                                parts[part], self->parts[part].count,
                                self->parts[part].set.fingerprint));
    LEVIN_TRY(buffer_printf(facts, error, "the size of --init-weights=%" PRIu64 "\n",
                            self->call->initial.file_size));
    return add_fact(facts, "", "the checksum of the checkpoint, which all ranks must see",
                    checkpoint ? safetensors_metadata(checkpoint, CHECKPOINT_CHECKSUM_KEY) : "none",
                    error);
}

static levin_status agree(session *self, levin_error *error)
{
    buffer facts = {0};
    levin_status status = list_facts(self, &facts, error);
    if (status == LEVIN_OK)
        status = rank_client_require_equal(self->me, facts.data, error);
    buffer_free(&facts);
    return status;
}

static levin_status connect_ranks(session *self, levin_error *error)
{
    LEVIN_TRY(device_open(&self->device, self->accelerator, error));
    if (self->call->placement.request.launch == LEVIN_LAUNCH_NONE)
        return LEVIN_OK;
    return process_group_open(&self->context, self->me, &self->device.table, &self->device.ranks,
                              error);
}

static levin_status place_model(session *self, levin_error *error)
{
    levin_workload *workload = &self->workload;
    workload->device = &self->device.table;
    workload->group = self->device.ranks ? process_group_table(self->device.ranks) : NULL;
    workload->collective_flags = workload->group ? workload->group->flags : 0;
    LEVIN_TRY(tally_open(&self->tally, &self->device, error));
    LEVIN_TRY(((const levin_strategy *)self->strategy->table)
                  ->setup(self->strategy->self, workload, error));
    LEVIN_TRY(network_open(self->network, &self->device.table, error));
    return model_state_load(&self->state, &self->weights, self->seed, error);
}

static levin_status begin(session *self, levin_error *error)
{
    if (!self->network)
        LEVIN_TRY(session_prepare(self, error));
    LEVIN_TRY(agree(self, error));
    LEVIN_TRY(connect_ranks(self, error));
    const levin_status status = place_model(self, error);
    /* Before training, too little memory means that the options ask for too much. */
    LEVIN_TRY(status == LEVIN_NO_MEMORY ? LEVIN_INVALID : status);
    session_introduce(self);
    LEVIN_TRY(session_open_outputs(self, error));
    return session_announce(self, (levin_event){.kind = LEVIN_EVENT_START}, error);
}

static levin_status work(session *self, levin_error *error)
{
    switch (self->run.command) {
    case LEVIN_COMMAND_FIT:
        return session_fit(self, error);
    case LEVIN_COMMAND_VALIDATE:
        return session_evaluate(self, LEVIN_PART_VALIDATION, error);
    case LEVIN_COMMAND_TEST:
        return session_evaluate(self, LEVIN_PART_TEST, error);
    case LEVIN_COMMAND_PREDICT:
        return session_predict(self, error);
    case LEVIN_COMMAND_EXPORT:
        return session_export(self, error);
    default:
        return levin_fail(error, LEVIN_UNSUPPORTED, "there is no such command.");
    }
}

static levin_status report_stop(session *self, levin_error *error)
{
    const instance *chosen = self->call->environment;
    const levin_environment *environment = chosen->table;
    const int saved = self->checkpoint[0] != '\0';
    if (saved && self->run.rank == 0 && environment->stopped)
        LEVIN_TRY(environment->stopped(chosen->self, self->signal, error));
    return levin_fail(error, LEVIN_STOPPED, "stopped by SIG%s at step %" PRId64 ".%s%.800s%s",
                      sigabbrev_np(self->signal), self->run.step, saved ? " Saved " : "",
                      self->checkpoint,
                      saved ? "; to resume, run the same command with --ckpt-path=last." : "");
}

static levin_status run_command(session *self, levin_error *error)
{
    LEVIN_TRY(begin(self, error));
    LEVIN_TRY(work(self, error));
    LEVIN_TRY(session_announce(self, (levin_event){.kind = LEVIN_EVENT_END}, error));
    LEVIN_TRY(session_save_named(self, error));
    /* A stopped run's pending metrics are in its checkpoint. */
    if (!self->signal)
        LEVIN_TRY(session_publish(self, error));
    LEVIN_TRY(session_flush_loggers(self, error));
    LEVIN_TRY(session_keep_weights(self, error));
    LEVIN_TRY(report_leave(self, error));
    return self->signal ? report_stop(self, error) : LEVIN_OK;
}

/* The answer is each rank's size, and then each rank's bytes. */
static levin_status run_gather(session *self, levin_error *error)
{
    const levin_host *host = &self->context.services;
    const levin_bytes *all = NULL;
    LEVIN_TRY(rank_client_require_equal(self->me, "the command's number=gather\n", error));
    LEVIN_TRY(connect_ranks(self, error));
    LEVIN_TRY(host->gather(host, self->call->to_gather, &all, error));
    for (int32_t rank = 0; all && rank < self->run.world_size; rank++)
        LEVIN_TRY(buffer_append(&self->answer, &all[rank].size, sizeof all->size, error));
    for (int32_t rank = 0; all && rank < self->run.world_size; rank++)
        LEVIN_TRY(buffer_append(&self->answer, all[rank].data, all[rank].size, error));
    return report_leave(self, error);
}

/* Plugins keep no global state, so a thread that is a rank has its own of each. */
static levin_status create_twin(session *self, call *parent, int32_t index, levin_error *error)
{
    LEVIN_TRY(session_create(self, parent, parent->settled, error));
    placement_fill_run(&parent->placement, index, &self->run);
    self->run.timeout = parent->primary.run.timeout;
    self->run.accelerator = parent->accelerator;
    LEVIN_TRY(instance_open(&self->context, LEVIN_KIND_ACCELERATOR, parent->accelerator,
                            &self->accelerator, error));
    LEVIN_TRY(instance_open(&self->context, LEVIN_KIND_STRATEGY, parent->strategy, &self->strategy,
                            error));
    const levin_strategy *strategy = self->strategy->table;
    if (strategy->configure)
        LEVIN_TRY(strategy->configure(self->strategy->self, error));
    return parent->command == LEVIN_COMMAND_GATHER ? LEVIN_OK : session_create_plugins(self, error);
}

static levin_status run_as(session *self, rank_client *me, levin_error *error)
{
    self->me = me;
    rank_client_fill_run(me, &self->run);
    self->batching.rank = self->run.rank;
    /* A forked rank has inherited what rank 0 restored. */
    if (self->run.rank != 0)
        metrics_clear(&self->pending);
    const levin_status status = self->run.command == LEVIN_COMMAND_GATHER
                                    ? run_gather(self, error)
                                    : run_command(self, error);
    const int failed = status != LEVIN_OK && status != LEVIN_STOPPED;
    if (failed)
        rank_client_report_failure(me, status, error);
    session_leave(self, failed);
    return status;
}

levin_status rank_run(rank_client *me, int32_t index, void *context, levin_error *error)
{
    call *parent = context;
    if (parent->placement.request.launch != LEVIN_LAUNCH_THREADS || index == 0)
        return run_as(&parent->primary, me, error);
    session *twin = calloc(1, sizeof *twin);
    if (!twin)
        return out_of_memory(error);
    levin_status status = create_twin(twin, parent, index, error);
    if (status == LEVIN_OK)
        status = run_as(twin, me, error);
    session_destroy(twin);
    free(twin);
    return status;
}
