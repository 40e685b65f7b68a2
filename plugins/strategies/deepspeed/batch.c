/* DeepSpeed's three batch sizes, of which any two give the third:
 * train_batch_size = train_micro_batch_size_per_gpu * gradient_accumulation_steps * ranks. */
#include "plugins/strategies/deepspeed/config.h"

#include <math.h>

enum { GLOBAL, MICRO, ACCUMULATION, SIZES };

static const char *const keys[SIZES] = {"train_batch_size", "train_micro_batch_size_per_gpu",
                                        "gradient_accumulation_steps"};
static const char *const options[SIZES] = {"global-batch-size", "batch-size",
                                           "accumulate-grad-batches"};

/* Reads each size from the file or else from the user's options, leaving 0 if neither has it. */
static levin_status read_sizes(config *self, double sizes[SIZES], int *in_file, levin_error *error)
{
    for (int which = 0; which < SIZES; which++) {
        const levin_value *option = self->host->run_option(self->host, options[which]);
        setting found;
        LEVIN_TRY(config_consume(self, keys[which], CONFIG_COUNT, &found, error));
        if (found.state == SETTING_GIVEN && found.number == 0)
            return config_fail(self, error, "%s must be at least 1.", keys[which]);
        if (found.state == SETTING_GIVEN) {
            sizes[which] = found.number;
            *in_file = 1;
        } else if (option->source == LEVIN_FROM_USER) {
            sizes[which] = config_option(self, options[which], 0);
        }
    }
    return LEVIN_OK;
}

levin_status config_apply_batch(config *self, levin_error *error)
{
    const double ranks = self->host->run->world_size;
    double sizes[SIZES] = {0};
    int in_file = 0;
    LEVIN_TRY(read_sizes(self, sizes, &in_file, error));
    if (!in_file)
        return LEVIN_OK;

    if (sizes[ACCUMULATION] == 0)
        sizes[ACCUMULATION] =
            sizes[MICRO] > 0 ? fmax(1, floor(sizes[GLOBAL] / sizes[MICRO] / ranks)) : 1;
    if (sizes[MICRO] == 0)
        sizes[MICRO] = sizes[GLOBAL] > 0
                           ? fmax(1, floor(sizes[GLOBAL] / sizes[ACCUMULATION] / ranks))
                           : config_option(self, options[MICRO], 1);
    const double product = sizes[MICRO] * sizes[ACCUMULATION] * ranks;
    if (sizes[GLOBAL] > 0 && sizes[GLOBAL] != product)
        return config_fail(self, error,
                           "%s is %.0f, but %s (%.0f) times %s (%.0f) times the number of ranks "
                           "(%.0f) is %.0f. Make them agree.",
                           keys[GLOBAL], sizes[GLOBAL], keys[MICRO], sizes[MICRO],
                           keys[ACCUMULATION], sizes[ACCUMULATION], ranks, product);
    LEVIN_TRY(config_set_number(self, keys[MICRO], options[MICRO], sizes[MICRO], error));
    LEVIN_TRY(config_set_number(self, keys[ACCUMULATION], options[ACCUMULATION],
                                sizes[ACCUMULATION], error));
    return config_set_number(self, keys[GLOBAL], options[GLOBAL], product, error);
}
