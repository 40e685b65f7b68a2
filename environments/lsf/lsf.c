/* IBM LSF, with tasks started by jsrun. */
#include "plugins/common/plugin.h"
#include "plugins/common/variables.h"

#include <config.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct lsf {
    buffer hosts; /* The rank file, cut into words. */
    char job[48];
} lsf;

static const char *const required_variables[] = {"LSB_JOBID", "LSB_DJOB_RANKFILE",
                                                 "JSM_NAMESPACE_RANK", "JSM_NAMESPACE_LOCAL_RANK",
                                                 "JSM_NAMESPACE_SIZE"};

static int32_t detect(void *self)
{
    (void)self;
    for (size_t i = 0; i < LEVIN_COUNT(required_variables); i++)
        if (!variable_text(required_variables[i]))
            return 0;
    return 1;
}

/* The file has a line for the launch node, and then each node's name once for each of its slots. */
static levin_status read_hosts(lsf *self, levin_task *task, levin_error *error)
{
    static const char blanks[] = " \t\r\n";
    buffer_free(&self->hosts);
    LEVIN_TRY(variable_file("LSB_DJOB_RANKFILE", &self->hosts, error));
    char *rest = NULL;
    (void)strtok_r(self->hosts.data, blanks, &rest);
    const char *host = task->main_address = strtok_r(NULL, blanks, &rest);
    if (!host)
        return levin_fail(error, LEVIN_INVALID,
                          "LSB_DJOB_RANKFILE=%s names no host after the launch node.",
                          variable_text("LSB_DJOB_RANKFILE"));
    char own[256] = "";
    (void)gethostname(own, sizeof own - 1);
    int32_t node = 0;
    while (host && !is_same_host(host, own)) {
        const char *next = strtok_r(NULL, blanks, &rest);
        node += next && strcmp(next, host) != 0;
        host = next;
    }
    task->node_rank = host ? node : 0;
    const char *master = variable_text("MASTER_ADDR");
    if (host && (!master || is_same_host(master, task->main_address)))
        task_assign_store(task, node == 0);
    return LEVIN_OK;
}

static levin_status describe(void *opaque, levin_task *task, levin_error *error)
{
    lsf *self = opaque;
    for (size_t i = 0; i < LEVIN_COUNT(required_variables); i++)
        LEVIN_TRY(variable_require(required_variables[i], "--environment=lsf", error));
    int64_t job = 0;
    int32_t element = 0;
    LEVIN_TRY(variable_int64("LSB_JOBID", 0, &job, error));
    LEVIN_TRY(variable_number("LSB_JOBINDEX", 0, &element, error));
    LEVIN_TRY(variable_index_and_count("JSM_NAMESPACE_RANK", "JSM_NAMESPACE_SIZE", &task->rank,
                                       &task->size, error));
    const char *local_size =
        variable_either("JSM_NAMESPACE_LOCAL_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE");
    LEVIN_TRY(variable_index_and_count("JSM_NAMESPACE_LOCAL_RANK", local_size, &task->local_rank,
                                       &task->local_size, error));
    /* The elements of an array share the job's number. */
    (void)snprintf(self->job, sizeof self->job, element > 0 ? "lsf-%" PRId64 "_%d" : "lsf-%" PRId64,
                   job, element);
    task->job = self->job;
    task->launched = 1;
    task->reason = "jsrun started this task of an LSF job";
    /* jsrun adds Open MPI's variables, unless it has --smpiargs=off. */
    task->has_mpi = variable_text("OMPI_COMM_WORLD_SIZE") != NULL;
    if (task->has_mpi && !(variable_text("MASTER_ADDR") && variable_text("MASTER_PORT"))) {
        task->store = "mpi";
        return task_read_master(task, error);
    }
    task->store = "tcp";
    task->main_port = (int32_t)(10000 + job % 1000 + 1000 * (int64_t)(element % 5));
    LEVIN_TRY(read_hosts(self, task, error));
    return task_read_master(task, error);
}

static levin_status create(const levin_host *host, void **self, levin_error *error)
{
    (void)host;
    *self = calloc(1, sizeof(lsf));
    return *self ? LEVIN_OK : out_of_memory(error);
}

static void destroy(void *opaque)
{
    lsf *self = opaque;
    buffer_free(&self->hosts);
    free(self);
}

static const levin_environment environment = {sizeof environment, detect, describe, NULL};
DEFINE_PLUGIN(environment, .create = create, .destroy = destroy);

LEVIN_PLUGIN(plugin, LEVIN_KIND_ENVIRONMENT, "lsf", "", PACKAGE_VERSION, 55, "IBM LSF with jsrun");
