/* One trainer call in one process: choose, prepare, and start the ranks. */
#include "core/trainer/session.h"
#include "core/trainer/settings.h"
#include "sdk/support/files.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

levin_status call_read_options(call *self, levin_error *error)
{
    session *primary = &self->primary;
    LEVIN_TRY(session_create(primary, self, self->given, error));
    LEVIN_TRY(settings_declare(primary->context.options, self->verbose, error));
    primary->run.timeout = session_option(primary, "timeout")->real;
    return registry_scan(self->plugins, session_option(primary, "plugin-dir"), error);
}

/* The words that started this process, with its program's full path first. */
static levin_status read_command_line(buffer *words, levin_error *error)
{
    static const char path[] = "/proc/self/cmdline";
    char chunk[PATH_MAX];
    if (!realpath("/proc/self/exe", chunk))
        return file_fail(error, LEVIN_FAILED, "find", "/proc/self/exe");
    LEVIN_TRY(buffer_append(words, chunk, strlen(chunk) + 1, error));
    FILE *file = fopen(path, "re");
    if (!file)
        return file_fail(error, LEVIN_FAILED, "read", path);
    while (fgetc(file) > 0)
        continue;
    levin_status status = LEVIN_OK;
    for (size_t got; status == LEVIN_OK && (got = fread(chunk, 1, sizeof chunk, file)) > 0;)
        status = buffer_append(words, chunk, got, error);
    (void)fclose(file);
    return status;
}

static levin_status delegate(call *self, levin_error *error)
{
    const instance *chosen = self->primary.strategy;
    const levin_strategy *strategy = chosen->table;
    if (!strategy->launch)
        return levin_fail(error, LEVIN_FAILED, "the strategy %s cannot launch its ranks.",
                          self->strategy);
    buffer words = {0};
    levin_status status = read_command_line(&words, error);
    const char **arguments = calloc(words.size + 1, sizeof(const char *));
    if (status == LEVIN_OK && !arguments)
        status = out_of_memory(error);
    if (status == LEVIN_OK) {
        for (size_t at = 0, count = 0; at < words.size; at += strlen(words.data + at) + 1)
            arguments[count++] = words.data + at;
        status = strategy->launch(chosen->self, arguments, self->placement.world_size,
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

static levin_status refuse_stub(const call *self, levin_error *error)
{
    return levin_fail(error, LEVIN_INVALID,
                      "--strategy=%s on --accelerator=%s is a stub: Levin has no such back end. "
                      "`levin plan` accepts it; to train, choose another.",
                      self->strategy, self->accelerator);
}

/* Ranks that run this command again read its --config again. */
static levin_status check_config_lasts(const call *self, levin_error *error)
{
    const char *path = session_option(&self->primary, "config")->text;
    const int32_t launch = self->placement.request.launch;
    struct stat about;
    if (!path || self->placement.world_size == 1 || !self->placement.standalone ||
        (launch != LEVIN_LAUNCH_EXEC && launch != LEVIN_LAUNCH_DELEGATE) ||
        (stat(path, &about) == 0 && S_ISREG(about.st_mode) && strcmp(path, "/dev/stdin") != 0))
        return LEVIN_OK;
    return levin_fail(error, LEVIN_INVALID,
                      "--config=%s can be read only once, but every rank reads it. Give a file.",
                      path);
}

static void give_up(levin_status status, const levin_error *error, int silent)
{
    if (!silent)
        (void)dprintf(STDERR_FILENO, "levin: %s\n", error->message);
    _exit(failure_exit_status(status));
}

static levin_status start(call *self, levin_error *error)
{
    session *primary = &self->primary;
    const levin_accelerator *accelerator = primary->accelerator->table;
    if (self->placement.request.launch == LEVIN_LAUNCH_FORK && accelerator->before_fork)
        LEVIN_TRY(accelerator->before_fork(primary->accelerator->self, error));
    if (self->placement.request.launch == LEVIN_LAUNCH_THREADS)
        LEVIN_TRY(options_copy(primary->context.options, &self->settled, error));
    if (self->owns_process)
        job_set_abort_handler(self->job, give_up);
    return job_run(self->job, rank_run, self, error);
}

levin_status call_run(call *self, levin_error *error)
{
    session *primary = &self->primary;
    const int plans = self->command == LEVIN_COMMAND_PLAN;
    const int has_model = self->command != LEVIN_COMMAND_GATHER;
    self->reasons = json_array();
    LEVIN_TRY(call_read_options(self, error));
    LEVIN_TRY(select_environment(self, error));
    if (has_model)
        LEVIN_TRY(origin_find(self, error));
    LEVIN_TRY(select_layout(self, error));
    if (!plans)
        LEVIN_TRY(check_config_lasts(self, error));
    /* A plan opens the data as a rank on its own would. */
    const placement solitary = {
        .request.launch = LEVIN_LAUNCH_NONE, .world_size = 1, .standalone = 1};
    self->placement.standalone |= plans;
    LEVIN_TRY(
        job_create(plans ? &solitary : &self->placement, &primary->context, &self->job, error));
    if (selection_is_stub(primary) && !plans)
        return refuse_stub(self, error);
    if (has_model)
        LEVIN_TRY(session_create_plugins(primary, error));
    if (selection_is_stub(primary))
        return LEVIN_OK;
    if (self->placement.request.launch == LEVIN_LAUNCH_DELEGATE && !plans)
        return delegate(self, error);

    /* A job's only task finds any fault before there are other ranks to repeat it. */
    if (has_model && self->placement.standalone)
        LEVIN_TRY(session_prepare(primary, error));
    return plans ? LEVIN_OK : start(self, error);
}

void call_destroy(call *self)
{
    /* The data plugins go before the memory that the job shared with them. */
    if (self->primary.call)
        session_leave(&self->primary, 1);
    job_destroy(self->job);
    instance_destroy(self->environment);
    session_destroy(&self->primary);
    if (self->settled)
        options_destroy(self->settled);
    json_decref(self->reasons);
    safetensors_close(&self->opened);
    safetensors_close(&self->initial);
}
