/* Checks that all ranks are about to do the same work: that they have the same versions, options,
 * data and checkpoint. */
#include "config.h"
#include "core/trainer/stages.h"
#include "sdk/support/plural.h"

#include <inttypes.h>
#include <string.h>

#define CHECKSUM_LINE "the checksum of the checkpoint, which all ranks must see"

enum { MAX_REOPENINGS = 200 };

static const char *checksum_of(const safetensors *checkpoint)
{
    return checkpoint->path ? safetensors_metadata(checkpoint, CHECKPOINT_CHECKSUM_KEY) : "none";
}

static levin_status add_line(buffer *lines, const char *prefix, const char *name, const char *value,
                             levin_error *error)
{
    const size_t start = lines->size;
    LEVIN_TRY(buffer_printf(lines, error, "%s%s=%s\n", prefix, name, value));
    for (size_t i = start; i + 1 < lines->size; i++)
        if (lines->data[i] == '\n')
            lines->data[i] = ' ';
    return LEVIN_OK;
}

static levin_status add_plugin(buffer *lines, const instance *plugin, levin_error *error)
{
    if (!plugin)
        return LEVIN_OK;
    const levin_identity *identity = plugin->identity;
    return buffer_printf(lines, error, "the version of the %s %s=%s\n",
                         plugin_kind_name(identity->kind), identity->name, identity->version);
}

static levin_status describe_rank(const rank_state *self, buffer *lines, levin_error *error)
{
    static const char *const parts[] = {"training", "validation", "test", "input"};
    const safetensors *checkpoint = &self->shared->source.opened;
    LEVIN_TRY(buffer_printf(lines, error, "Levin's version=%s\nthe command's number=%d\n",
                            PACKAGE_VERSION, self->run.command));
    const char *name = NULL;
    for (size_t i = 0; (name = options_name(self->config.options, i)); i++) {
        const char *text = options_portable(self->config.options, name);
        if (text && !(option_role(name) & OPTION_MAY_DIFFER))
            LEVIN_TRY(add_line(lines, "--", name, text, error));
    }
    const instance *plugins[] = {self->plugins.accelerator, self->plugins.strategy,
                                 self->plugins.model,       self->plugins.optimizer,
                                 self->plugins.schedule,    self->data.plugins[0]};
    for (size_t i = 0; i < LEVIN_COUNT(plugins); i++)
        LEVIN_TRY(add_plugin(lines, plugins[i], error));
    for (size_t i = 0; i < self->plugins.observer_count; i++)
        LEVIN_TRY(add_plugin(lines, self->plugins.observers[i], error));
    for (int part = 0; part < PART_COUNT; part++) {
        const subset *data = &self->data.parts[part];
        LEVIN_TRY(buffer_printf(lines, error, "the %s data=%" PRId64 " sample%s (%016" PRIx64 ")\n",
                                parts[part], data->count, plural(data->count),
                                data->set.checksum ? data->set.checksum : data->set.fingerprint));
    }
    LEVIN_TRY(buffer_printf(lines, error, "the checksum of the --model file=%016" PRIx64 "\n",
                            self->model.checksum));
    LEVIN_TRY(buffer_printf(lines, error, "the checksum of the tokenizer=%016" PRIx64 "\n",
                            self->data.tokenizer.info.checksum));
    LEVIN_TRY(buffer_printf(lines, error, "the size of --init-weights=%" PRIu64 "\n",
                            self->shared->source.init_weights.file_size));
    const bool may_change = checkpoint->path && !self->config.trains;
    return add_line(lines, "", CHECKSUM_LINE,
                    may_change ? "not yet known" : checksum_of(checkpoint), error);
}

levin_status rank_check_agreement(rank_state *self, levin_error *error)
{
    buffer lines = {0};
    levin_status status = describe_rank(self, &lines, error);
    if (status == LEVIN_OK)
        status = rank_client_require_equal(self->device.client, lines.data, error);
    buffer_free(&lines);
    return status;
}

/* Rank 0 asks for another try while the checksums differ and keep changing. */
static levin_status should_reopen(rank_state *self, buffer *seen, bool *again, levin_error *error)
{
    const char *mine = checksum_of(self->model.weights.file);
    const levin_bytes *all = NULL;
    LEVIN_TRY(
        process_group_gather(self->device.group, (levin_bytes){mine, strlen(mine)}, &all, error));
    buffer now = {0}, answer = {0};
    bool differ = false;
    levin_status status = LEVIN_OK;
    for (int32_t rank = 0; all && status == LEVIN_OK && rank < self->run.world_size; rank++) {
        differ |= all[rank].size != strlen(mine) || memcmp(all[rank].data, mine, strlen(mine)) != 0;
        status = buffer_append(&now, all[rank].data, all[rank].size, error);
    }
    if (status == LEVIN_OK && differ && (!seen->data || strcmp(seen->data, now.data) != 0))
        status = buffer_printf(&answer, error, "again");
    if (status == LEVIN_OK)
        status = process_group_broadcast(self->device.group, &answer, error);
    *again = answer.size > 0;
    buffer_free(&answer);
    buffer_free(seen);
    *seen = now;
    return status;
}

levin_status rank_agree_on_checkpoint(rank_state *self, levin_error *error)
{
    if (self->config.trains || !self->shared->source.opened.path || !self->device.group)
        return LEVIN_OK;
    buffer seen = {0};
    bool again = true;
    levin_status status = LEVIN_OK;
    for (int round = 0; status == LEVIN_OK && again && round < MAX_REOPENINGS; round++) {
        status = should_reopen(self, &seen, &again, error);
        if (status == LEVIN_OK && again)
            status = rank_reopen_checkpoint(self, error);
    }
    seen.size = 0;
    if (status == LEVIN_OK)
        status = add_line(&seen, "", CHECKSUM_LINE, checksum_of(self->model.weights.file), error);
    if (status == LEVIN_OK)
        status = rank_client_require_equal(self->device.client, seen.data, error);
    buffer_free(&seen);
    return status;
}
