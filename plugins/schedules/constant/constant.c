/* The rate stays where the warm-up leaves it. */
#include "plugins/common/plugin.h"

#include <config.h>
#include <levin/schedule.h>

static void evaluate(void *self, levin_schedule_point *point)
{
    (void)self, (void)point;
}

static const levin_schedule table = {.struct_size = sizeof table, .evaluate = evaluate};

DEFINE_PLUGIN(table);

LEVIN_PLUGIN(plugin, LEVIN_KIND_SCHEDULE, "constant", "", PACKAGE_VERSION, 0,
             "Keeps the learning rate");
