/* `levin export`: the weights alone, streamed from file to file a tensor at a time. */
#include "core/checkpoint/checkpoint.h"
#include "sdk/support/files.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

typedef struct exporter {
    const weight_source *weights;
    const network *network;
    const instance *model;
} exporter;

static int names_a_file(const char *path)
{
    const char *extension = strrchr(path, '.');
    return extension && strcasecmp(extension, ".safetensors") == 0;
}

static levin_status make_parent(const char *path, levin_error *error)
{
    const char *slash = strrchr(path, '/');
    if (!slash || slash == path)
        return LEVIN_OK;
    char *parent = strndup(path, (size_t)(slash - path));
    const levin_status status = parent ? folder_make(parent, error) : out_of_memory(error);
    free(parent);
    return status;
}

/* Replacing a checkpoint with its weights would lose the means to resume. */
static levin_status refuse_checkpoint(const char *path, levin_error *error)
{
    safetensors existing = {0};
    levin_error ignored;
    const int is_checkpoint = safetensors_open(&existing, path, &ignored) == LEVIN_OK &&
                              safetensors_metadata(&existing, CHECKPOINT_VERSION_KEY);
    safetensors_close(&existing);
    if (is_checkpoint)
        return levin_fail(error, LEVIN_INVALID,
                          "%s is a checkpoint, which export does not replace. Choose another "
                          "--output.",
                          path);
    return LEVIN_OK;
}

static levin_status write_header(const exporter *self, staged_file *file, levin_error *error)
{
    uint32_t count = 0;
    const network_parameter *parameters = network_parameters(self->network, &count);
    safetensors_entry *entries = calloc(count + 1, sizeof *entries);
    /* `transformers` looks for this to know that the layouts are PyTorch's. */
    json_t *metadata = json_pack("{ss}", "format", "pt");
    levin_status status = entries && metadata ? LEVIN_OK : out_of_memory(error);
    for (uint32_t i = 0; i < count && status == LEVIN_OK; i++) {
        entries[i] = *self->weights->entries[i];
        entries[i].name = parameters[i].spec.name;
    }
    buffer header = {0};
    if (status == LEVIN_OK)
        status = safetensors_header(entries, count, metadata, &header, error);
    if (status == LEVIN_OK)
        status = staged_file_write(file, header.data, header.size, error);
    buffer_free(&header);
    json_decref(metadata);
    free(entries);
    return status;
}

static levin_status write_tensors(const exporter *self, staged_file *file, levin_error *error)
{
    uint32_t count = 0;
    const network_parameter *parameters = network_parameters(self->network, &count);
    float *values = malloc(model_state_transfer_bytes(self->network));
    levin_status status = values ? LEVIN_OK : out_of_memory(error);
    for (uint32_t i = 0; i < count && status == LEVIN_OK; i++) {
        status =
            safetensors_read_floats(self->weights->file, self->weights->entries[i], values, error);
        if (status == LEVIN_OK)
            status = staged_file_write(file, values, (size_t)parameters[i].count * sizeof *values,
                                       error);
    }
    free(values);
    return status;
}

/* `folder` is NULL for a file on its own. */
static levin_status write_weights(const exporter *self, const char *path, const char *folder,
                                  levin_error *error)
{
    const levin_model *model = self->model->table;
    LEVIN_TRY(refuse_checkpoint(path, error));
    staged_file file = {0};
    if (make_parent(path, error) != LEVIN_OK || staged_file_open(&file, path, error) != LEVIN_OK) {
        staged_file_close(&file);
        return LEVIN_INVALID;
    }
    levin_status status = write_header(self, &file, error);
    if (status == LEVIN_OK)
        status = write_tensors(self, &file, error);
    /* Before the weights replace anything, so that a model which refuses the folder loses nothing.
     */
    if (status == LEVIN_OK && folder)
        status = model->export_folder(self->model->self, folder, error);
    if (status == LEVIN_OK)
        status = staged_file_commit(&file, NULL, error);
    staged_file_close(&file);
    return status;
}

levin_status weights_export(const weight_source *source, const network *net, const instance *plugin,
                            const char *output, levin_error *error)
{
    const exporter *self = &(exporter){source, net, plugin};
    const levin_model *model = plugin->table;
    if (!output || !output[0])
        return levin_fail(error, LEVIN_INVALID, "export needs --output=FILE.safetensors%s.",
                          model->export_folder ? " or --output=FOLDER" : "");
    if (!names_a_file(output) && !model->export_folder)
        return levin_fail(error, LEVIN_INVALID,
                          "model %s exports only to a file, and --output=%s does not end in "
                          ".safetensors.",
                          self->model->identity->name, output);
    if (plugin->host.run->rank != 0)
        return LEVIN_OK;

    if (names_a_file(output)) {
        LEVIN_TRY(write_weights(self, output, NULL, error));
    } else {
        char path[PATH_MAX];
        LEVIN_TRY(path_join(path, output, "model.safetensors", error));
        LEVIN_TRY(write_weights(self, path, output, error));
    }
    levin_say(&plugin->host, LEVIN_NOTE, "wrote the weights to %s", output);
    return LEVIN_OK;
}
