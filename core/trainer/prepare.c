/* Everything that can be found wrong before a device is opened: data, model, sizes and memory. */
#include "core/trainer/session.h"
#include "core/trainer/settings.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* A pattern also covers what lies below it: "h.0" matches "h.0.ln_1.weight". */
static int matches(const char *pattern, const char *name)
{
    char below[1024];
    (void)snprintf(below, sizeof below, "%s.*", pattern);
    return fnmatch(pattern, name, 0) == 0 || fnmatch(below, name, 0) == 0;
}

static levin_status mark(session *self, const char *option, uint32_t flag, levin_error *error)
{
    uint32_t count = 0;
    const network_parameter *parameters = network_parameters(self->network, &count);
    const levin_value *patterns = session_option(self, option);
    for (uint32_t p = 0; p < patterns->count; p++) {
        int found = 0;
        for (uint32_t i = 0; i < count; i++) {
            if (matches(patterns->items[p].text, parameters[i].spec.name)) {
                network_mark(self->network, i, flag);
                found = 1;
            }
        }
        if (!found)
            return levin_fail(error, LEVIN_INVALID,
                              "--%s=%s matches no parameter. They have names such as %s; * stands "
                              "for any text.",
                              option, patterns->items[p].text,
                              count ? parameters[0].spec.name : "(there are none)");
    }
    return LEVIN_OK;
}

static levin_status build(session *self, levin_error *error)
{
    LEVIN_TRY(network_build(self->model, &self->schema, &self->network, error));
    LEVIN_TRY(mark(self, "freeze", LEVIN_PARAMETER_FROZEN, error));
    LEVIN_TRY(mark(self, "no-decay", LEVIN_PARAMETER_NO_DECAY, error));
    uint32_t count = 0;
    const network_parameter *parameters = network_parameters(self->network, &count);
    self->specs = calloc(count + 1, sizeof(const levin_parameter *));
    if (!self->specs)
        return out_of_memory(error);
    int trainable = 0;
    for (uint32_t i = 0; i < count; i++) {
        self->specs[i] = &parameters[i].spec;
        trainable |= !(parameters[i].spec.flags & LEVIN_PARAMETER_FROZEN);
    }
    if (!trainable && session_trains(self))
        return levin_fail(error, LEVIN_INVALID, "every parameter is frozen: nothing would train.");

    self->state = (model_state){.network = self->network, .strategy = self->strategy};
    const levin_optimizer *optimizer = self->optimizer->table;
    if (session_trains(self) && optimizer->states)
        self->state.state_count = optimizer->states(self->optimizer->self, self->state.state_names);
    if (self->state.state_count > LEVIN_MAX_STATES)
        return levin_fail(error, LEVIN_INVALID, "the optimizer %s keeps more than %d states.",
                          self->optimizer->identity->name, LEVIN_MAX_STATES);
    return LEVIN_OK;
}

static levin_status match_weights(session *self, levin_error *error)
{
    const call *parent = self->call;
    if (parent->checkpoint)
        return weight_source_match(&self->weights, parent->checkpoint, self->network, NULL, error);
    if (parent->initial.path)
        return weight_source_match(&self->weights, &parent->initial, self->network, self->model,
                                   error);
    return LEVIN_OK;
}

/* The global batch is the mathematics. The pass only bounds how much is computed at once. */
static levin_status size_batches(session *self, levin_error *error)
{
    const levin_value *size = session_option(self, "batch-size");
    const levin_value *passes = session_option(self, "accumulate-grad-batches");
    const levin_value *global = session_option(self, "global-batch-size");
    const int64_t world = self->run.world_size;
    const int sized = size->source != LEVIN_FROM_DEFAULT;
    const int split = passes->source != LEVIN_FROM_DEFAULT;
    int64_t whole = 0;
    if (__builtin_mul_overflow(size->integer * passes->integer, world, &whole))
        return levin_fail(error, LEVIN_INVALID, "--batch-size=%s is too large.", size->text);
    const int64_t asked = global->text ? global->integer : whole;
    int64_t pass = sized ? size->integer : INT64_MAX;
    whole = asked;

    const call *parent = self->call;
    const int unsaid = !sized && !split && !global->text;
    if (parent->checkpoint && (parent->resumes || (unsaid && !session_trains(self)))) {
        snapshot_data saved;
        LEVIN_TRY(snapshot_read_data(parent->checkpoint, &saved, error));
        if (global->source != LEVIN_FROM_USER)
            whole = saved.global_batch;
        if (!sized && !split)
            pass = saved.pass;
        if (whole != asked && !unsaid)
            levin_say(&self->shop.services, LEVIN_NOTE,
                      "keeping the checkpoint's global batch of %" PRId64 ", not %" PRId64
                      ". --global-batch-size changes it.",
                      whole, asked);
    }
    pass = smaller(pass, divide_up(divide_up(whole, world), passes->integer));
    self->batching = (batching){whole, pass, self->run.rank, self->run.world_size};
    self->run.global_batch = whole;
    return LEVIN_OK;
}

/* No buffer need be larger than a rank's share of the largest part. */
static int64_t largest_pass(const session *self)
{
    int64_t samples = 1;
    for (int part = 0; part < PART_COUNT; part++)
        if (self->parts[part].count > samples)
            samples = self->parts[part].count;
    return smaller(self->batching.pass, divide_up(samples, self->run.world_size));
}

static levin_status measure_run(session *self, levin_error *error)
{
    levin_run *run = &self->run;
    const int64_t samples = self->parts[LEVIN_PART_TRAIN].count;
    const int64_t dev = settings_dev_batches(self->shop.options);
    const int64_t batches = divide_up(samples, run->global_batch);
    int64_t limit = 0;
    LEVIN_TRY(settings_portion(self->shop.options, "limit-train-batches", batches, &limit, error));
    run->steps_per_epoch = smaller(batches, dev ? dev : limit);
    self->epoch_samples = smaller(samples, run->steps_per_epoch * run->global_batch);

    const levin_value *epochs = session_option(self, "max-epochs");
    const levin_value *steps = session_option(self, "max-steps");
    const int limited = epochs->text || steps->text || session_option(self, "max-time")->text;
    int64_t last_epoch = !limited ? 1 : epochs->text ? epochs->integer : -1;
    self->last_step = steps->text && steps->integer >= 0 && !dev ? steps->integer : INT64_MAX;
    if (dev)
        last_epoch = run->epoch + 1;
    if (last_epoch >= 0) {
        const int64_t left =
            self->epoch_samples - smaller(self->position.cursor, self->epoch_samples);
        const double more = (double)divide_up(left, run->global_batch) +
                            (double)(last_epoch - run->epoch - 1) * (double)run->steps_per_epoch;
        if (more < 1e15)
            self->last_step =
                smaller(self->last_step, run->step + (last_epoch > run->epoch ? (int64_t)more : 0));
    }
    run->last_step = self->last_step == INT64_MAX ? 0 : self->last_step;

    /* Found wrong now, and not at the end of the first epoch. */
    static const char *const portions[] = {"limit-val-batches", "limit-test-batches",
                                           "val-check-interval"};
    for (size_t i = 0; i < LEVIN_COUNT(portions); i++)
        LEVIN_TRY(settings_portion(self->shop.options, portions[i], 1, &limit, error));
    /* To the schedule, a length of 0 means a run without end. */
    return schedule_read(&self->schedule, self->shop.options,
                         self->last_step == 0 ? 1 : run->last_step, error);
}

static uint64_t replica_bytes(const levin_workload *workload)
{
    uint64_t count = 0;
    for (uint32_t i = 0; i < workload->unit_count; i++) {
        const levin_unit *unit = &workload->units[i];
        count += (uint64_t)unit->count *
                 (workload->trains && unit->trainable ? 2 + workload->state_count : 1);
    }
    return count * sizeof(float);
}

static levin_status plan_memory(session *self, levin_error *error)
{
    const int32_t command = self->run.command;
    const network_use use = {
        .samples = self->batching.pass,
        .mode = session_trains(self)               ? LEVIN_PASS_TRAIN
                : command == LEVIN_COMMAND_PREDICT ? LEVIN_PASS_PREDICT
                                                   : LEVIN_PASS_EVALUATE,
        .recompute = (int32_t)session_option(self, "activation-checkpointing")->integer,
    };
    LEVIN_TRY(network_plan(self->network, self->accelerator, &use, &self->activation_bytes, error));

    levin_workload *workload = &self->workload;
    *workload = (levin_workload){.struct_size = sizeof *workload,
                                 .trains = session_trains(self),
                                 .state_count = self->state.state_count,
                                 .world_size = self->run.world_size,
                                 .collective_flags = self->call->collective_flags,
                                 .update = session_update};
    workload->units = network_units(self->network, &workload->unit_count);
    const levin_strategy *strategy = self->strategy->table;
    self->state_bytes = strategy->memory ? strategy->memory(self->strategy->self, workload)
                                         : replica_bytes(workload);
    const levin_accelerator *accelerator = self->accelerator->table;
    self->total_bytes = self->state_bytes + self->activation_bytes;
    if (!(accelerator->flags & LEVIN_ACCELERATOR_DEVICE))
        self->total_bytes += model_state_transfer_bytes(self->network);
    return LEVIN_OK;
}

static levin_status check_accelerator(const session *self, levin_error *error)
{
    const levin_accelerator *accelerator = self->accelerator->table;
    const levin_optimizer *optimizer = self->optimizer->table;
    const int remote = (accelerator->flags & LEVIN_ACCELERATOR_DEVICE) != 0;
    if (remote && session_trains(self) && !(optimizer->flags & LEVIN_OPTIMIZER_ON_DEVICE))
        return levin_fail(error, LEVIN_INVALID,
                          "the optimizer %s works only in host memory, not on %s. Choose another "
                          "optimizer or accelerator.",
                          self->optimizer->identity->name, self->run.accelerator);
    if (self->run.command == LEVIN_COMMAND_PLAN || !accelerator->capacity)
        return LEVIN_OK;
    const double gib = 1 << 30;
    const double free_bytes = (double)accelerator->capacity(self->accelerator->self);
    const int32_t ranks = remote ? 1 : self->run.local_size;
    const double needed = (double)self->total_bytes * ranks;
    if (free_bytes == 0 || needed <= free_bytes)
        return LEVIN_OK;
    return levin_fail(
        error, LEVIN_INVALID,
        "the model is too large for memory: it needs %.1f GiB on %s (%d x %.1f GiB of "
        "state and %.1f GiB of activations), and %.1f GiB are free. %s",
        needed / gib, self->run.accelerator, ranks, (double)self->state_bytes / gib,
        (double)self->activation_bytes / gib, free_bytes / gib,
        self->activation_bytes > self->state_bytes
            ? "Lower --batch-size and raise --accumulate-grad-batches, or use "
              "--activation-checkpointing."
            : "Use a smaller model, or a sharded strategy over more devices.");
}

levin_status session_prepare(session *self, levin_error *error)
{
    LEVIN_TRY(predict_check(self, error));
    const levin_value *time = session_option(self, "max-time");
    self->deadline = time->text ? self->call->started + time->real : INFINITY;
    self->seed = (uint64_t)session_option(self, "seed")->integer;
    self->clip = session_option(self, "gradient-clip-val")->real;
    self->rate_scale = session_option(self, "lr-scale")->real;

    /* A checkpoint's model keeps its shapes, whatever data it meets now. */
    if (self->call->checkpoint) {
        LEVIN_TRY(snapshot_restore_schema(self, error));
        LEVIN_TRY(build(self, error));
    }
    LEVIN_TRY(session_open_main_data(self, error));
    if (!self->network)
        LEVIN_TRY(build(self, error));
    LEVIN_TRY(match_weights(self, error));
    LEVIN_TRY(session_open_other_data(self, error));
    LEVIN_TRY(size_batches(self, error));
    self->saved_pass = self->batching.pass;
    self->batching.pass = largest_pass(self);
    LEVIN_TRY(snapshot_restore_position(self, error));
    if (session_trains(self))
        LEVIN_TRY(measure_run(self, error));
    LEVIN_TRY(plan_memory(self, error));
    return check_accelerator(self, error);
}
