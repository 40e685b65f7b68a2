/* Makes the accelerator template a device with `forward_many` and `defer`. */

static levin_status forward_many(void *self, const levin_op *const *ops, uint32_t count, levin_error *error)
{
    for (uint32_t i = 0; i < count; i++) {
        if (ops[i]->code != ops[0]->code)
            return levin_fail(error, LEVIN_FAILED, "`forward_many` was given two codes.");
        LEVIN_TRY(forward(self, NULL, ops[i], error));
        const uint32_t *bits = ops[i]->output.data;
        for (int64_t at = 0; ops[i]->saved && at < ops[i]->output.shape[0]; at++)
            ((uint16_t *)ops[i]->saved)[at] = (bits[at] + 0x7FFF + (bits[at] >> 16 & 1)) >> 16;
    }
    return LEVIN_OK;
}

static struct call {
    levin_status (*run)(void *self, void *kernel, const levin_op *op, levin_error *error); /* NULL for a copy. */
    levin_op op;
    void *to;
    const void *from;
    uint64_t size;
} held[256];
static int held_count, is_deferring;

static levin_status submit(levin_error *error)
{
    const struct call *end = held + held_count;
    held_count = 0;
    for (const struct call *call = held; call < end; call++)
        LEVIN_TRY(call->run ? call->run(NULL, NULL, &call->op, error)
                            : copy(NULL, 0, call->to, call->from, call->size, error));
    return LEVIN_OK;
}

static levin_status queue(struct call call, levin_error *error)
{
    held[held_count++] = call;
    return is_deferring && held_count < LEVIN_COUNT(held) ? LEVIN_OK : submit(error);
}

static levin_status queue_forward(void *self, void *kernel, const levin_op *op, levin_error *error)
{
    return queue((struct call){forward, *op}, error);
}

static levin_status queue_backward(void *self, void *kernel, const levin_op *op, levin_error *error)
{
    return queue((struct call){backward, *op}, error);
}

static levin_status queue_copy(void *self, int32_t way, void *to, const void *from, uint64_t size, levin_error *error)
{
    return queue((struct call){.to = to, .from = from, .size = size}, error);
}

static levin_status defer(void *self, int32_t defers, levin_error *error)
{
    is_deferring = defers;
    return defers ? LEVIN_OK : submit(error);
}

static levin_status mark(void *self, uint64_t *position, levin_error *error)
{
    static uint64_t marks;
    *position = ++marks;
    return submit(error); /* Before a mark. */
}

static levin_status reached(void *self, uint64_t position, int32_t *done, levin_error *error)
{
    *done = 1;
    return LEVIN_OK;
}

#define SLOTS                                                                                                    \
    .flags = LEVIN_ACCELERATOR_DEVICE, .forward = queue_forward, .backward = queue_backward, .copy = queue_copy, \
    .mark = mark, .reached = reached, .forward_many = forward_many, .defer = defer
