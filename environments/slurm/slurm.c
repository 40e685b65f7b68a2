/* Slurm: the tasks of an srun step, or the lone task of a batch script or an interactive shell.
 *
 * A step's tasks meet on the first node of its list, the one host that all of them can name. Task 0
 * need not run there, so that node's first task serves the store. A step on one node meets at a
 * Unix socket that is named after it. */
#include "environments/slurm/command.h"
#include "environments/slurm/lists.h"
#include "environments/slurm/requeue.h"
#include "plugins/common/plugin.h"
#include "plugins/common/variables.h"

#include <config.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Step numbers from here up stand for the batch script, an interactive shell and the like. */
static const int64_t first_special_step = 0xfffffff0;

typedef struct slurm {
    const levin_host *host;
    char main_address[HOST_SIZE];
    char job[32];
} slurm;

static int32_t detect(void *self)
{
    (void)self;
    return variable_text("SLURM_NTASKS") || variable_text("SLURM_JOB_ID");
}

/* Step 0 has Lightning's port. The stride is the golden section of the range, which keeps the first
 * steps of jobs with nearby numbers apart. */
static int32_t port_of(int64_t job, int64_t step)
{
    enum { FIRST_PORT = 15000, PORTS = 10000, STRIDE = 3821, WITHOUT_JOB = 12910 };
    return job < 0 ? WITHOUT_JOB : (int32_t)(FIRST_PORT + (job % PORTS + step * STRIDE) % PORTS);
}

static levin_status find_main_host(slurm *self, levin_task *task, levin_error *error)
{
    const char *name = variable_either("SLURM_STEP_NODELIST",
                                       variable_either("SLURM_JOB_NODELIST", "SLURM_NODELIST"));
    const char *list = variable_text(name);
    const char *master = variable_text("MASTER_ADDR");
    task->main_address = "127.0.0.1";
    if (!list)
        return LEVIN_OK;
    if (!list_first_host(list, strlen(list), self->main_address))
        return master ? LEVIN_OK
                      : levin_fail(error, LEVIN_INVALID, "%s=%.200s is not a list of hosts.", name,
                                   list);
    task->main_address = self->main_address;
    /* In a heterogeneous job, SLURM_NODEID is no index into the list. */
    const char *node = variable_text("SLURMD_NODENAME");
    if (!master || is_same_host(master, self->main_address))
        task_assign_store(task,
                          node ? strcmp(node, self->main_address) == 0 : task->node_rank == 0);
    return LEVIN_OK;
}

static levin_status find_store(slurm *self, int64_t job, int64_t step, levin_task *task,
                               levin_error *error)
{
    if (job >= 0 && task->size > 1 && task->local_size == task->size &&
        !variable_text("MASTER_ADDR") && !variable_text("MASTER_PORT")) {
        (void)snprintf(self->main_address, sizeof self->main_address, "@levin-%u-%s.%" PRId64,
                       (unsigned)getuid(), self->job, step);
        task->main_address = self->main_address;
        return LEVIN_OK;
    }
    task->main_port = port_of(job, step);
    LEVIN_TRY(find_main_host(self, task, error));
    return task_read_master(task, error);
}

/* SLURM_GTIDS lists this node's tasks. Returns 0 if it is not set, as for a very long list. */
static int32_t count_listed_tasks(void)
{
    int32_t count = 0;
    for (const char *item = variable_text("SLURM_GTIDS"); item; item = strchr(item + 1, ','))
        count++;
    return count;
}

static levin_status count_local_tasks(levin_task *task, levin_error *error)
{
    const char *name = variable_either("SLURM_STEP_TASKS_PER_NODE", "SLURM_TASKS_PER_NODE");
    const char *list = variable_text(name);
    task->local_size = count_listed_tasks();
    if (task->local_size > 0)
        return LEVIN_OK;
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

/* Many builds of Open MPI abort under the plugins other than PMIx, so there MPI must be asked for.
 */
static int can_start_mpi(const levin_host *host)
{
    const char *collective = host->run_option(host, "collective")->text;
    return variable_text("PMIX_RANK") ||
           (collective && strcmp(collective, "mpi") == 0 &&
            (variable_text("PMI_RANK") || variable_text("PALS_RANKID")));
}

static levin_status describe_step(const slurm *self, levin_task *task, levin_error *error)
{
    const char *tasks = variable_either("SLURM_STEP_NUM_TASKS", "SLURM_NTASKS");
    const char *nodes = variable_either("SLURM_STEP_NUM_NODES", job_nodes_variable());
    task->launched = 1;
    task->has_mpi = can_start_mpi(self->host);
    task->reason = "srun started this task";
    LEVIN_TRY(variable_require(tasks, "a step of srun", error));
    LEVIN_TRY(variable_index_and_count("SLURM_PROCID", tasks, &task->rank, &task->size, error));
    LEVIN_TRY(
        variable_index_and_count("SLURM_LOCALID", tasks, &task->local_rank, &task->size, error));
    LEVIN_TRY(variable_index_and_count("SLURM_NODEID", nodes, &task->node_rank, &task->node_count,
                                       error));
    return count_local_tasks(task, error);
}

static levin_status ask_for_srun(int32_t nodes, int is_in_step, levin_error *error)
{
    buffer line = {0};
    const int quoted = command_quote(&line, error) == LEVIN_OK && line.size > 0 && line.size < 700;
    levin_error_set(error,
                    "Slurm gave this job %d nodes, but only srun can start tasks on the others. "
                    "To use this node alone, add --environment=local. To use them all, run:\n"
                    "    srun%s%s",
                    nodes, is_in_step ? " --overlap" : "", quoted ? line.data : " levin fit ...");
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

static levin_status describe_only_task(const slurm *self, int is_in_step, levin_task *task,
                                       levin_error *error)
{
    int32_t nodes = 1;
    LEVIN_TRY(variable_number(job_nodes_variable(), 1, &nodes, error));
    if (nodes > 1 && !needs_one_process(self->host))
        return ask_for_srun(nodes, is_in_step, error);
    /* A batch script is a task that Slurm started; the shell of salloc is not. */
    task->launched = variable_text("SLURM_PROCID") != NULL;
    task->size = task->local_size = task->node_count = 1;
    task->default_devices = task->launched ? -1 : 0;
    task->reason = is_in_step
                       ? "this is the job's only task, since it runs in the shell of srun --pty"
                       : "this is a Slurm job's only task, since srun did not start it";
    if (nodes > 1)
        return LEVIN_OK;
    LEVIN_TRY(variable_number("SLURM_NTASKS", 1, &task->default_devices, error));
    if (task->default_devices > 1 && task->cpus <= INT32_MAX / task->default_devices)
        task->cpus *= task->default_devices;
    return LEVIN_OK;
}

/* Tells how this process was started, and describes its task but for the store. */
static levin_status describe_task(const slurm *self, int is_step, levin_task *task,
                                  levin_error *error)
{
    int32_t rank = 0, tasks = 1, nodes = 0, by_hand = 0;
    LEVIN_TRY(variable_number("SLURM_PROCID", 0, &rank, error));
    LEVIN_TRY(
        variable_number(variable_either("SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"), 1, &tasks, error));
    LEVIN_TRY(variable_number("SLURM_STEP_NUM_NODES", 1, &nodes, error));
    /* A batch script inherits the variables of a step from which it was submitted. */
    if (nodes == 1 && tasks > 1 && count_listed_tasks() == 1)
        is_step = 0;
    const task_terminal terminal =
        is_step && rank == 0 && tasks > 1 ? command_find_terminal() : NO_TERMINAL;
    const int is_alone = (!is_step && rank == 0) || terminal == TERMINAL_SHELL;
    if ((is_alone || tasks == 1) && task_is_started_by_hand())
        LEVIN_TRY(variable_number("WORLD_SIZE", 1, &by_hand, error));
    if (by_hand > 1)
        return task_read_by_hand(task, error);
    if (is_alone)
        return describe_only_task(self, is_step, task, error);
    if (terminal == TERMINAL_PROGRAM && !needs_one_process(self->host))
        levin_say(self->host, LEVIN_WARNING,
                  "srun --pty started %d tasks, and this one waits for the others to run the same "
                  "command. If it was typed at a prompt, they never will: put `srun --overlap` "
                  "before it, or add --environment=local.",
                  tasks);
    return describe_step(self, task, error);
}

static levin_status describe(void *opaque, levin_task *task, levin_error *error)
{
    slurm *self = opaque;
    int64_t job = -1;
    int64_t step = first_special_step;
    int32_t restarts = 0;
    LEVIN_TRY(variable_int64("SLURM_JOB_ID", 0, &job, error));
    /* Some versions write the special steps as negative numbers. */
    LEVIN_TRY(variable_int64("SLURM_STEP_ID", -16, &step, error));
    LEVIN_TRY(variable_number("SLURM_RESTART_COUNT", 0, &restarts, error));
    LEVIN_TRY(variable_number("SLURM_CPUS_PER_TASK", 1, &task->cpus, error));
    const int is_step = step >= 0 && step < first_special_step;
    LEVIN_TRY(describe_task(self, is_step, task, error));

    task->store = "tcp";
    if (job >= 0) {
        (void)snprintf(self->job, sizeof self->job, "slurm-%" PRId64, job);
        task->job = self->job;
        task->restarted = restarts;
    }
    /* Tasks that were started by hand have their address already. */
    return task->main_address ? LEVIN_OK : find_store(self, job, is_step ? step : 0, task, error);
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

LEVIN_PLUGIN(plugin, LEVIN_KIND_ENVIRONMENT, "slurm", "", PACKAGE_VERSION, 40,
             "Slurm's srun, sbatch and salloc, with automatic requeue");
