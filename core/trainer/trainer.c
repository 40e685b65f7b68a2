/* The public API, <levin/trainer.h>. Each running call is one `trainer_run`. */
#include "config.h"
#include "core/checkpoint/weight_cache.h"
#include "core/config/json.h"
#include "core/config/lightning.h"
#include "core/config/paths.h"
#include "core/launch/limits.h"
#include "core/launch/signals.h"
#include "core/launch/spawn/process.h"
#include "core/trainer/run.h"
#include "core/trainer/stages.h"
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
    weight_cache cache;
    buffer cache_key; /* The options that named weights when the cache was filled. */

    levin_outcome outcome;
    json_t *report;
    char *json;
    char device[48], run_dir[PATH_MAX], checkpoint[PATH_MAX];
    buffer answer;
    levin_bytes *gathered;
};

const char *levin_version(void)
{
    return PACKAGE_VERSION;
}

void levin_set_fork(int32_t (*function)(void))
{
    process_set_fork(function);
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
    const uint32_t known = LEVIN_TRAINER_VERBOSE | LEVIN_TRAINER_FORGET_WEIGHTS |
                           LEVIN_TRAINER_OWNS_PROCESS | LEVIN_TRAINER_PRINTS_TEXT;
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
    weight_cache_drop(&trainer->cache);
    buffer_free(&trainer->cache_key);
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
    buffer key = {0};
    LEVIN_TRY(
        buffer_printf(&key, error, "%s\n%s", checkpoint ? checkpoint : "", initial ? initial : ""));
    if ((checkpoint || initial) && self->cache_key.data &&
        strcmp(key.data, self->cache_key.data) != 0)
        weight_cache_drop(&self->cache);
    buffer_free(&self->cache_key);
    self->cache_key = key;
    return LEVIN_OK;
}

static levin_status create_run(levin_trainer *self, int32_t command, trainer_run **created,
                               levin_error *error)
{
    trainer_run *run = *created = calloc(1, sizeof *run);
    if (!run)
        return out_of_memory(error);
    run_shared *shared = &run->shared;
    shared->verbose = self->flags & LEVIN_TRAINER_VERBOSE;
    shared->owns_process = self->flags & LEVIN_TRAINER_OWNS_PROCESS;
    shared->prints_text = self->flags & LEVIN_TRAINER_PRINTS_TEXT;
    shared->started = clock_seconds();
    shared->registry = self->plugins;
    shared->cached_weights = self->cache.file.path ? &self->cache.file : NULL;
    shared->report_file = shared->weights_file = -1;
    LEVIN_TRY(run_configure(run, self->options, command, error));
    if (command == LEVIN_COMMAND_PLAN)
        return LEVIN_OK;
    shared->report_file = memfd_create("levin-result", MFD_CLOEXEC);
    const bool caches = !(self->flags & LEVIN_TRAINER_FORGET_WEIGHTS);
    if (shared->report_file < 0 ||
        (caches && (shared->weights_file = weight_cache_make_file()) < 0))
        return file_fail(error, LEVIN_FAILED, "make", "a temporary file");
    return LEVIN_OK;
}

static void destroy_run(trainer_run *run)
{
    if (!run)
        return;
    run_destroy(run);
    if (run->shared.report_file >= 0)
        close(run->shared.report_file);
    if (run->shared.weights_file >= 0)
        close(run->shared.weights_file);
    free(run);
}

static const char *report_text(const levin_trainer *self, const char *key)
{
    return json_string_value(json_object_get(self->report, key));
}

/* The report holds a path that is not UTF-8 as a URL, and the program gets its bytes. */
static const char *report_path(const levin_trainer *self, const char *key, char path[PATH_MAX])
{
    const char *text = report_text(self, key);
    levin_error ignored;
    return text && path_expand(key, text, path, &ignored) == LEVIN_OK ? path : text;
}

static levin_status take_results(levin_trainer *self, trainer_run *finished, levin_error *error)
{
    const selection *chosen = &finished->shared.selection;
    LEVIN_TRY(
        report_read(&finished->primary, finished->delegated, &self->report, &self->answer, error));
    if (!self->report)
        return LEVIN_OK;
    self->json = json_dumps(self->report, JSON_INDENT(2));
    if (!self->json)
        return out_of_memory(error);
    (void)snprintf(self->device, sizeof self->device, "%s",
                   chosen->accelerator ? chosen->accelerator : "");
    if (chosen->has_devices)
        (void)snprintf(self->device, sizeof self->device, "%s:%d", chosen->accelerator,
                       finished->primary.run.device);
    levin_outcome *outcome = &self->outcome;
    outcome->strategy = report_text(self, "strategy");
    outcome->environment = report_text(self, "environment");
    outcome->accelerator = report_text(self, "accelerator");
    outcome->collective = report_text(self, "collective");
    outcome->device = self->device;
    outcome->global_step = json_integer_value(json_object_get(self->report, "global_step"));
    outcome->run_dir = report_path(self, "run_dir", self->run_dir);
    outcome->checkpoint = report_path(self, "checkpoint", self->checkpoint);
    outcome->text =
        finished->primary.run.command == LEVIN_COMMAND_PREDICT ? self->answer.data : NULL;
    outcome->json = self->json;
    return weight_cache_adopt(&self->cache, finished->shared.weights_file, error);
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

static void describe_end(levin_trainer *self, const trainer_run *finished, levin_status status)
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
    outcome->silent = finished->delegated ||
                      (finished->shared.job && job_is_worker(finished->shared.job)) ||
                      (ended_well && run->rank != 0 && run->command != LEVIN_COMMAND_PLAN);
    if (finished->delegated)
        outcome->exit_status = finished->delegated_status;
}

/* What a gather or a broadcast sends. */
typedef struct message {
    levin_bytes bytes;
    bool broadcasts;
} message;

static levin_status execute(levin_trainer *self, int32_t command, message sent, levin_error *error)
{
    trainer_run *running = NULL;
    process_open_standard_streams();
    signals_install((self->flags & LEVIN_TRAINER_OWNS_PROCESS) != 0);
    json_guard_begin();
    levin_status status = drop_outdated_weights(self, error);
    if (status == LEVIN_OK)
        status = create_run(self, command, &running, error);
    if (status == LEVIN_OK) {
        running->shared.to_gather = sent.bytes;
        running->shared.broadcasts = sent.broadcasts;
        status = run_execute(running, error);
    }
    if (status != LEVIN_OK && status != LEVIN_STOPPED) {
        limits_explain(error);
        if (running && running->primary.config.options)
            lightning_explain(running->primary.config.options, error);
        if (running)
            run_announce_failure(running, status, error);
    }
    /* Only now, since what a program gathers may point into the last outcome. */
    forget_outcome(self);
    if (status == LEVIN_OK || status == LEVIN_STOPPED) {
        const levin_status taken = take_results(self, running, error);
        status = taken == LEVIN_OK ? status : taken;
    }
    if (json_guard_end())
        status = out_of_memory(error);
    describe_end(self, running, status);
    destroy_run(running);
    signals_restore();
    return status;
}

levin_status levin_trainer_fit(levin_trainer *trainer, levin_error *error)
{
    return execute(trainer, LEVIN_COMMAND_FIT, (message){0}, error);
}

levin_status levin_trainer_validate(levin_trainer *trainer, levin_error *error)
{
    return execute(trainer, LEVIN_COMMAND_VALIDATE, (message){0}, error);
}

levin_status levin_trainer_test(levin_trainer *trainer, levin_error *error)
{
    return execute(trainer, LEVIN_COMMAND_TEST, (message){0}, error);
}

levin_status levin_trainer_predict(levin_trainer *trainer, levin_error *error)
{
    return execute(trainer, LEVIN_COMMAND_PREDICT, (message){0}, error);
}

levin_status levin_trainer_export(levin_trainer *trainer, levin_error *error)
{
    return execute(trainer, LEVIN_COMMAND_EXPORT, (message){0}, error);
}

levin_status levin_trainer_plan(levin_trainer *trainer, levin_error *error)
{
    return execute(trainer, LEVIN_COMMAND_PLAN, (message){0}, error);
}

levin_status levin_trainer_tokenize(levin_trainer *trainer, levin_error *error)
{
    return execute(trainer, LEVIN_COMMAND_TOKENIZE, (message){0}, error);
}

levin_status levin_trainer_gather(levin_trainer *trainer, levin_bytes mine, const levin_bytes **all,
                                  levin_error *error)
{
    *all = NULL;
    LEVIN_TRY(execute(trainer, LEVIN_COMMAND_GATHER, (message){mine}, error));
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

levin_status levin_trainer_broadcast(levin_trainer *trainer, levin_bytes bytes,
                                     levin_bytes *received, levin_error *error)
{
    *received = (levin_bytes){0};
    LEVIN_TRY(execute(trainer, LEVIN_COMMAND_GATHER, (message){bytes, true}, error));
    *received = (levin_bytes){trainer->answer.data, trainer->answer.size};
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
    return index < trainer->cache.file.count ? trainer->cache.file.entries[index].name : NULL;
}

levin_status levin_trainer_weights(levin_trainer *trainer, const char *name, levin_tensor *weights,
                                   levin_error *error)
{
    return weight_cache_view(&trainer->cache, name, weights, error);
}

static levin_status describe(rank_state *rank, int32_t what, const levin_sink *sink,
                             levin_error *error)
{
    if (what == LEVIN_DESCRIBE_PLUGINS)
        return registry_describe(rank->shared->registry, sink, error);
    LEVIN_TRY(plugin_set_declare(&rank->plugins, &rank->config, &rank->data, error));
    if (what == LEVIN_DESCRIBE_OPTIONS)
        return options_write_help(rank->config.options, sink, error);
    if (what == LEVIN_DESCRIBE_CONFIG)
        return config_write(rank->config.options, sink, error);
    return levin_fail(error, LEVIN_UNSUPPORTED, "there is no description number %d.", what);
}

levin_status levin_trainer_describe(levin_trainer *trainer, int32_t what, const levin_sink *sink,
                                    levin_error *error)
{
    trainer_run *run = NULL;
    levin_status status = create_run(trainer, LEVIN_COMMAND_PLAN, &run, error);
    if (status == LEVIN_OK)
        status = describe(&run->primary, what, sink, error);
    destroy_run(run);
    return status;
}
