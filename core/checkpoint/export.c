/* `levin export`: the weights and buffers alone, streamed from file to file a tensor at a time. */
#include "core/checkpoint/adapter.h"
#include "core/checkpoint/metadata.h"
#include "core/checkpoint/tensors.h"
#include "sdk/support/files.h"
#include "sdk/support/model_folder.h"

#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

typedef struct exporter {
    const export_request *request;
    const model_spec *spec;
    size_t count;
    safetensors_entry *entries; /* Of the new file. */
    uint32_t *tensors;          /* The model's tensor for each. */
} exporter;

static int names_a_file(const char *path)
{
    const char *extension = strrchr(path, '.');
    return extension && strcasecmp(extension, ".safetensors") == 0;
}

/* Whether the path ends as a file of weights in a format that Levin does not write. */
static bool names_another_format(const char *path)
{
    static const char *const others[] = {".pt", ".pth", ".pt2", ".ckpt", ".bin", ".onnx", ".gguf"};
    const char *extension = strrchr(path, '.');
    for (size_t i = 0; extension && i < LEVIN_COUNT(others); i++)
        if (strcasecmp(extension, others[i]) == 0)
            return true;
    return false;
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

/* `transformers` applies any adapter that it finds to the weights beside it. */
static levin_status refuse_mixture(const char *folder, bool is_adapter, levin_error *error)
{
    static const char *const others[][2] = {{ADAPTER_WEIGHTS, ADAPTER_CONFIG},
                                            {MODEL_FOLDER_WEIGHTS, MODEL_FOLDER_INDEX}};
    for (size_t i = 0; i < LEVIN_COUNT(others[0]); i++)
        if (model_folder_has(folder, others[is_adapter][i]))
            return levin_fail(error, LEVIN_INVALID,
                              "%s holds %s, and an adapter and whole weights cannot share a "
                              "folder. Choose another --output.",
                              folder, others[is_adapter][i]);
    return LEVIN_OK;
}

/* Lists a tensor if its elements have that size. `alias` is NULL for its own name. */
static void add_tensor(exporter *self, uint32_t index, const char *alias, int64_t size)
{
    const model_tensor tensor = model_tensor_at(self->spec, index);
    if (!tensor.exported || levin_type_size(tensor.type) != size || is_adapter(self->spec, index))
        return;
    self->entries[self->count] = model_tensor_entry(&tensor, alias ? alias : tensor.name);
    self->tensors[self->count++] = index;
}

/* PEFT names them, and a head that was trained with them, as attributes of its wrapper. */
static levin_status list_adapters(exporter *self, levin_error *error)
{
    for (uint32_t i = 0; i < self->spec->parameter_count; i++) {
        if (is_base(self->spec, i))
            continue;
        const model_tensor tensor = model_tensor_at(self->spec, i);
        buffer name = {0};
        LEVIN_TRY(buffer_printf(&name, error, "base_model.model.%s", tensor.name));
        self->entries[self->count] = model_tensor_entry(&tensor, name.data);
        self->tensors[self->count++] = i;
    }
    return LEVIN_OK;
}

/* A tied tensor is written once for each name, since `load_state_dict` asks for them all. */
static levin_status list_tensors(exporter *self, levin_error *error)
{
    const model_spec *spec = self->spec;
    const size_t most = (size_t)model_tensor_count(spec) + spec->alias_count;
    self->entries = calloc(most + 1, sizeof *self->entries);
    self->tensors = calloc(most + 1, sizeof *self->tensors);
    if (!self->entries || !self->tensors)
        return out_of_memory(error);
    if (self->request->adapter)
        return list_adapters(self, error);
    for (int64_t size = WIDEST_ELEMENT; size > 0; size /= 2) {
        for (uint32_t i = 0; i < model_tensor_count(spec); i++)
            add_tensor(self, i, NULL, size);
        for (uint32_t i = 0; i < spec->alias_count; i++)
            add_tensor(self, model_alias_tensor(spec, &spec->aliases[i]), spec->aliases[i].name,
                       size);
    }
    return LEVIN_OK;
}

static levin_status write_header(const exporter *self, staged_file *file, levin_error *error)
{
    /* `transformers` looks for this to know that the layouts are PyTorch's. */
    json_t *metadata = json_pack("{ss}", "format", "pt");
    if (!metadata)
        return out_of_memory(error);
    buffer header = {0};
    levin_status status = metadata_put_classes(metadata, &self->spec->data, error);
    if (status == LEVIN_OK)
        status = safetensors_header(self->entries, self->count, metadata, &header, error);
    if (status == LEVIN_OK)
        status = staged_file_write(file, header.data, header.size, error);
    buffer_free(&header);
    json_decref(metadata);
    return status;
}

static levin_status read_tensor(const exporter *self, uint32_t index, void *values,
                                levin_error *error)
{
    const export_request *request = self->request;
    const weight_source *weights = request->weights;
    if (index >= self->spec->parameter_count)
        return weights->entries[index]
                   ? safetensors_read(weights->file, weights->entries[index],
                                      model_tensor_at(self->spec, index).type, values, error)
                   : network_initialise_buffer(request->network,
                                               index - self->spec->parameter_count, values, error);
    LEVIN_TRY(weight_source_read(weights, request->network, index, request->seed, values, error));
    return self->spec->parameters[index].adapter ? adapter_merge(request, index, values, error)
                                                 : LEVIN_OK;
}

static levin_status write_tensors(const exporter *self, staged_file *file, levin_error *error)
{
    void *values = malloc(model_state_transfer_bytes(self->request->network));
    levin_status status = values ? LEVIN_OK : out_of_memory(error);
    for (size_t i = 0; i < self->count && status == LEVIN_OK; i++) {
        const model_tensor tensor = model_tensor_at(self->spec, self->tensors[i]);
        status = read_tensor(self, self->tensors[i], values, error);
        if (status == LEVIN_OK)
            status = staged_file_write(file, values, model_tensor_bytes(&tensor), error);
    }
    free(values);
    return status;
}

static levin_status export_tokenizer(const instance *plugin, const char *folder, levin_error *error)
{
    const levin_tokenizer *table = plugin ? plugin->table : NULL;
    return table && table->export_folder ? table->export_folder(plugin->self, folder, error)
                                         : LEVIN_OK;
}

/* `folder` is NULL for a file on its own. */
static levin_status write_weights(const exporter *self, const char *path, const char *folder,
                                  levin_error *error)
{
    const instance *plugin = self->request->model;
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
        status =
            self->request->adapter
                ? adapter_write_config(self->request, error)
                : ((const levin_model *)plugin->table)->export_folder(plugin->self, folder, error);
    if (status == LEVIN_OK && folder)
        status = export_tokenizer(self->request->tokenizer, folder, error);
    if (status == LEVIN_OK)
        status = staged_file_commit(&file, NULL, error);
    staged_file_close(&file);
    return status;
}

levin_status weights_export(const export_request *request, levin_error *error)
{
    const instance *plugin = request->model;
    const levin_model *model = plugin->table;
    const char *output = request->output;
    exporter self = {request, network_spec(request->network)};
    if (request->adapter &&
        (self.spec->lora.rank == 0 || !output || !output[0] || names_a_file(output)))
        return levin_fail(
            error, LEVIN_INVALID,
            "--adapter needs a checkpoint that was trained with --lora.rank, and --output=FOLDER.");
    if (!output || !output[0])
        return levin_fail(error, LEVIN_INVALID, "export needs --output=FILE.safetensors%s.",
                          model->export_folder ? " or --output=FOLDER" : "");
    if (!names_a_file(output) && !model->export_folder && !request->adapter)
        return levin_fail(error, LEVIN_INVALID,
                          "model %s exports only to a file, and --output=%s does not end in "
                          ".safetensors.",
                          plugin->identity->name, output);
    if (plugin->host.run->rank != 0)
        return LEVIN_OK;

    const char *folder = names_a_file(output) ? NULL : output;
    char inside[PATH_MAX];
    if (folder) {
        LEVIN_TRY(refuse_mixture(folder, request->adapter, error));
        LEVIN_TRY(path_join(inside, folder,
                            request->adapter ? ADAPTER_WEIGHTS : MODEL_FOLDER_WEIGHTS, error));
    }
    const bool replaces = access(folder ? inside : output, F_OK) == 0;
    levin_status status = list_tensors(&self, error);
    if (status == LEVIN_OK)
        status = write_weights(&self, folder ? inside : output, folder, error);
    for (size_t i = 0; i < self.count && request->adapter; i++)
        free((char *)self.entries[i].name);
    free(self.entries);
    free(self.tensors);
    LEVIN_TRY(status);
    levin_say(&plugin->host, LEVIN_NOTE, replaces ? "replaced the %s in %s" : "wrote the %s to %s",
              request->adapter ? "adapters" : "weights", output);
    if (names_another_format(output))
        levin_say(&plugin->host, LEVIN_WARNING,
                  "%s is a folder, despite its name. Levin writes weights only as safetensors.",
                  output);
    return LEVIN_OK;
}
