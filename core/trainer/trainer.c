/* The public library: trainer.h over calls. */
#include "config.h"
#include "core/launch/signals.h"
#include "core/trainer/kept.h"
#include "core/trainer/session.h"
#include "core/trainer/settings.h"
#include "sdk/support/clock.h"
#include "sdk/support/files.h"

#include <levin/trainer.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

struct levin_trainer {
    uint32_t flags;
    registry *plugins;
    options *options;
    kept_weights kept;
    buffer kept_origin; /* The options that named weights when those were kept. */

    levin_outcome outcome;
    json_t *report;
    char *json;
    char device[48];
    buffer answer;
    levin_bytes *gathered;
};

const char *levin_version(void)
{
    return PACKAGE_VERSION;
}

static void forget_outcome(levin_trainer *self)
{
    json_decref(self->report);
    free(self->json);
    free(self->gathered);
    buffer_free(&self->answer);
    self->report = NULL;
    self->json = NULL;
    self->gathered = NULL;
    self->outcome = (levin_outcome){.struct_size = sizeof self->outcome};
}

levin_status levin_trainer_create(uint32_t flags, levin_trainer **trainer, levin_error *error)
{
    const uint32_t known =
        LEVIN_TRAINER_VERBOSE | LEVIN_TRAINER_FORGET_WEIGHTS | LEVIN_TRAINER_OWNS_PROCESS;
    *trainer = NULL;
    if (flags & ~known)
        return levin_fail(error, LEVIN_UNSUPPORTED, "Levin %s does not know the trainer flags %#x.",
                          PACKAGE_VERSION, flags & ~known);
    levin_trainer *self = calloc(1, sizeof *self);
    if (!self)
        return out_of_memory(error);
    self->flags = flags;
    forget_outcome(self);
    levin_status status = registry_create(&self->plugins, error);
    if (status == LEVIN_OK)
        status = options_create(&self->options, error);
    if (status == LEVIN_OK)
        *trainer = self;
    else
        levin_trainer_destroy(self);
    return status;
}

void levin_trainer_destroy(levin_trainer *trainer)
{
    if (!trainer)
        return;
    forget_outcome(trainer);
    kept_drop(&trainer->kept);
    buffer_free(&trainer->kept_origin);
    if (trainer->options)
        options_destroy(trainer->options);
    if (trainer->plugins)
        registry_destroy(trainer->plugins);
    free(trainer);
}

levin_status levin_trainer_set(levin_trainer *trainer, const char *name, const char *value,
                               levin_error *error)
{
    return options_set(trainer->options, name, value, LEVIN_FROM_USER, error);
}

levin_status levin_trainer_parse(levin_trainer *trainer, int count, char *const *arguments,
                                 levin_error *error)
{
    return options_parse(trainer->options, count, arguments, error);
}

levin_status levin_trainer_register(levin_trainer *trainer, const levin_identity *identity,
                                    const levin_plugin *plugin, void *user, levin_error *error)
{
    return registry_add(trainer->plugins, identity, plugin, user, error);
}

/* A program that names other weights between two calls means those, not the ones it trained. */
static levin_status drop_outdated_weights(levin_trainer *self, levin_error *error)
{
    const char *checkpoint = options_get(self->options, "ckpt-path")->text;
    const char *initial = options_get(self->options, "init-weights")->text;
    buffer origin = {0};
    LEVIN_TRY(buffer_printf(&origin, error, "%s\n%s", checkpoint ? checkpoint : "",
                            initial ? initial : ""));
    if ((checkpoint || initial) && self->kept_origin.data &&
        strcmp(origin.data, self->kept_origin.data) != 0)
        kept_drop(&self->kept);
    buffer_free(&self->kept_origin);
    self->kept_origin = origin;
    return LEVIN_OK;
}

static levin_status create_call(levin_trainer *self, int32_t command, call **created,
                                levin_error *error)
{
    call *made = *created = calloc(1, sizeof *made);
    if (!made)
        return out_of_memory(error);
    made->command = command;
    made->verbose = (self->flags & LEVIN_TRAINER_VERBOSE) != 0;
    made->owns_process = (self->flags & LEVIN_TRAINER_OWNS_PROCESS) != 0;
    made->plugins = self->plugins;
    made->given = self->options;
    made->kept = self->kept.file.path ? &self->kept.file : NULL;
    made->result_file = made->weights_file = -1;
    made->started = clock_seconds();
    return LEVIN_OK;
}

static levin_status open_result_files(const levin_trainer *self, call *running, levin_error *error)
{
    if (running->command == LEVIN_COMMAND_PLAN)
        return LEVIN_OK;
    running->result_file = memfd_create("levin-result", MFD_CLOEXEC);
    const int keeps = !(self->flags & LEVIN_TRAINER_FORGET_WEIGHTS);
    if (running->result_file < 0 || (keeps && (running->weights_file = kept_make_file()) < 0))
        return file_fail(error, LEVIN_FAILED, "make", "a temporary file");
    return LEVIN_OK;
}

static void destroy_call(call *finished)
{
    if (!finished)
        return;
    call_destroy(finished);
    if (finished->result_file >= 0)
        close(finished->result_file);
    if (finished->weights_file >= 0)
        close(finished->weights_file);
    free(finished);
}

static const char *report_text(const levin_trainer *self, const char *key)
{
    return json_string_value(json_object_get(self->report, key));
}

static levin_status take_results(levin_trainer *self, call *finished, levin_error *error)
{
    LEVIN_TRY(report_collect(finished, &self->report, &self->answer, error));
    if (!self->report)
        return LEVIN_OK;
    self->json = json_dumps(self->report, JSON_INDENT(2));
    if (!self->json)
        return out_of_memory(error);
    (void)snprintf(self->device, sizeof self->device, "%s", finished->accelerator);
    if (finished->has_devices)
        (void)snprintf(self->device, sizeof self->device, "%s:%d", finished->accelerator,
                       finished->primary.run.device);
    levin_outcome *outcome = &self->outcome;
    outcome->strategy = report_text(self, "strategy");
    outcome->environment = report_text(self, "environment");
    outcome->accelerator = report_text(self, "accelerator");
    outcome->collective = report_text(self, "collective");
    outcome->device = self->device;
    outcome->global_step = json_integer_value(json_object_get(self->report, "global_step"));
    outcome->run_dir = report_text(self, "run_dir");
    outcome->checkpoint = report_text(self, "checkpoint");
    outcome->text = finished->command == LEVIN_COMMAND_PREDICT ? self->answer.data : NULL;
    outcome->json = self->json;
    return kept_adopt(&self->kept, finished->weights_file, error);
}

static int32_t exit_status(const levin_trainer *self, levin_status status)
{
    if (status == LEVIN_STOPPED) {
        const int agreed = (int)json_integer_value(json_object_get(self->report, "signal"));
        const int signal = agreed ? agreed : signals_pending();
        return signal ? 128 + signal : 1;
    }
    return status == LEVIN_OK ? 0 : failure_exit_status(status);
}

static void describe_end(levin_trainer *self, const call *finished, levin_status status)
{
    levin_outcome *outcome = &self->outcome;
    outcome->exit_status = exit_status(self, status);
    if (!finished)
        return;
    const levin_run *run = &finished->primary.run;
    const int ended_well = status == LEVIN_OK || status == LEVIN_STOPPED;
    outcome->rank = run->rank;
    outcome->world_size = run->world_size;
    outcome->local_rank = run->local_rank;
    outcome->node_rank = run->node_rank;
    outcome->silent = finished->delegated || (finished->job && job_is_worker(finished->job)) ||
                      (ended_well && run->rank != 0 && finished->command != LEVIN_COMMAND_PLAN);
    if (finished->delegated)
        outcome->exit_status = finished->delegated_status;
}

static levin_status run_call(levin_trainer *self, int32_t command, levin_bytes to_gather,
                             levin_error *error)
{
    call *running = NULL;
    signals_install((self->flags & LEVIN_TRAINER_OWNS_PROCESS) != 0);
    levin_status status = drop_outdated_weights(self, error);
    if (status == LEVIN_OK)
        status = create_call(self, command, &running, error);
    if (status == LEVIN_OK)
        status = open_result_files(self, running, error);
    if (status == LEVIN_OK) {
        running->to_gather = to_gather;
        status = call_run(running, error);
    }
    /* Only now, since what a program gathers may point into the last outcome. */
    forget_outcome(self);
    if (status == LEVIN_OK || status == LEVIN_STOPPED) {
        const levin_status taken = take_results(self, running, error);
        status = taken == LEVIN_OK ? status : taken;
    }
    describe_end(self, running, status);
    destroy_call(running);
    signals_restore();
    return status;
}

levin_status levin_trainer_fit(levin_trainer *trainer, levin_error *error)
{
    return run_call(trainer, LEVIN_COMMAND_FIT, (levin_bytes){0}, error);
}

levin_status levin_trainer_validate(levin_trainer *trainer, levin_error *error)
{
    return run_call(trainer, LEVIN_COMMAND_VALIDATE, (levin_bytes){0}, error);
}

levin_status levin_trainer_test(levin_trainer *trainer, levin_error *error)
{
    return run_call(trainer, LEVIN_COMMAND_TEST, (levin_bytes){0}, error);
}

levin_status levin_trainer_predict(levin_trainer *trainer, levin_error *error)
{
    return run_call(trainer, LEVIN_COMMAND_PREDICT, (levin_bytes){0}, error);
}

levin_status levin_trainer_export(levin_trainer *trainer, levin_error *error)
{
    return run_call(trainer, LEVIN_COMMAND_EXPORT, (levin_bytes){0}, error);
}

levin_status levin_trainer_plan(levin_trainer *trainer, levin_error *error)
{
    return run_call(trainer, LEVIN_COMMAND_PLAN, (levin_bytes){0}, error);
}

levin_status levin_trainer_gather(levin_trainer *trainer, levin_bytes mine, const levin_bytes **all,
                                  levin_error *error)
{
    *all = NULL;
    LEVIN_TRY(run_call(trainer, LEVIN_COMMAND_GATHER, mine, error));
    if (!trainer->answer.data)
        return LEVIN_OK;
    const size_t ranks = (size_t)trainer->outcome.world_size;
    trainer->gathered = calloc(ranks, sizeof *trainer->gathered);
    if (!trainer->gathered)
        return out_of_memory(error);
    const char *bytes = trainer->answer.data + ranks * sizeof(uint64_t);
    for (size_t rank = 0; rank < ranks; rank++) {
        levin_bytes *entry = &trainer->gathered[rank];
        memcpy(&entry->size, trainer->answer.data + rank * sizeof(uint64_t), sizeof(uint64_t));
        entry->data = bytes;
        bytes += entry->size;
    }
    *all = trainer->gathered;
    return LEVIN_OK;
}

const levin_outcome *levin_trainer_outcome(const levin_trainer *trainer)
{
    return &trainer->outcome;
}

int32_t levin_trainer_metric(const levin_trainer *trainer, const char *name, double *value)
{
    const json_t *found = json_object_get(json_object_get(trainer->report, "metrics"), name);
    if (json_is_number(found))
        *value = json_number_value(found);
    return json_is_number(found);
}

const char *levin_trainer_parameter(const levin_trainer *trainer, uint32_t index)
{
    return index < trainer->kept.file.count ? trainer->kept.file.entries[index].name : NULL;
}

levin_status levin_trainer_weights(levin_trainer *trainer, const char *name, levin_tensor *weights,
                                   levin_error *error)
{
    return kept_view(&trainer->kept, name, weights, error);
}

static levin_status describe(call *asking, int32_t what, const levin_sink *sink, levin_error *error)
{
    LEVIN_TRY(call_read_options(asking, error));
    if (what == LEVIN_DESCRIBE_PLUGINS)
        return registry_describe(asking->plugins, sink, error);
    LEVIN_TRY(session_declare_plugins(&asking->primary, error));
    if (what == LEVIN_DESCRIBE_OPTIONS)
        return options_write_help(asking->primary.context.options, sink, error);
    if (what == LEVIN_DESCRIBE_CONFIG)
        return settings_write(asking->primary.context.options, sink, error);
    return levin_fail(error, LEVIN_UNSUPPORTED, "there is no description number %d.", what);
}

levin_status levin_trainer_describe(levin_trainer *trainer, int32_t what, const levin_sink *sink,
                                    levin_error *error)
{
    call *asking = NULL;
    LEVIN_TRY(create_call(trainer, LEVIN_COMMAND_PLAN, &asking, error));
    const levin_status status = describe(asking, what, sink, error);
    destroy_call(asking);
    return status;
}
