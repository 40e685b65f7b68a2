/* An optimizer: RMSprop.
 *
 *     levin fit --optimizer=@NAME@ --optimizer.lr=0.0005
 *
 * It updates any range of weights, so it works under every strategy. See <levin/optimizer.h>. */
#define LEVIN_TARGET_ABI_MINOR 1

#include <levin/optimizer.h>
#include <math.h>

static const levin_option options[] = {
    {"lr", LEVIN_OPTION_REAL, "0.001", "The learning rate", "[0,)"},
    {"alpha", LEVIN_OPTION_REAL, "0.99", "How long squared gradients are remembered", "[0,1)"},
    {"eps", LEVIN_OPTION_REAL, "1e-8", "Keeps the divisor above zero", "(0,)"},
    {"weight-decay", LEVIN_OPTION_REAL, "0", "This times a weight is added to its gradient",
     "[0,)"},
};

/* Levin allocates this state, shards it and keeps it in checkpoints. */
static uint32_t states(void *self, const char *names[LEVIN_MAX_STATES])
{
    (void)self;
    names[0] = "square_avg";
    return 1;
}

/* With this, --param-groups.weight-decay works. A schedule that sets the momentum is refused. */
static uint32_t overrides(void *self, uint32_t needed)
{
    (void)self;
    return needed & LEVIN_OVERRIDE_WEIGHT_DECAY;
}

static float weight_decay(const levin_host *host, const levin_update *update)
{
    if (!update->decays)
        return 0;
    return (float)(update->weight_decay ? *update->weight_decay
                                        : host->option(host, "weight-decay")->real);
}

/* Without `create`, a slot's `self` is the host table. */
static levin_status update(void *self, const levin_update *update, levin_error *error)
{
    const levin_host *host = self;
    const float alpha = (float)host->option(host, "alpha")->real;
    const float epsilon = (float)host->option(host, "eps")->real;
    const float rate = (float)update->learning_rate; /* "lr", after the schedule. */
    const float decay = weight_decay(host, update);
    float *squares = update->states[0];
    (void)error;
    for (int64_t i = 0; i < update->count; i++) {
        const float gradient =
            update->gradients[i] * *update->gradient_scale + decay * update->weights[i];
        squares[i] = alpha * squares[i] + (1 - alpha) * gradient * gradient;
        update->weights[i] -= rate * gradient / (sqrtf(squares[i]) + epsilon);
    }
    return LEVIN_OK;
}

static const levin_optimizer table = {
    .struct_size = sizeof table, .states = states, .update = update, .overrides = overrides};

static const levin_plugin plugin = {.struct_size = sizeof plugin,
                                    .option_count = LEVIN_COUNT(options),
                                    .options = options,
                                    .table = &table};

LEVIN_PLUGIN(plugin, LEVIN_KIND_OPTIMIZER, "@NAME@", "", "0.1", 0, "RMSprop");
