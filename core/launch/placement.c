#include "core/launch/placement.h"

#include "core/launch/machine.h"
#include "core/launch/spawn/parent.h"
#include "sdk/support/plural.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_RANKS = 1 << 20, MAX_THREADS = 4096 };

static int is_list(const levin_value *devices)
{
    return devices && devices->text && strchr(devices->text, ',');
}

static int is_listed_before(const char *list, const char *item, long device)
{
    for (; list < item; list = strchr(list, ',') + 1)
        if (strtol(list, NULL, 10) == device)
            return 1;
    return 0;
}

static levin_status count_listed(const placement_request *request, int32_t *count,
                                 levin_error *error)
{
    const char *text = request->devices->text;
    for (const char *item = text; *item; ++*count) {
        char *end = NULL;
        const long device = strtol(item, &end, 10);
        if (end == item || device < 0 || device > INT32_MAX || (*end && *end != ','))
            return levin_fail(error, LEVIN_INVALID,
                              "--devices=%s is neither a count nor a list such as 0,2.", text);
        if (request->visible_devices > 0 && device >= request->visible_devices)
            return levin_fail(error, LEVIN_INVALID,
                              "--devices=%s names device %ld, but this process sees %d device%s, "
                              "numbered from 0.",
                              text, device, request->visible_devices,
                              plural(request->visible_devices));
        if (request->visible_devices > 0 && is_listed_before(text, item, device))
            return levin_fail(error, LEVIN_INVALID,
                              "--devices=%s names device %ld twice, but each rank needs its own.",
                              text, device);
        item = *end ? end + 1 : end;
    }
    return LEVIN_OK;
}

/* The number of devices that the user asked for on each node, or 0. */
static levin_status count_devices(const placement_request *request, int32_t *count,
                                  levin_error *error)
{
    const char *text = request->devices ? request->devices->text : NULL;
    *count = 0;
    if (!text || strcmp(text, "auto") == 0)
        return LEVIN_OK;
    if (is_list(request->devices))
        return count_listed(request, count, error);
    char *end = NULL;
    const long number = strtol(text, &end, 10);
    if (*end || number == 0 || number < -1 || number > MAX_RANKS_PER_TASK)
        return levin_fail(error, LEVIN_INVALID,
                          "--devices=%s: give a count from 1 to %d, or a list such as 0,2. "
                          "A list of one device ends in a comma: '0,'.",
                          text, MAX_RANKS_PER_TASK);
    *count = number == -1 ? request->visible_devices : (int32_t)number;
    return LEVIN_OK;
}

static levin_status check_task(const placement *self, levin_error *error)
{
    const levin_task *task = &self->task;
    if (task->size < 1 || task->size > MAX_RANKS || task->rank < 0 || task->rank >= task->size ||
        task->local_rank < 0 || task->local_size < 0 || task->local_size > task->size ||
        (task->local_size > 0 && task->local_rank >= task->local_size))
        return levin_fail(error, LEVIN_INVALID,
                          "the %s environment makes this task %d of %d, and %d of %d on its node, "
                          "which cannot be.",
                          self->request.environment, task->rank, task->size, task->local_rank,
                          task->local_size);
    return LEVIN_OK;
}

static levin_status count_nodes(placement *self, levin_error *error)
{
    const levin_task *task = &self->task;
    const levin_value *nodes = self->request.nodes;
    self->node_count = task->local_size == task->size || task->size == 1 ? 1 : task->node_count;
    if (!nodes || !nodes->text || nodes->source == LEVIN_FROM_DEFAULT)
        return LEVIN_OK;
    if (self->node_count > 0 && nodes->integer != self->node_count)
        return levin_fail(error, LEVIN_INVALID,
                          "--num-nodes=%s, but this job (%s) runs on %d node%s. Drop --num-nodes, "
                          "or start it on %s.",
                          nodes->text, self->request.environment, self->node_count,
                          plural(self->node_count), nodes->text);
    if (nodes->integer > task->size)
        return levin_fail(error, LEVIN_INVALID,
                          "--num-nodes=%s, but this job (%s) has only %d tasks. Drop --num-nodes.",
                          nodes->text, self->request.environment, task->size);
    self->node_count = (int32_t)nodes->integer;
    return LEVIN_OK;
}

static int has_one_task_per_node(const placement *self)
{
    return self->node_count > 0 ? self->node_count == self->task.size : self->task.local_size == 1;
}

/* Each task is one rank, so --devices can only agree or disagree with the launcher. */
static levin_status check_against_tasks(const placement *self, int32_t devices, levin_error *error)
{
    const levin_task *task = &self->task;
    const char *text = self->request.devices->text;
    const char *launcher = self->request.environment;
    if (task->local_size > 0 && task->local_size != devices)
        return levin_fail(error, LEVIN_INVALID,
                          "--devices=%s, but the launcher (%s) started %d task%s on this node. "
                          "Drop --devices, or start %d task%s on each node.",
                          text, launcher, task->local_size, plural(task->local_size), devices,
                          devices > 1 ? "s, or just one," : "");
    if (task->local_rank >= devices)
        return levin_fail(error, LEVIN_INVALID,
                          "--devices=%s, but the launcher (%s) started at least %d tasks on this "
                          "node. Drop --devices.",
                          text, launcher, task->local_rank + 1);
    if (devices > task->size ||
        (self->node_count > 0 && (int64_t)devices * self->node_count != task->size))
        return levin_fail(error, LEVIN_INVALID,
                          "--devices=%s asks for %d ranks on each node, but the launcher (%s) "
                          "started %d tasks in all. Drop --devices.",
                          text, devices, launcher, task->size);
    return LEVIN_OK;
}

static int32_t default_devices(const placement *self)
{
    const levin_task *task = &self->task;
    const int32_t count = task->default_devices > 0   ? task->default_devices
                          : task->default_devices < 0 ? self->request.visible_devices
                          : task->launched            ? 1
                                                      : self->request.fallback_devices;
    return count > 0 ? count : 1;
}

static levin_status count_ranks(placement *self, int32_t devices, levin_error *error)
{
    const placement_request *request = &self->request;
    if (!has_one_task_per_node(self))
        return devices > 0 ? check_against_tasks(self, devices, error) : LEVIN_OK;
    const int32_t count = devices > 0 ? devices : default_devices(self);
    if (request->visible_devices > 0 && count > request->visible_devices &&
        !is_list(request->devices) && request->launch != LEVIN_LAUNCH_DELEGATE)
        return levin_fail(error, LEVIN_INVALID,
                          "%d ranks on this node need a device each, but this process sees %d. "
                          "Use --devices=%d.",
                          count, request->visible_devices, request->visible_devices);
    if (count > MAX_RANKS_PER_TASK || (int64_t)count * self->task.size > MAX_RANKS)
        return levin_fail(error, LEVIN_INVALID, "%d ranks on each of %d node%s are too many.",
                          count, self->task.size, plural(self->task.size));
    self->ranks_per_task = count;
    return LEVIN_OK;
}

/* Makes the task a job of its own, for a strategy that runs on a single device. */
static void isolate(levin_task *task)
{
    task->size = task->local_size = task->node_count = 1;
    task->rank = task->local_rank = task->node_rank = task->has_mpi = 0;
}

levin_status placement_resolve(const levin_task *task, const placement_request *request,
                               placement *out, levin_error *error)
{
    *out = (placement){.request = *request, .task = *task, .node_count = 1, .ranks_per_task = 1};
    if (task->is_one_rank)
        out->request.devices = NULL;
    int32_t devices = 0;
    LEVIN_TRY(count_devices(&out->request, &devices, error));
    if (request->launch == LEVIN_LAUNCH_NONE) {
        isolate(&out->task);
    } else {
        LEVIN_TRY(check_task(out, error));
        LEVIN_TRY(count_nodes(out, error));
        LEVIN_TRY(count_ranks(out, devices, error));
    }
    if (request->launch == LEVIN_LAUNCH_FORK && task->size > 1)
        return levin_fail(error, LEVIN_INVALID,
                          "this strategy forks all its ranks, but the launcher (%s) started %d "
                          "tasks. Use --strategy=ddp.",
                          request->environment, task->size);
    if (request->launch == LEVIN_LAUNCH_EXEC && parent_info_get()->index < out->ranks_per_task)
        out->index = parent_info_get()->index;
    out->world_size = out->task.size * out->ranks_per_task;
    out->standalone = out->task.size == 1 && out->index == 0;
    return LEVIN_OK;
}

void placement_choose_device(const placement *self, levin_run *run)
{
    const int32_t visible = self->request.visible_devices;
    run->device = visible > 0 ? run->local_rank % visible : run->local_rank;
    if (!is_list(self->request.devices))
        return;
    const char *item = self->request.devices->text;
    for (int32_t skipped = 0; skipped < run->local_rank && strchr(item, ','); skipped++)
        item = strchr(item, ',') + 1;
    run->device = (int32_t)strtol(item, NULL, 10);
}

/* Returns the first number of an OpenMP variable, which may list one for each level; or 0. */
static int32_t openmp_count(const char *name)
{
    const char *text = getenv(name);
    const long count = text ? strtol(text, NULL, 10) : 0;
    return count > 0 && count <= MAX_THREADS ? (int32_t)count : 0;
}

void placement_assign_threads(const placement *self, int32_t on_cores, int32_t on_quota,
                              levin_run *run)
{
    const levin_value *threads = self->request.threads;
    const double quota = machine_quota("") / on_quota;
    double cores = (double)machine_cores() / on_cores;
    if (quota > 0 && quota < cores)
        cores = quota;
    if (self->task.cpus > 0)
        cores = fmin(cores, (double)self->task.cpus / self->ranks_per_task);
    run->threads = cores >= 1 ? (int32_t)cores : 1;
    if (self->task.threads > 0 && self->task.threads < run->threads)
        run->threads = self->task.threads;
    const int32_t asked = openmp_count("OMP_NUM_THREADS"), limit = openmp_count("OMP_THREAD_LIMIT");
    if (asked > 0)
        run->threads = asked;
    if (limit > 0 && limit < run->threads)
        run->threads = limit;
    if (threads && threads->text && threads->integer > 0)
        run->threads = (int32_t)threads->integer;
    run->crowded = run->threads > cores;
}

void placement_fill_run(const placement *self, int32_t index, levin_run *run)
{
    const levin_task *task = &self->task;
    const int32_t local_tasks = task->local_size > 0 ? task->local_size : task->local_rank + 1;
    run->rank = placement_rank(self, index);
    run->world_size = self->world_size;
    run->local_rank = task->local_rank * self->ranks_per_task + index;
    run->local_size = local_tasks * self->ranks_per_task;
    run->node_rank = task->node_rank;
    placement_choose_device(self, run);
    /* Until the topology is known, a mask that is small enough counts as a binding per task. */
    const int bound = (long)machine_cores() * local_tasks <= sysconf(_SC_NPROCESSORS_ONLN);
    placement_assign_threads(self, bound ? self->ranks_per_task : run->local_size, run->local_size,
                             run);
}
