/* A learning-rate schedule: polynomial decay, as PyTorch's PolynomialLR.
 *
 *     levin fit --lr-scheduler=@NAME@ --lr-scheduler.power=3
 *
 * Levin does the warm-up, and counts steps or epochs. See <levin/schedule.h>. */
#define LEVIN_TARGET_ABI_MINOR 1

#include <levin/schedule.h>
#include <math.h>

static const levin_option options[] = {
    {"power", LEVIN_OPTION_REAL, "2", "The exponent; 1 gives a line", "(0,)"},
};

static uint32_t flags(void *self)
{
    (void)self;
    return LEVIN_SCHEDULE_HAS_LENGTH;
}

/* Without `create`, a slot's `self` is the host table. */
static void evaluate(void *self, levin_schedule_point *point)
{
    const levin_host *host = self;
    const double left =
        point->position < point->length ? 1 - (double)point->position / (double)point->length : 0;
    point->rate = point->base_rate * pow(left, host->option(host, "power")->real);
}

static const levin_schedule table = {
    .struct_size = sizeof table, .flags = flags, .evaluate = evaluate};

static const levin_plugin plugin = {.struct_size = sizeof plugin,
                                    .option_count = LEVIN_COUNT(options),
                                    .options = options,
                                    .table = &table};

LEVIN_PLUGIN(plugin, LEVIN_KIND_SCHEDULE, "@NAME@", "", "0.1", 0, "Polynomial decay");
