/* Tasks that Torque's pbsdsh starts, one for each line of the job's node file:
 *
 *     cp "$PBS_NODEFILE" ~/nodes
 *     pbsdsh /path/to/levin fit --plugin-dir=$PWD --environment.node-file=$HOME/nodes
 *
 * The copy is for clusters where only the first node has that file. Levin's tests set the
 * variables themselves, and do not run a PBS server. */
#include <errno.h>
#include <levin/environment.h>
#include <stdlib.h>
#include <string.h>

enum { HOST_SIZE = 256, MAX_TASKS = 65536 };

static const levin_option options[] = {
    {"node-file", LEVIN_OPTION_TEXT, NULL, "A host name per task (default: $PBS_NODEFILE)", NULL},
};

typedef struct pbs {
    const levin_host *host;
    char (*hosts)[HOST_SIZE];
    int32_t count;
} pbs;

/* A variable that is a whole number; -1 if it is anything else. */
static long number_in(const char *name)
{
    const char *text = getenv(name);
    char *end = NULL;
    const long number = text ? strtol(text, &end, 10) : -1;
    return text && end != text && !*end ? number : -1;
}

static int32_t detect(void *self)
{
    (void)self;
    /* Task 1 is the job's script, which is alone and should start its own ranks. */
    return getenv("PBS_JOBID") && getenv("PBS_VNODENUM") && number_in("PBS_TASKNUM") != 1;
}

static levin_status read_hosts(pbs *self, const char *path, levin_error *error)
{
    /* Only the pages that are written to take up memory. */
    if (!self->hosts && !(self->hosts = calloc(MAX_TASKS, HOST_SIZE)))
        return levin_fail(error, LEVIN_NO_MEMORY, "out of memory.");
    FILE *file = fopen(path, "r");
    if (!file)
        return levin_fail(error, LEVIN_INVALID, "cannot read the node file %s: %s.", path,
                          strerror(errno));
    self->count = 0;
    while (self->count < MAX_TASKS && fscanf(file, "%255s", self->hosts[self->count]) == 1)
        self->count++;
    (void)fclose(file);
    return LEVIN_OK;
}

/* The first task on the same host as `task`. */
static int32_t first_beside(const pbs *self, int32_t task)
{
    int32_t first = 0;
    while (strcmp(self->hosts[first], self->hosts[task]) != 0)
        first++;
    return first;
}

/* A host's lines need not be next to each other. */
static void place(const pbs *self, levin_task *task)
{
    const int32_t mine = first_beside(self, task->rank);
    for (int32_t other = 0; other < self->count; other++) {
        const int32_t first = first_beside(self, other);
        task->node_count += first == other;
        task->node_rank += first == other && other < mine;
        task->local_size += first == mine;
        task->local_rank += first == mine && other < task->rank;
    }
}

static levin_status describe(void *opaque, levin_task *task, levin_error *error)
{
    pbs *self = opaque;
    const char *path = self->host->option(self->host, "node-file")->text;
    path = path ? path : getenv("PBS_NODEFILE");
    task->job = getenv("PBS_JOBID");
    if (!task->job || !path)
        return levin_fail(error, LEVIN_INVALID,
                          "pbs needs PBS_JOBID, and PBS_NODEFILE or --environment.node-file.");
    LEVIN_TRY(read_hosts(self, path, error));
    const long rank = number_in("PBS_VNODENUM");
    if (rank < 0 || rank >= self->count)
        return levin_fail(error, LEVIN_INVALID,
                          "PBS_VNODENUM is not the index of one of the %d lines of %s.",
                          self->count, path);
    const long port = getenv("MASTER_PORT") ? number_in("MASTER_PORT")
                                            : 15000 + labs(strtol(task->job, NULL, 10) % 10000);
    if (port < 1 || port > 65535)
        return levin_fail(error, LEVIN_INVALID, "MASTER_PORT is not a port from 1 to 65535.");

    task->launched = 1;
    task->reason = "PBS_VNODENUM is set";
    task->rank = (int32_t)rank;
    task->size = self->count;
    place(self, task);
    task->store = "tcp";
    task->main_address = getenv("MASTER_ADDR") ? getenv("MASTER_ADDR") : self->hosts[0];
    task->main_port = (int32_t)port;
    return LEVIN_OK;
}

static levin_status create(const levin_host *host, void **created, levin_error *error)
{
    pbs *self = *created = calloc(1, sizeof *self);
    if (!self)
        return levin_fail(error, LEVIN_NO_MEMORY, "out of memory.");
    self->host = host;
    return LEVIN_OK;
}

static void destroy(void *self)
{
    free(((pbs *)self)->hosts);
    free(self);
}

static const levin_environment table = {
    .struct_size = sizeof table, .detect = detect, .describe = describe};

static const levin_plugin plugin = {.struct_size = sizeof plugin,
                                    .option_count = LEVIN_COUNT(options),
                                    .options = options,
                                    .table = &table,
                                    .create = create,
                                    .destroy = destroy};

/* The priority is below mpirun's and torchrun's, which may run inside a PBS job. */
LEVIN_PLUGIN(plugin, LEVIN_KIND_ENVIRONMENT, "pbs", "torque", "1.0", 15,
             "Tasks of Torque's pbsdsh");
