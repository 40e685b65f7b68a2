#include "core/checkpoint/hub.h"
#include "core/launch/signals.h"
#include "sdk/support/buffer.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct hub_name {
    char text[sizeof(levin_identity){0}.name];
} hub_name;

/* The text before the colon, or else an empty one. */
static hub_name prefix_of(const char *value)
{
    hub_name prefix = {0};
    const size_t length = value ? strcspn(value, ":/") : 0;
    if (length > 0 && length < sizeof prefix.text && value[length] == ':')
        memcpy(prefix.text, value, length);
    return prefix;
}

bool hub_same_model(const plugin_context *context, const char *first, const char *second)
{
    const size_t length = strcspn(first, "@");
    return registry_lookup(context->plugins, LEVIN_KIND_HUB, prefix_of(first).text) &&
           strcspn(second, "@") == length && strncmp(first, second, length) == 0;
}

static bool is_located(const options *set, const char *option)
{
    return options_portable(set, option) != options_get(set, option)->text;
}

/* No job exists yet that could be lost, and a download has no step at which to stop. */
static levin_status check_signals(const levin_host *host, levin_error *error)
{
    (void)host;
    if (signals_pending())
        return levin_fail(error, LEVIN_STOPPED, "a signal stopped the download.");
    return LEVIN_OK;
}

/* `value` is a copy of the option's, and is cut up. */
static levin_status fetch_with(instance *hub, const char *option, char *value, bool wants_weights,
                               levin_error *error)
{
    char *revision = strchr(value, '@');
    if (revision)
        *revision++ = '\0';
    levin_fetch fetch = {sizeof fetch, wants_weights, strchr(value, ':') + 1, revision};
    hub->host.check = check_signals;
    LEVIN_TRY(((const levin_hub *)hub->table)->fetch(hub->self, &fetch, error));
    fetch.folder[sizeof fetch.folder - 1] = fetch.commit[sizeof fetch.commit - 1] = '\0';
    if (!fetch.folder[0] || !fetch.commit[0])
        return levin_fail(error, LEVIN_FAILED, "the hub %s gave no folder or no commit for %s.",
                          hub->identity->name, value);
    /* Plugins already hold the text of an option that an earlier call located. */
    if (strcmp(fetch.folder, options_get(hub->context->options, option)->text) == 0)
        return LEVIN_OK;
    if (is_located(hub->context->options, option))
        return levin_fail(error, LEVIN_FAILED, "the hub %s gave two folders for one commit of %s.",
                          hub->identity->name, value);
    buffer pinned = {0};
    levin_status status = buffer_printf(&pinned, error, "%s@%s", value, fetch.commit);
    if (status == LEVIN_OK)
        status = options_locate(hub->context->options, option, pinned.data, fetch.folder, error);
    buffer_free(&pinned);
    return status;
}

levin_status hub_fetch(const plugin_context *context, const char *option, bool wants_weights,
                       levin_error *error)
{
    const char *value = options_portable(context->options, option);
    const hub_name prefix = prefix_of(value);
    if (!prefix.text[0] || (is_located(context->options, option) && !wants_weights) ||
        access(value, F_OK) == 0 ||
        (!registry_lookup(context->plugins, LEVIN_KIND_HUB, prefix.text) &&
         !registry_left_out(LEVIN_KIND_HUB, prefix.text)))
        return LEVIN_OK;
    instance *hub = NULL;
    LEVIN_TRY(instance_open(context, LEVIN_KIND_HUB, prefix.text, &hub, error));
    char *copy = strdup(value);
    const levin_status status =
        copy ? fetch_with(hub, option, copy, wants_weights, error) : out_of_memory(error);
    free(copy);
    instance_destroy(hub);
    return status;
}
