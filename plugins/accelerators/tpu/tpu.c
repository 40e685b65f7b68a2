/* A stub: it names its strategy for `levin plan`, but Levin has no TPU back end. */
#include <config.h>
#include <levin/accelerator.h>

static const char *strategy(void *self, int32_t ranks)
{
    (void)self;
    return ranks > 1 ? "tpu_spawn" : "single_tpu";
}

static const levin_accelerator table = {.struct_size = sizeof table, .strategy = strategy};
static const levin_plugin plugin = {.struct_size = sizeof plugin, .table = &table};
LEVIN_PLUGIN(plugin, LEVIN_KIND_ACCELERATOR, "tpu", "", PACKAGE_VERSION, -1,
             "Stub: Levin has no TPU back end");
