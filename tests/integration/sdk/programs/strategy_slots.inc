/* Gives the strategy template bf16 copies, early updates and `revise`. */

static uint16_t copies[1 << 16];

static uint16_t *rounded_weights(void *opaque, const levin_slice *slice)
{
    return copies + (slice->gradients - ((strategy *)opaque)->gradients);
}

static levin_status write_both(void *opaque, uint32_t unit, uint32_t plane, const float *values, levin_error *error)
{
    const strategy *self = opaque;
    const uint32_t *bits = (const uint32_t *)values;
    for (int64_t i = 0; plane == 0 && self->workload->rounded[unit] && i < self->units[unit].count; i++)
        rounded_weights(opaque, &self->units[unit])[i] = (bits[i] + 0x7FFF + (bits[i] >> 16 & 1)) >> 16;
    return write_unit(opaque, unit, plane, values, error);
}

static levin_status enter_copy(void *opaque, levin_visit *visit, levin_error *error)
{
    const strategy *self = opaque;
    LEVIN_TRY(enter(opaque, visit, error));
    if (self->workload->rounded[visit->unit])
        visit->weights = (float *)rounded_weights(opaque, &self->units[visit->unit]);
    return LEVIN_OK;
}

static levin_status leave(void *opaque, const levin_visit *visit, levin_error *error)
{
    const strategy *self = opaque;
    const levin_workload *workload = self->workload;
    if (!workload->updates_early || visit->direction != LEVIN_VISIT_BACKWARD)
        return LEVIN_OK;
    return workload->update(workload, LEVIN_SLICES_WHOLE, &self->units[visit->unit], 1, error);
}

static levin_status step_unless_early(void *opaque, levin_error *error)
{
    const levin_workload *workload = ((strategy *)opaque)->workload;
    return workload->updates_early ? LEVIN_OK : step(opaque, error);
}

static levin_status revise(void *opaque, levin_error *error)
{
    const strategy *self = opaque;
    const uint32_t count = self->workload->unit_count;
    return self->workload->update(self->workload, LEVIN_SLICES_WHOLE, self->units, count, error);
}

#define SLOTS                                                                            \
    .write = write_both, .enter = enter_copy, .leave = leave, .step = step_unless_early, \
    .rounded_weights = rounded_weights, .revise = revise
