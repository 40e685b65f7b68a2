/* rate = min + (base - min) (1 + cos(pi position / length)) / 2. */
#include "plugins/common/plugin.h"
#include "plugins/schedules/common/decay.h"

#include <config.h>
#include <math.h>
#include <string.h>

typedef struct cosine {
    double min_lr;
    const char *repeat; /* Or NULL. */
} cosine;

static void evaluate(void *opaque, levin_schedule_point *point)
{
    const cosine *self = opaque;
    const int64_t length = point->length;
    int64_t position = point->position;
    if (self->repeat && length > 0) {
        const int is_rising = strcmp(self->repeat, "mirror") == 0 && position / length % 2 == 1;
        position = is_rising ? length - position % length : position % length;
    }
    decay_apply(point, self->min_lr, (1 + cos(M_PI * decay_progress(position, length))) / 2);
}

DEFINE_CREATE(cosine, .min_lr = host->option(host, "min-lr")->real,
              .repeat = host->option(host, "repeat")->text)

static const levin_option options[] = {
    {"repeat", LEVIN_OPTION_TEXT, NULL,
     "After total-steps, rise along the cosine or start again (default: stay)", "mirror|restart"},
};

static const levin_schedule table = {
    .struct_size = sizeof table, .flags = has_length, .evaluate = evaluate};

DEFINE_PLUGIN(table, WITH_OPTIONS(options), .create = create, .destroy = free);

LEVIN_PLUGIN(plugin, LEVIN_KIND_SCHEDULE, "cosine", "", PACKAGE_VERSION, 0,
             "Lowers the learning rate along half a cosine");
