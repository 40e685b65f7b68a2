/* Options that name a model on a hub, as HUB:NAME[@REVISION]. The hub's plugin fetches it, and the
 * option's text becomes the local folder. What is stored, and compared among ranks, is the name
 * with its commit. */
#ifndef LEVIN_CORE_HUB_H
#define LEVIN_CORE_HUB_H

#include "core/registry/instance.h"

/* Does nothing to an option with any other value. A second call can add the weights. */
levin_status hub_fetch(const plugin_context *context, const char *option, bool wants_weights,
                       levin_error *error);

/* Whether two values name one model on a hub, at whatever revisions. */
bool hub_same_model(const plugin_context *context, const char *first, const char *second);

#endif
