/* The memory that a rank will need, and whether the accelerator has it. */
#include "core/trainer/session.h"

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

levin_status session_plan_memory(session *self, levin_error *error)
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
    return check_accelerator(self, error);
}
