#include "core/trainer/run.h"
#include "core/checkpoint/hub.h"
#include "core/config/defaults.h"
#include "core/config/names.h"
#include "core/data/tokenize.h"
#include "core/trainer/load_watch.h"
#include "core/trainer/stages.h"
#include "sdk/support/files.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* A plan and `levin tokenize` open the data as a lone rank would. */
static const placement LONE_RANK = {
    .request.launch = LEVIN_LAUNCH_NONE, .world_size = 1, .standalone = 1};

levin_status run_configure(trainer_run *self, const options *given, int32_t command,
                           levin_error *error)
{
    run_config *config = &self->primary.config;
    const levin_status status = config_create(config, given, command, self->shared.verbose, error);
    rank_state_init(&self->primary, &self->shared);
    self->shared.selection.config = config;
    LEVIN_TRY(status);
    return registry_scan(self->shared.registry, &config->plugin_dir, error);
}

/* The words that started this process, with its program's full path first. */
static levin_status read_command_line(buffer *words, levin_error *error)
{
    char program[PATH_MAX];
    if (!realpath("/proc/self/exe", program))
        return file_fail(error, LEVIN_FAILED, "find", "/proc/self/exe");
    LEVIN_TRY(buffer_append(words, program, strlen(program) + 1, error));
    buffer line = {0};
    const levin_sink sink = buffer_sink(&line);
    levin_status status = file_read_all("/proc/self/cmdline", &sink, error);
    const size_t skipped = line.data ? strlen(line.data) + 1 : 0;
    if (status == LEVIN_OK && skipped < line.size)
        status = buffer_append(words, line.data + skipped, line.size - skipped, error);
    buffer_free(&line);
    return status;
}

static levin_status delegate(trainer_run *self, levin_error *error)
{
    const instance *chosen = self->primary.plugins.strategy;
    const levin_strategy *strategy = chosen->table;
    if (!strategy->launch)
        return levin_fail(error, LEVIN_FAILED, "the strategy %s cannot launch its ranks.",
                          chosen->identity->name);
    run_folder_unlock(&self->shared.source.folder); /* Rank 0 will lock it. */
    buffer words = {0};
    levin_status status = read_command_line(&words, error);
    const char **arguments = calloc(words.size + 1, sizeof(const char *));
    if (status == LEVIN_OK && !arguments)
        status = out_of_memory(error);
    if (status == LEVIN_OK) {
        for (size_t at = 0, count = 0; at < words.size; at += strlen(words.data + at) + 1)
            arguments[count++] = words.data + at;
        status = strategy->launch(chosen->self, arguments, self->primary.run.world_size,
                                  &self->delegated_status, error);
    }
    self->delegated = status == LEVIN_OK;
    if (self->delegated && self->delegated_status != 0)
        status = levin_fail(error, LEVIN_FAILED, "the ranks ended with exit status %d.",
                            self->delegated_status);
    free(arguments);
    buffer_free(&words);
    return status;
}

/* Ranks that run this command again read its --config again. */
static levin_status check_config_file(const char *path, const placement *placed, levin_error *error)
{
    const int32_t launch = placed->request.launch;
    struct stat about;
    if (!path || placed->world_size == 1 || !placed->standalone ||
        (launch != LEVIN_LAUNCH_EXEC && launch != LEVIN_LAUNCH_DELEGATE) ||
        (stat(path, &about) == 0 && S_ISREG(about.st_mode) && strcmp(path, "/dev/stdin") != 0))
        return LEVIN_OK;
    return levin_fail(error, LEVIN_INVALID,
                      "--config=%s can be read only once, but every rank reads it. Give a file.",
                      path);
}

static levin_status create_plugins(rank_state *rank, levin_error *error)
{
    if (rank->config.command == LEVIN_COMMAND_GATHER)
        return LEVIN_OK;
    return plugin_set_create(&rank->plugins, &rank->config, &rank->data, &rank->run, error);
}

/* Plugins keep no global state, so a rank that is a thread has its own instance of each. */
static levin_status run_thread_rank(const trainer_run *self, rank_state *rank, rank_client *client,
                                    int32_t index, levin_error *error)
{
    const selection *chosen = &self->shared.selection;
    plugin_set *plugins = &rank->plugins;
    LEVIN_TRY(config_copy(&rank->config, &self->thread_config, error));
    rank_state_init(rank, &self->shared);
    placement_fill_run(&chosen->placement, index, &rank->run);
    rank->run.accelerator = chosen->accelerator;
    LEVIN_TRY(instance_open(&plugins->context, LEVIN_KIND_ACCELERATOR, chosen->accelerator,
                            &plugins->accelerator, error));
    LEVIN_TRY(instance_open(&plugins->context, LEVIN_KIND_STRATEGY, chosen->strategy,
                            &plugins->strategy, error));
    const levin_strategy *strategy = plugins->strategy->table;
    if (strategy->configure)
        LEVIN_TRY(strategy->configure(plugins->strategy->self, error));
    LEVIN_TRY(create_plugins(rank, error));
    return rank_main(rank, client, error);
}

static levin_status run_rank(rank_client *client, int32_t index, void *context, levin_error *error)
{
    trainer_run *self = context;
    if (self->shared.selection.placement.request.launch != LEVIN_LAUNCH_THREADS || index == 0)
        return rank_main(&self->primary, client, error);
    rank_state *rank = calloc(1, sizeof *rank);
    if (!rank)
        return out_of_memory(error);
    const levin_status status = run_thread_rank(self, rank, client, index, error);
    rank_state_destroy(rank);
    free(rank);
    return status;
}

static void abort_process(levin_status status, const levin_error *error, int silent)
{
    if (!silent)
        (void)dprintf(STDERR_FILENO, "levin: %s\n", error->message);
    _exit(failure_exit_status(status));
}

static levin_status launch_ranks(trainer_run *self, levin_error *error)
{
    const instance *chosen = self->primary.plugins.accelerator;
    const levin_accelerator *accelerator = chosen->table;
    const int32_t launch = self->shared.selection.placement.request.launch;
    if (launch == LEVIN_LAUNCH_FORK && accelerator->before_fork)
        LEVIN_TRY(accelerator->before_fork(chosen->self, error));
    if (launch == LEVIN_LAUNCH_THREADS)
        LEVIN_TRY(config_copy(&self->thread_config, &self->primary.config, error));
    if (self->shared.owns_process)
        job_set_abort_handler(self->shared.job, abort_process);
    return job_run(self->shared.job, run_rank, self, error);
}

/* `levin tokenize` creates only the plugins that decide the ids. */
static levin_status run_tokenize(trainer_run *self, levin_error *error)
{
    rank_state *rank = &self->primary;
    plugin_set *plugins = &rank->plugins;
    const bool has_model = tokenize_needs_model(&rank->config);
    self->shared.selection.placement = LONE_RANK;
    placement_fill_run(&LONE_RANK, 0, &rank->run);
    LEVIN_TRY(job_create(&LONE_RANK, &plugins->context, &self->shared.job, error));
    if (has_model)
        LEVIN_TRY(plugin_set_find_model(plugins, &rank->config, error));
    LEVIN_TRY(data_module_create_plugins(&rank->data, error));
    const char *unused[] = {"optimizer.", has_model ? NULL : "model.", NULL};
    LEVIN_TRY(options_check_known(rank->config.options, unused, error));
    return tokenize(&rank->data, plugins->model, &rank->tokens_written, error);
}

static levin_status find_source(trainer_run *self, levin_error *error)
{
    run_shared *shared = &self->shared;
    load_watch watch;
    load_watch_begin(&watch, shared->owns_process);
    const levin_status status =
        resume_source_find(&shared->source, &self->primary.config, &self->primary.plugins.context,
                           &shared->selection.task, shared->cached_weights, error);
    load_watch_end(&watch);
    return status;
}

levin_status run_execute(trainer_run *self, levin_error *error)
{
    run_shared *shared = &self->shared;
    selection *chosen = &shared->selection;
    rank_state *primary = &self->primary;
    const run_config *config = &primary->config;
    const plugin_context *context = &primary->plugins.context;
    const bool plans = config->command == LEVIN_COMMAND_PLAN;
    const bool has_model = config->command != LEVIN_COMMAND_GATHER;
    LEVIN_TRY(select_environment(chosen, context, error));
    if (has_model)
        LEVIN_TRY(find_source(self, error));
    if (config->command == LEVIN_COMMAND_TOKENIZE)
        return run_tokenize(self, error);
    LEVIN_TRY(select_placement(chosen, &primary->plugins, &primary->run, error));
    if (!plans)
        LEVIN_TRY(check_config_file(config->config_file, &chosen->placement, error));
    chosen->placement.standalone |= plans;
    LEVIN_TRY(job_create(plans ? &LONE_RANK : &chosen->placement, context, &shared->job, error));
    if (chosen->is_stub && !plans)
        return levin_fail(
            error, LEVIN_INVALID,
            "--strategy=%s on --accelerator=%s is a stub: Levin has no such back end. "
            "`levin plan` accepts it; to train, choose another.",
            chosen->strategy, chosen->accelerator);
    LEVIN_TRY(create_plugins(primary, error));
    if (chosen->is_stub)
        return LEVIN_OK;
    if (chosen->placement.request.launch == LEVIN_LAUNCH_DELEGATE && !plans)
        return delegate(self, error);
    /* Weights take long to download, so they wait until the plugins have accepted the options. */
    if (has_model && !plans)
        LEVIN_TRY(hub_fetch(context, "model", true, error));
    if (has_model && chosen->placement.standalone)
        LEVIN_TRY(rank_set_up(primary, error));
    return plans ? LEVIN_OK : launch_ranks(self, error);
}

/* The options that say how to reach the other tasks, without those that may have been at fault. */
static levin_status copy_launch_options(const options *from, options **copy, levin_error *error)
{
    static const char *const names[] = {"environment", "timeout", "plugin-dir", "num-nodes",
                                        "strategy"};
    LEVIN_TRY(options_create(copy, error));
    for (size_t i = 0; i < LEVIN_COUNT(names); i++) {
        const levin_value *value = options_get(from, names[i]);
        if (value->text && value->source == LEVIN_FROM_USER)
            LEVIN_TRY(options_set(*copy, names[i], value->text, LEVIN_FROM_USER, error));
    }
    return LEVIN_OK;
}

void run_announce_failure(const trainer_run *self, levin_status status, const levin_error *cause)
{
    const run_config *config = &self->primary.config;
    if (config->command == LEVIN_COMMAND_PLAN || config->command == LEVIN_COMMAND_TOKENIZE ||
        !config->options || (self->shared.selection.task.size == 1))
        return;
    /* The run may have failed before it chose its environment, so a second one does that. */
    trainer_run *bare = calloc(1, sizeof *bare);
    if (!bare)
        return;
    bare->shared.registry = self->shared.registry;
    selection *chosen = &bare->shared.selection;
    const plugin_context *context = &bare->primary.plugins.context;
    options *given = NULL;
    levin_error ignored;
    if (copy_launch_options(config->options, &given, &ignored) == LEVIN_OK &&
        run_configure(bare, given, config->command, &ignored) == LEVIN_OK &&
        !names_equal(chosen->config->strategy, LONE_STRATEGY) &&
        select_environment(chosen, context, &ignored) == LEVIN_OK)
        job_announce_failure(self->shared.job, &chosen->task, context, status, cause);
    run_destroy(bare);
    options_destroy(given);
    free(bare);
}

void run_destroy(trainer_run *self)
{
    /* The data plugins go before the memory that the job shared with them. */
    rank_state_release(&self->primary, true);
    job_destroy(self->shared.job);
    instance_destroy(self->shared.selection.environment);
    rank_state_destroy(&self->primary);
    options_destroy(self->thread_config.options);
    json_decref(self->shared.selection.reasons);
    resume_source_close(&self->shared.source);
}
