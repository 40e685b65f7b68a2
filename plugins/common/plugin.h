/* Shorthands for the definitions that most built-in plugins would spell out alike. */
#ifndef LEVIN_PLUGINS_COMMON_PLUGIN_H
#define LEVIN_PLUGINS_COMMON_PLUGIN_H

#include "sdk/support/buffer.h"

#include <stdlib.h>

/* Defines `plugin`, from its kind's table and initialisers for further fields of levin_plugin. */
#define DEFINE_PLUGIN(...)                                                                         \
    static const levin_plugin plugin = {.struct_size = sizeof plugin, .table = &__VA_ARGS__}

#define WITH_OPTIONS(list) .option_count = LEVIN_COUNT(list), .options = (list)

/* Defines `create` for a plugin whose state is a `type`. The other arguments initialise its fields,
 * and may use `host`. */
#define DEFINE_CREATE(type, ...)                                                                   \
    static levin_status create(const levin_host *host, void **self, levin_error *error)            \
    {                                                                                              \
        if (!(*self = malloc(sizeof(type))))                                                       \
            return out_of_memory(error);                                                           \
        *(type *)*self = (type){__VA_ARGS__};                                                      \
        return LEVIN_OK;                                                                           \
    }

#endif
