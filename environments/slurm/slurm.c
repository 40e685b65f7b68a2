/* Slurm: the tasks of an srun step, or the lone task of a batch script or of salloc. */
#include "environments/slurm/lists.h"
#include "environments/slurm/requeue.h"
#include "plugins/common/plugin.h"
#include "plugins/common/variables.h"
#include "sdk/support/files.h"

#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

/* Step numbers from here up stand for the batch script, an interactive shell and the like. */
static const int64_t first_special_step = 0xfffffff0;

typedef struct slurm {
    const levin_host *host;
    char main_host[HOST_SIZE];
    char job[32];
} slurm;

static int32_t detect(void *self)
{
    (void)self;
    return variable_text("SLURM_NTASKS") || variable_text("SLURM_JOB_ID");
}

static levin_status find_main_host(slurm *self, levin_task *task, levin_error *error)
{
    const char *name = variable_either("SLURM_STEP_NODELIST",
                                       variable_either("SLURM_JOB_NODELIST", "SLURM_NODELIST"));
    const char *list = variable_text(name);
    const char *path = variable_text("SLURM_HOSTFILE");
    task->main_address = self->main_host;
    if (variable_text("MASTER_ADDR"))
        return LEVIN_OK;
    if (!path && !list) {
        task->main_address = "127.0.0.1";
        return LEVIN_OK;
    }
    if (!path)
        return list_first_host(list, strlen(list), self->main_host)
                   ? LEVIN_OK
                   : levin_fail(error, LEVIN_INVALID, "%s=%.200s is not a list of hosts.", name,
                                list);

    buffer text = {0};
    levin_status status = variable_file("SLURM_HOSTFILE", &text, error);
    int found = 0;
    char *rest = text.data;
    for (char *line = NULL; status == LEVIN_OK && !found && (line = strsep(&rest, "\n"));)
        found = list_first_host(line, strcspn(line, "#*"), self->main_host); /* HOST*COUNT */
    buffer_free(&text);
    if (status == LEVIN_OK && !found)
        status = levin_fail(error, LEVIN_INVALID, "SLURM_HOSTFILE=%s names no host.", path);
    return status;
}

static levin_status count_local_tasks(levin_task *task, levin_error *error)
{
    const char *name = variable_either("SLURM_STEP_TASKS_PER_NODE", "SLURM_TASKS_PER_NODE");
    const char *list = variable_text(name);
    if (!list) {
        task->local_size = task->node_count == 1 ? task->size : 0;
        return LEVIN_OK;
    }
    task->local_size = list_tasks_on_node(list, strlen(list), task->node_rank);
    if (task->local_size == 0)
        return levin_fail(error, LEVIN_INVALID,
                          "%s=%.200s does not give a count of tasks for SLURM_NODEID=%d.", name,
                          list, task->node_rank);
    if (task->local_rank >= task->local_size || task->local_size > task->size)
        return levin_fail(
            error, LEVIN_INVALID,
            "%s=%.200s contradicts SLURM_LOCALID=%d on node %d of a step of %d tasks.", name, list,
            task->local_rank, task->node_rank, task->size);
    return LEVIN_OK;
}

static const char *job_nodes_variable(void)
{
    return variable_either("SLURM_NNODES", "SLURM_JOB_NUM_NODES");
}

static levin_status describe_step(levin_task *task, levin_error *error)
{
    const char *tasks = variable_either("SLURM_STEP_NUM_TASKS", "SLURM_NTASKS");
    const char *nodes = variable_either("SLURM_STEP_NUM_NODES", job_nodes_variable());
    task->launched = 1;
    task->has_mpi = variable_text("PMIX_RANK") != NULL;
    task->reason = "srun started this task";
    LEVIN_TRY(variable_require(tasks, "a step of srun", error));
    LEVIN_TRY(variable_index_and_count("SLURM_PROCID", tasks, &task->rank, &task->size, error));
    LEVIN_TRY(
        variable_index_and_count("SLURM_LOCALID", tasks, &task->local_rank, &task->size, error));
    LEVIN_TRY(variable_index_and_count("SLURM_NODEID", nodes, &task->node_rank, &task->node_count,
                                       error));
    return count_local_tasks(task, error);
}

/* This process's command, as a shell would take it back. */
static levin_status quote_command(buffer *line, levin_error *error)
{
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
                                "-_=+.,:/@%";
    buffer words = {0};
    const levin_sink sink = buffer_sink(&words);
    levin_status status = file_read_all("/proc/self/cmdline", &sink, error);
    for (size_t at = 0; status == LEVIN_OK && at < words.size; at += strlen(words.data + at) + 1) {
        const char *word = words.data + at;
        const char *quote = !word[0] || word[strspn(word, plain)] ? "'" : "";
        status = buffer_printf(line, error, " %s", quote);
        for (; status == LEVIN_OK && *word; word++)
            status = *word == '\'' ? buffer_printf(line, error, "'\\''")
                                   : buffer_append(line, word, 1, error);
        if (status == LEVIN_OK)
            status = buffer_printf(line, error, "%s", quote);
    }
    buffer_free(&words);
    return status;
}

static levin_status ask_for_srun(int32_t nodes, levin_error *error)
{
    buffer line = {0};
    const int quoted = quote_command(&line, error) == LEVIN_OK && line.size > 0 && line.size < 700;
    levin_error_set(error,
                    "Slurm gave this job %d nodes, but only srun can start tasks on the others. "
                    "To use this node alone, add --environment=local. To use them all, run:\n"
                    "    srun%s",
                    nodes, quoted ? line.data : " levin fit ...");
    buffer_free(&line);
    return LEVIN_INVALID;
}

static int needs_one_process(const levin_host *host)
{
    const char *strategy = host->run_option(host, "strategy")->text;
    return host->run->command == LEVIN_COMMAND_EXPORT ||
           (strategy &&
            (strcmp(strategy, "single_device") == 0 || strcmp(strategy, "single-device") == 0));
}

static levin_status describe_only_task(const slurm *self, levin_task *task, levin_error *error)
{
    int32_t nodes = 1;
    LEVIN_TRY(variable_number(job_nodes_variable(), 1, &nodes, error));
    if (nodes > 1 && !needs_one_process(self->host))
        return ask_for_srun(nodes, error);
    /* A batch script is a task that Slurm started; the shell of salloc is not. */
    task->launched = variable_text("SLURM_PROCID") != NULL;
    task->size = task->local_size = task->node_count = 1;
    task->default_devices = task->launched ? -1 : 0;
    task->reason = "this is a Slurm job's only task, since srun did not start it";
    return nodes > 1 ? LEVIN_OK : variable_number("SLURM_NTASKS", 1, &task->default_devices, error);
}

static levin_status describe(void *opaque, levin_task *task, levin_error *error)
{
    slurm *self = opaque;
    int64_t job = -1;
    int64_t step = first_special_step;
    int32_t rank = 0;
    int32_t restarts = 0;
    LEVIN_TRY(variable_int64("SLURM_JOB_ID", 0, &job, error));
    /* Some versions write the special steps as negative numbers. */
    LEVIN_TRY(variable_int64("SLURM_STEP_ID", -16, &step, error));
    LEVIN_TRY(variable_number("SLURM_PROCID", 0, &rank, error));
    LEVIN_TRY(variable_number("SLURM_RESTART_COUNT", 0, &restarts, error));
    const int is_step = step >= 0 && step < first_special_step;
    LEVIN_TRY(is_step || rank > 0 ? describe_step(task, error)
                                  : describe_only_task(self, task, error));

    task->store = "tcp";
    task->main_port = 12910;
    if (job >= 0) {
        (void)snprintf(self->job, sizeof self->job, "slurm-%" PRId64, job);
        task->job = self->job;
        task->restarted = restarts > 0;
        task->main_port = (int32_t)(15000 + job % 10000 + (is_step ? step % 5000 : 0));
    }
    LEVIN_TRY(find_main_host(self, task, error));
    return task_read_master(task, error);
}

static int requeue_signal(const levin_host *host)
{
    const char *name = host->option(host, "requeue-signal")->text;
    return strcmp(name, "USR1") == 0   ? SIGUSR1
           : strcmp(name, "USR2") == 0 ? SIGUSR2
           : strcmp(name, "TERM") == 0 ? SIGTERM
                                       : 0;
}

static levin_status stopped(void *opaque, int32_t signal, levin_error *error)
{
    const slurm *self = opaque;
    if (signal != requeue_signal(self->host))
        return LEVIN_OK;
    int64_t job = -1;
    int64_t array = -1;
    int64_t element = -1;
    LEVIN_TRY(variable_int64("SLURM_JOB_ID", 0, &job, error));
    LEVIN_TRY(variable_int64("SLURM_ARRAY_JOB_ID", 0, &array, error));
    LEVIN_TRY(variable_int64("SLURM_ARRAY_TASK_ID", 0, &element, error));
    if (job < 0)
        return LEVIN_OK;
    /* An array's last element has the array's own number, which alone would mean all of them. */
    char name[48];
    if (array >= 0 && element >= 0)
        (void)snprintf(name, sizeof name, "%" PRId64 "_%" PRId64, array, element);
    else
        (void)snprintf(name, sizeof name, "%" PRId64, job);
    levin_say(self->host, LEVIN_NOTE, "requeueing Slurm job %s.", name);
    /* The other ranks wait for this one for the whole timeout, and no longer. */
    return requeue(name, self->host->run->timeout / 2, error);
}

DEFINE_CREATE(slurm, .host = host)

static const levin_option options[] = {
    {"requeue-signal", LEVIN_OPTION_TEXT, "USR1",
     "The signal after which the job is saved and requeued", "USR1|USR2|TERM|none"},
};

static const levin_environment environment = {sizeof environment, detect, describe, stopped};
DEFINE_PLUGIN(environment, WITH_OPTIONS(options), .create = create, .destroy = free);

LEVIN_PLUGIN(plugin, LEVIN_KIND_ENVIRONMENT, "slurm", "", "1.0.0", 40,
             "Slurm's srun, sbatch and salloc, with automatic requeue");
