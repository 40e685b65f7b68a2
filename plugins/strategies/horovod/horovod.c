/* ddp with Horovod's conventions: its fusion threshold and, on request, its scaling of the rate. */
#include "plugins/common/plugin.h"
#include "plugins/strategies/common/engine.h"

#include <config.h>
#include <errno.h>
#include <stdlib.h>

static levin_status create(const levin_host *host, void **self, levin_error *error)
{
    return engine_create(host, sizeof(engine), SHARD_NOTHING, self, error);
}

static levin_status read_fusion_threshold(engine *self, levin_error *error)
{
    const char *text = getenv("HOROVOD_FUSION_THRESHOLD");
    if (!text || !*text || self->host->option(self->host, "bucket-cap-mb")->text)
        return LEVIN_OK;
    char *end = NULL;
    errno = 0;
    const long long bytes = strtoll(text, &end, 10);
    if (errno != 0 || *end || bytes < 0)
        return levin_fail(error, LEVIN_INVALID,
                          "HOROVOD_FUSION_THRESHOLD is \"%.100s\", but it must be a number of "
                          "bytes, such as 67108864, or 0 to exchange each unit alone.",
                          text);
    self->wanted.bucket_bytes = bytes;
    return LEVIN_OK;
}

static levin_status configure(void *context, levin_error *error)
{
    engine *self = context;
    const levin_host *host = self->host;
    LEVIN_TRY(read_fusion_threshold(self, error));
    if (!host->option(host, "scale-lr")->integer)
        return LEVIN_OK;
    char ranks[16];
    (void)snprintf(ranks, sizeof ranks, "%d", host->run->world_size);
    return host->set_option(host, "lr-scale", ranks, error);
}

static const levin_option options[] = {
    ENGINE_BUCKET_OPTION,
    {"scale-lr", LEVIN_OPTION_BOOLEAN, "false",
     "Multiply the learning rate by the number of ranks, as Horovod's scripts usually do"},
};

static const levin_strategy table = {ENGINE_SLOTS, .resolve = engine_resolve_exec,
                                     .configure = configure};

DEFINE_PLUGIN(table, WITH_OPTIONS(options), .create = create, .destroy = engine_destroy);

LEVIN_PLUGIN(plugin, LEVIN_KIND_STRATEGY, "horovod", "", PACKAGE_VERSION, 0,
             "A replica per process, with Horovod's conventions");
