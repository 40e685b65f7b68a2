/* Checks, before the first step, the metric that a built-in plugin's option `monitor` names. The
 * core knows its own metrics and the model's. Any other plugin may log what it likes, so with one
 * in the run an unknown name is left to the callback's first check. */
#include "core/config/defaults.h"
#include "core/config/names.h"
#include "core/trainer/stages.h"

#include <string.h>

static bool is_built_in(const instance *plugin)
{
    return !plugin || plugin_is_built_in(plugin->identity);
}

static const char *monitored_by(const plugin_context *context, const instance *callback)
{
    char option[64];
    (void)snprintf(option, sizeof option, "%s.monitor", instance_prefix(callback->identity));
    return is_built_in(callback) ? options_get(context->options, option)->text : NULL;
}

/* Built-in callbacks log metrics too, but none under a part's prefix. */
static bool may_be_logged(const rank_state *self, const char *name)
{
    const plugin_set *plugins = &self->plugins;
    const plugin_context *context = &plugins->context;
    const instance *others[] = {plugins->accelerator, plugins->strategy, plugins->model,
                                plugins->optimizer,   plugins->schedule, self->data.plugins[0]};
    for (size_t i = 0; i < LEVIN_COUNT(others); i++)
        if (!is_built_in(others[i]))
            return true;
    const bool has_prefix = strncmp(name, "train", 5) == 0 || strncmp(name, "val", 3) == 0 ||
                            strncmp(name, "test", 4) == 0;
    for (size_t i = 0; i < plugins->observer_count; i++) {
        const instance *observer = plugins->observers[i];
        const bool logs = i >= plugins->logger_count && !monitored_by(context, observer) &&
                          strcmp(observer->identity->name, DEFAULT_PROGRESS_CALLBACK) != 0;
        if (!is_built_in(observer) || (logs && !has_prefix))
            return true;
    }
    return false;
}

/* The metrics that are fresh at a validation or an epoch's end, with commas between them. */
static levin_status list_metrics(const rank_state *self, buffer *names, levin_error *error)
{
    const network *net = self->model.network;
    const model_spec *spec = network_spec(net);
    /* The accuracy of a single logit is counted from its scores, which only evaluation writes. */
    const bool is_binary = spec->scores.kind == SCORES_OF_LABELS && spec->scores.width == 1;
    LEVIN_TRY(buffer_printf(
        names, error, "train_loss,train_loss_epoch,val_loss%s%s",
        is_binary || network_counts_accuracy(net, LEVIN_PASS_EVALUATE) ? ",val_acc" : "",
        network_counts_accuracy(net, LEVIN_PASS_TRAIN) ? ",train_acc,train_acc_epoch" : ""));
    for (uint32_t i = 0; i < self->config.metrics.count; i++)
        LEVIN_TRY(buffer_printf(names, error, ",val_%s", self->config.metrics.items[i].text));
    for (uint32_t i = 0; i < spec->metric_count; i++)
        LEVIN_TRY(buffer_printf(names, error, ",train_%s,train_%s_epoch,val_%s", spec->metrics[i],
                                spec->metrics[i], spec->metrics[i]));
    return LEVIN_OK;
}

static levin_status check_monitor(const rank_state *self, const instance *callback,
                                  const char *known, levin_error *error)
{
    const char *name = monitored_by(&self->plugins.context, callback);
    if (!name)
        return LEVIN_OK;
    char prefix[sizeof callback->identity->name];
    (void)snprintf(prefix, sizeof prefix, "%s", instance_prefix(callback->identity));
    for (char *mark = prefix; (mark = strchr(mark, '_'));)
        *mark = '-';
    const bool is_known = names_include(known, ',', name) && strstr(known, name);
    if (!is_known && !may_be_logged(self, name))
        return levin_fail(error, LEVIN_INVALID,
                          "--%s.monitor=%.200s, but this run has no such metric to check after a "
                          "validation or an epoch. It has %.600s.",
                          prefix, name, known);
    if (strncmp(name, "val_", 4) == 0 && self->data.parts[LEVIN_PART_VALIDATION].count == 0)
        levin_say(rank_host(self), LEVIN_WARNING,
                  "--%s.monitor=%s will have no effect, since there is no validation data. Give "
                  "--val-data or --val-split.",
                  prefix, name);
    return LEVIN_OK;
}

levin_status rank_check_monitors(const rank_state *self, levin_error *error)
{
    const plugin_set *plugins = &self->plugins;
    buffer known = {0};
    levin_status status = list_metrics(self, &known, error);
    for (size_t i = plugins->logger_count; status == LEVIN_OK && i < plugins->observer_count; i++)
        status = check_monitor(self, plugins->observers[i], known.data, error);
    if (status == LEVIN_OK)
        status = check_monitor(self, plugins->schedule, known.data, error);
    buffer_free(&known);
    return status;
}
