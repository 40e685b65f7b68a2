/* Lion (Chen and others, 2023): every weight moves by the learning rate, against the sign of a
 * blend of its gradient and its momentum. It keeps half the state that Adam does.
 *
 *     levin fit --plugin-dir=. --optimizer=lion --optimizer.lr=0.0003
 */
#include <levin/optimizer.h>

static const levin_option options[] = {
    {"lr", LEVIN_OPTION_REAL, "0.0001", "The learning rate", "[0,)"},
    {"betas", LEVIN_OPTION_REAL | LEVIN_OPTION_LIST, "0.9,0.99",
     "The momentum's share in the update, and in the next momentum", "[0,1)"},
    {"weight-decay", LEVIN_OPTION_REAL, "0", "Decoupled, as in AdamW", "[0,)"},
};

static levin_status create(const levin_host *host, void **self, levin_error *error)
{
    *self = (void *)host;
    if (host->option(host, "betas")->count != 2)
        return levin_fail(error, LEVIN_INVALID, "--optimizer.betas takes two values, as 0.9,0.99.");
    return LEVIN_OK;
}

static uint32_t name_states(void *self, const char *names[LEVIN_MAX_STATES])
{
    (void)self;
    names[0] = "exp_avg";
    return 1;
}

static levin_status update(void *self, const levin_update *run, levin_error *error)
{
    const levin_host *host = self;
    const levin_value *betas = host->option(host, "betas")->items;
    const float beta1 = (float)betas[0].real, beta2 = (float)betas[1].real;
    const double decay = run->decays ? host->option(host, "weight-decay")->real : 0;
    const float keep = (float)(1 - run->learning_rate * decay), rate = (float)run->learning_rate;
    const float scale = *run->gradient_scale;
    float *weights = run->weights, *momentum = run->states[0];
    (void)error;
    for (int64_t i = 0; i < run->count; i++) {
        const float gradient = run->gradients[i] * scale;
        const float blend = beta1 * momentum[i] + (1 - beta1) * gradient;
        weights[i] = weights[i] * keep - rate * (float)((blend > 0) - (blend < 0));
        momentum[i] = beta2 * momentum[i] + (1 - beta2) * gradient;
    }
    return LEVIN_OK;
}

static const levin_optimizer table = {
    .struct_size = sizeof table, .states = name_states, .update = update};

static const levin_plugin plugin = {.struct_size = sizeof plugin,
                                    .option_count = LEVIN_COUNT(options),
                                    .options = options,
                                    .table = &table,
                                    .create = create};

LEVIN_PLUGIN(plugin, LEVIN_KIND_OPTIMIZER, "lion", "", "1.0", 0, "Steps by the sign of a momentum");
