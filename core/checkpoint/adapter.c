#include "core/checkpoint/adapter.h"
#include "core/checkpoint/tensors.h"
#include "core/config/json.h"
#include "sdk/support/files.h"

#include <stdlib.h>
#include <string.h>

static void add_product(const model_spec *spec, const model_parameter *weight, const float *a,
                        const float *b, float *values)
{
    const int64_t rank = spec->lora.rank, *shape = weight->spec.shape;
    const int64_t outputs = shape[weight->transposed], inputs = shape[!weight->transposed];
    const double scale = spec->lora.alpha / (double)rank;
    for (int64_t o = 0; o < outputs; o++)
        for (int64_t i = 0; i < inputs; i++) {
            double sum = 0;
            for (int64_t r = 0; r < rank; r++)
                sum += (double)b[o * rank + r] * a[r * inputs + i];
            float *value = &values[weight->transposed ? i * outputs + o : o * inputs + i];
            *value = (float)(*value + scale * sum);
        }
}

levin_status adapter_merge(const export_request *request, uint32_t parameter, float *values,
                           levin_error *error)
{
    const model_spec *spec = network_spec(request->network);
    const model_parameter *weight = &spec->parameters[parameter];
    float *factors[2] = {NULL};
    levin_status status = LEVIN_OK;
    for (uint32_t i = 0; i < 2 && status == LEVIN_OK; i++) {
        factors[i] =
            calloc((size_t)spec->parameters[weight->adapter + i].count + 16, sizeof(float));
        status = factors[i]
                     ? weight_source_read(request->weights, request->network, weight->adapter + i,
                                          request->seed, factors[i], error)
                     : out_of_memory(error);
    }
    if (status == LEVIN_OK)
        add_product(spec, weight, factors[0], factors[1], values);
    free(factors[0]);
    free(factors[1]);
    return status;
}

/* The layers of the head, which PEFT trains in full. Returns NULL when memory runs out. */
static json_t *head_layers(const model_spec *spec)
{
    json_t *layers = json_array();
    for (uint32_t i = 0; i < spec->lora.first; i++) {
        const char *name = spec->parameters[i].spec.name, *dot = strrchr(name, '.');
        if (is_head(spec, i) && dot && strcmp(dot, ".weight") == 0 &&
            json_array_append_new(layers, json_stringn(name, (size_t)(dot - name))) != 0) {
            json_decref(layers);
            return NULL;
        }
    }
    return layers;
}

/* Names the base model: by its name and commit on PEFT's own hub, which hold on any machine, or
 * else by its path. */
static void put_base_model(json_t **config, const export_request *request)
{
    static const char hub[] = "hf:";
    const levin_host *host = &request->model->host;
    const char *name = request->model_name, *commit = strrchr(name, '@');
    if (commit && strncmp(name, hub, strlen(hub)) == 0) {
        name += strlen(hub);
        json_put(config, "base_model_name_or_path", json_stringn(name, (size_t)(commit - name)));
        json_put(config, "revision", json_text(commit + 1));
    } else {
        json_put(config, "base_model_name_or_path",
                 json_text(host->run_option(host, "model")->text));
    }
}

static json_t *peft_config(const export_request *request)
{
    const model_spec *spec = network_spec(request->network);
    json_t *targets = json_array();
    bool transposed = false, complete = targets;
    for (const model_parameter *each = spec->parameters; each < spec->parameters + spec->lora.first;
         each++) {
        if (!each->adapter)
            continue;
        const char *name = spec->parameters[each->adapter].spec.name;
        complete &= json_array_append_new(
                        targets, json_stringn(name, strlen(name) - strlen(".lora_A.weight"))) == 0;
        transposed |= each->transposed;
    }
    json_t *config =
        complete ? json_pack("{s:s, s:I, s:f, s:f, s:O, s:b, s:s}", "peft_type", "LORA", "r",
                             (json_int_t)spec->lora.rank, "lora_alpha", spec->lora.alpha,
                             "lora_dropout", spec->lora.dropout, "target_modules", targets,
                             "fan_in_fan_out", transposed, "bias", "none")
                 : NULL;
    json_decref(targets);
    put_base_model(&config, request);
    json_put(&config, "modules_to_save", head_layers(spec));
    return config;
}

levin_status adapter_write_config(const export_request *request, levin_error *error)
{
    char path[PATH_MAX];
    LEVIN_TRY(path_join(path, request->output, ADAPTER_CONFIG, error));
    json_t *config = peft_config(request);
    char *text = json_dumps(config, JSON_INDENT(2));
    staged_file file = {0};
    levin_status status = text ? staged_file_open(&file, path, error) : out_of_memory(error);
    if (status == LEVIN_OK)
        status = staged_file_write(&file, text, strlen(text), error);
    if (status == LEVIN_OK)
        status = staged_file_commit(&file, NULL, error);
    staged_file_close(&file);
    free(text);
    json_decref(config);
    return status;
}
