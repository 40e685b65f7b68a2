#include "plugins/models/common/pretrained.h"

#include "sdk/support/files.h"

#include <stdlib.h>
#include <string.h>

#define GENERATION_CONFIG "generation_config.json"

/* Refuses to replace the model's own source, or files in a folder that holds another model. */
static levin_status check_overwrite(const pretrained *self, const char *folder, levin_error *error)
{
    if (files_same(folder, self->folder))
        return levin_fail(error, LEVIN_INVALID,
                          "export would replace the pretrained weights in %s, which is the run's "
                          "--model. Choose another --output.",
                          folder);
    if (pretrained_recognise((void *)self, folder))
        return LEVIN_OK;
    static const char *const names[] = {MODEL_FOLDER_CONFIG, MODEL_FOLDER_WEIGHTS,
                                        GENERATION_CONFIG};
    for (size_t i = 0; i < LEVIN_COUNT(names); i++)
        if (model_folder_has(folder, names[i]))
            return levin_fail(error, LEVIN_INVALID,
                              "export would replace %s/%s, and the folder is not model %s's. Move "
                              "the file away, or choose another --output.",
                              folder, names[i], self->format->names[0]);
    return LEVIN_OK;
}

static levin_status write_json(const char *folder, const char *name, const json_t *object,
                               levin_error *error)
{
    char path[PATH_MAX];
    LEVIN_TRY(path_join(path, folder, name, error));
    char *text = json_dumps(object, JSON_INDENT(2) | JSON_SORT_KEYS | JSON_REAL_PRECISION(15));
    const levin_status status =
        text ? file_replace(path, text, strlen(text), error) : out_of_memory(error);
    free(text);
    return status;
}

/* The core exports floats. Older versions of `transformers` call the key "torch_dtype", and `timm`
 * has none. */
static levin_status write_config(const pretrained *self, const char *folder, json_t *changes,
                                 levin_error *error)
{
    json_t *config = self->config ? json_copy(self->config) : json_object();
    const char *key = json_object_get(config, "torch_dtype") ? "torch_dtype" : "dtype";
    json_object_del(config, "dtype");
    const levin_status status =
        json_object_update(config, changes) == 0 &&
                (self->format->type_key ||
                 json_object_set_new(config, key, json_string("float32")) == 0)
            ? write_json(folder, MODEL_FOLDER_CONFIG, config, error)
            : out_of_memory(error);
    json_decref(config);
    return status;
}

levin_status pretrained_export(const pretrained *self, const char *folder, json_t *changes,
                               levin_error *error)
{
    json_t *generation = NULL;
    levin_status status = check_overwrite(self, folder, error);
    if (status == LEVIN_OK && self->source && model_folder_has(self->source, GENERATION_CONFIG))
        status = model_folder_read(self->source, GENERATION_CONFIG, &generation, error);
    if (status == LEVIN_OK)
        status = write_config(self, folder, changes, error);
    if (status == LEVIN_OK && generation)
        status = write_json(folder, GENERATION_CONFIG, generation, error);
    json_decref(generation);
    json_decref(changes);
    return status;
}
