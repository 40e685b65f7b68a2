/* The one-cycle policy, with the arithmetic of PyTorch's OneCycleLR. The rate rises to the base
 * rate and falls far below where it began, while the momentum falls and rises. */
#include "plugins/common/plugin.h"

#include <config.h>
#include <levin/schedule.h>
#include <math.h>
#include <string.h>

typedef struct one_cycle {
    double pct_start, div_factor, final_div_factor, base_momentum, max_momentum;
    int is_linear, three_phase, cycles_momentum;
} one_cycle;

/* Where one phase ends and the next begins. */
typedef struct turning_point {
    double position, rate, momentum;
} turning_point;

static double anneal(const one_cycle *self, double start, double end, double progress)
{
    if (self->is_linear)
        return (end - start) * progress + start;
    return end + (start - end) / 2 * (cos(M_PI * progress) + 1);
}

static void evaluate(void *opaque, levin_schedule_point *point)
{
    const one_cycle *self = opaque;
    const double length = fmax(1, (double)point->length), rise = self->pct_start * length;
    const double position = fmin((double)point->position, length - 1);
    const double first_rate = point->base_rate / self->div_factor;
    const turning_point last = {length - 1, first_rate / self->final_div_factor,
                                self->max_momentum};
    const turning_point turns[] = {
        {0, first_rate, self->max_momentum},
        {rise - 1, point->base_rate, self->base_momentum},
        self->three_phase ? (turning_point){2 * rise - 2, first_rate, self->max_momentum} : last,
        last,
    };
    const turning_point *from = turns;
    while (from + 2 < turns + LEVIN_COUNT(turns) && position > from[1].position)
        from++;
    const double span = from[1].position - from->position;
    const double progress = span > 0 ? (position - from->position) / span : 1;
    point->rate = anneal(self, from->rate, from[1].rate, progress);
    point->momentum = anneal(self, from->momentum, from[1].momentum, progress);
}

static uint32_t flags(void *opaque)
{
    const one_cycle *self = opaque;
    return LEVIN_SCHEDULE_HAS_LENGTH | (self->cycles_momentum ? LEVIN_SCHEDULE_SETS_MOMENTUM : 0);
}

static levin_status create(const levin_host *host, void **created, levin_error *error)
{
    if (host->option(host, "min-lr")->real > 0)
        return levin_fail(error, LEVIN_INVALID,
                          "one_cycle has no use for --lr-scheduler.min-lr. Set its last rate with "
                          "--lr-scheduler.final-div-factor.");
    one_cycle *self = *created = malloc(sizeof *self);
    if (!self)
        return out_of_memory(error);
    *self = (one_cycle){
        .pct_start = host->option(host, "pct-start")->real,
        .div_factor = host->option(host, "div-factor")->real,
        .final_div_factor = host->option(host, "final-div-factor")->real,
        .base_momentum = host->option(host, "base-momentum")->real,
        .max_momentum = host->option(host, "max-momentum")->real,
        .is_linear = strcmp(host->option(host, "anneal-strategy")->text, "linear") == 0,
        .three_phase = (int)host->option(host, "three-phase")->integer,
        .cycles_momentum = (int)host->option(host, "cycle-momentum")->integer,
    };
    return LEVIN_OK;
}

static const levin_option options[] = {
    {"pct-start", LEVIN_OPTION_REAL, "0.3", "The share of the steps in which the rate rises",
     "[0,1]"},
    {"div-factor", LEVIN_OPTION_REAL, "25", "The first rate is --optimizer.lr over this", "(0,)"},
    {"final-div-factor", LEVIN_OPTION_REAL, "10000", "The last rate is the first over this",
     "(0,)"},
    {"anneal-strategy", LEVIN_OPTION_TEXT, "cos", "The shape of each phase", "cos|linear"},
    {"three-phase", LEVIN_OPTION_BOOLEAN, "false",
     "Fall to the first rate as fast as it rose, and then to the last", NULL},
    {"cycle-momentum", LEVIN_OPTION_BOOLEAN, "true", "Replace SGD's momentum, or Adam's first beta",
     NULL},
    {"base-momentum", LEVIN_OPTION_REAL, "0.85", "The momentum at the highest rate", "[0,1)"},
    {"max-momentum", LEVIN_OPTION_REAL, "0.95", "The momentum at the lowest rate", "[0,1)"},
};

static const levin_schedule table = {
    .struct_size = sizeof table, .flags = flags, .evaluate = evaluate};

DEFINE_PLUGIN(table, WITH_OPTIONS(options), .create = create, .destroy = free);

LEVIN_PLUGIN(plugin, LEVIN_KIND_SCHEDULE, "one_cycle", "", PACKAGE_VERSION, 0,
             "Raises and lowers the learning rate once, against the momentum");
