/* Local SGD: each rank trains its own replica, and every few steps all take the replicas' mean.
 * That divides the traffic by the period, at the price of other mathematics than one process's.
 *
 *     levin fit --plugin-dir=. --strategy=local_sgd --devices=2 --strategy.period=8
 */
#include <levin/strategy.h>
#include <stdlib.h>

static const levin_option options[] = {
    {"period", LEVIN_OPTION_INTEGER, "4", "Steps between averages", "[1,)"},
};

typedef struct local_sgd {
    const levin_host *host;
    const levin_workload *workload;
    levin_slice *slices;
    float *replica; /* All weights and optimizer state, contiguous for one all-reduce. */
    int64_t replica_count;
    int64_t steps_apart; /* Steps since the replicas were last averaged. */
} local_sgd;

static levin_status resolve(void *self, const levin_situation *situation, levin_choice *choice,
                            levin_error *error)
{
    (void)self, (void)situation, (void)error;
    choice->launch = LEVIN_LAUNCH_EXEC;
    return LEVIN_OK;
}

/* The group's memory is freed with the group. */
static levin_status allocate(const levin_group *group, int64_t count, float **floats,
                             levin_error *error)
{
    void *memory = NULL;
    LEVIN_TRY(group->allocate(group, (uint64_t)count * sizeof(float), &memory, error));
    *floats = memory;
    return LEVIN_OK;
}

static levin_status setup(void *opaque, const levin_workload *job, levin_error *error)
{
    local_sgd *self = opaque;
    self->workload = job;
    int64_t weights = 0;
    for (uint32_t i = 0; i < job->unit_count; i++)
        weights += job->units[i].count;
    float *gradients = NULL;
    self->replica_count = weights * (1 + job->state_count);
    LEVIN_TRY(allocate(job->group, self->replica_count, &self->replica, error));
    LEVIN_TRY(allocate(job->group, weights, &gradients, error));
    if (job->unit_count == 0 || !(self->slices = calloc(job->unit_count, sizeof *self->slices)))
        return levin_fail(error, LEVIN_NO_MEMORY, "out of memory.");
    float *next = self->replica;
    for (uint32_t i = 0; i < job->unit_count; i++) {
        const int64_t count = job->units[i].count;
        self->slices[i] = (levin_slice){i, 0, count, next, gradients, {0}};
        for (uint32_t state = 0; state < job->state_count; state++)
            self->slices[i].states[state] = next + (1 + state) * count;
        next += (1 + job->state_count) * count;
        gradients += count;
    }
    return LEVIN_OK;
}

/* Every rank makes the same calls, so all of them agree on whether there is anything to do. */
static levin_status average(local_sgd *self, levin_error *error)
{
    const levin_workload *job = self->workload;
    if (self->steps_apart == 0)
        return LEVIN_OK;
    self->steps_apart = 0;
    LEVIN_TRY(levin_group_exchange(job->group, LEVIN_ALL_REDUCE, LEVIN_F32, self->replica,
                                   self->replica_count, error));
    return levin_device_scale_add(job->device, 0, NULL, 1.0 / job->world_size, self->replica,
                                  self->replica_count, error);
}

static levin_status step(void *opaque, levin_error *error)
{
    local_sgd *self = opaque;
    const levin_workload *job = self->workload;
    LEVIN_TRY(job->update(job, LEVIN_SLICES_LOCAL, self->slices, job->unit_count, error));
    if (++self->steps_apart < self->host->option(self->host, "period")->integer)
        return LEVIN_OK;
    return average(self, error);
}

static levin_status enter(void *opaque, levin_visit *visit, levin_error *error)
{
    local_sgd *self = opaque;
    const levin_slice *slice = &self->slices[visit->unit];
    visit->weights = slice->weights;
    visit->gradients = (float *)slice->gradients;
    visit->accumulate = visit->pass != 0;
    /* Validation should judge one model, the one that a checkpoint would hold. */
    return visit->direction == LEVIN_VISIT_EVALUATE ? average(self, error) : LEVIN_OK;
}

static levin_status transfer(const local_sgd *self, int32_t direction, uint32_t unit,
                             uint32_t plane, float *values, levin_error *error)
{
    const int64_t count = self->slices[unit].count;
    float *held = self->slices[unit].weights + plane * count;
    const int out = direction == LEVIN_COPY_TO_HOST;
    return levin_device_copy(self->workload->device, direction, out ? values : held,
                             out ? held : values, (uint64_t)count * sizeof(float), error);
}

static levin_status write_plane(void *self, uint32_t unit, uint32_t plane, const float *values,
                                levin_error *error)
{
    return transfer(self, LEVIN_COPY_TO_DEVICE, unit, plane, (float *)values, error);
}

static levin_status read_plane(void *self, uint32_t unit, uint32_t plane, float *values,
                               levin_error *error)
{
    LEVIN_TRY(average(self, error));
    return transfer(self, LEVIN_COPY_TO_HOST, unit, plane, values, error);
}

static levin_status create(const levin_host *host, void **created, levin_error *error)
{
    local_sgd *self = *created = calloc(1, sizeof *self);
    if (!self)
        return levin_fail(error, LEVIN_NO_MEMORY, "out of memory.");
    self->host = host;
    return LEVIN_OK;
}

static void destroy(void *self)
{
    free(((local_sgd *)self)->slices);
    free(self);
}

static const levin_strategy table = {.struct_size = sizeof table,
                                     .fidelity = LEVIN_STRATEGY_APPROXIMATE,
                                     .resolve = resolve,
                                     .setup = setup,
                                     .write = write_plane,
                                     .read = read_plane,
                                     .enter = enter,
                                     .step = step};

static const levin_plugin plugin = {.struct_size = sizeof plugin,
                                    .option_count = LEVIN_COUNT(options),
                                    .options = options,
                                    .table = &table,
                                    .create = create,
                                    .destroy = destroy};

LEVIN_PLUGIN(plugin, LEVIN_KIND_STRATEGY, "local_sgd", "", "1.0", 0,
             "Replicas that train apart, and are averaged every few steps");
