#include "plugins/models/common/pretrained.h"

#include "sdk/support/files.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#define MESSAGE_STYLE (JSON_ENCODE_ANY | JSON_REAL_PRECISION(12))

static bool implements(const pretrained_format *format, const char *type)
{
    for (const char *const *each = format->model_types; type && *each; each++)
        if (strcmp(*each, type) == 0)
            return true;
    return false;
}

int32_t pretrained_recognise(void *opaque, const char *path)
{
    const pretrained *self = opaque;
    const char *key = self->format->type_key ? self->format->type_key : "model_type";
    json_t *config = NULL;
    levin_error ignored;
    const bool result =
        model_folder_read(path, MODEL_FOLDER_CONFIG, &config, &ignored) == LEVIN_OK &&
        implements(self->format, json_string_value(json_object_get(config, key)));
    json_decref(config);
    return result;
}

static bool is_named(const pretrained_format *format, const char *text)
{
    return strcasecmp(text, format->names[0]) == 0 ||
           (format->names[1] && strcasecmp(text, format->names[1]) == 0);
}

static bool is_folder(const char *path)
{
    struct stat about;
    return path && stat(path, &about) == 0 && S_ISDIR(about.st_mode);
}

/* As in the Trainer of `transformers`: one epoch over a small set is too few steps to learn it. */
static levin_status set_default_length(const pretrained *self, levin_error *error)
{
    const levin_host *host = self->host;
    if (host->run_option(host, "max-steps")->text || host->run_option(host, "max-time")->text)
        return LEVIN_OK;
    return pretrained_default(self, "max-epochs", 3, error);
}

levin_status pretrained_open(pretrained *self, const levin_host *host,
                             const pretrained_format *format, levin_error *error)
{
    self->host = host;
    self->format = format;
    const char *model = host->run_option(host, "model")->text;
    const char *weights = host->run_option(host, "init-weights")->text;
    /* A plugin is also created just to be asked whether it recognises another's path. */
    if (!model || is_named(format, model))
        self->source = is_folder(weights) ? weights : NULL;
    else if (pretrained_recognise(self, model))
        self->source = self->folder = model;
    if (!self->source)
        return LEVIN_OK;
    LEVIN_TRY(path_join(self->path, self->source, MODEL_FOLDER_CONFIG, error));
    LEVIN_TRY(model_folder_read(self->source, MODEL_FOLDER_CONFIG, &self->config, error));
    if (pretrained_get(self->config, "quantization_config"))
        return levin_fail(error, LEVIN_INVALID,
                          "%s has a quantization_config, and Levin reads no quantized weights. Use "
                          "the model's original, in bf16, fp16 or fp32.",
                          self->path);
    return self->folder ? set_default_length(self, error) : LEVIN_OK;
}

void pretrained_destroy(void *opaque)
{
    pretrained *self = opaque;
    safetensors_close(&self->weights);
    json_decref(self->config);
    json_decref(self->indices);
    json_decref(self->unclaimed);
    free(self);
}

json_t *pretrained_get(const json_t *object, const char *key)
{
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

levin_status pretrained_set_size(const pretrained *self, const char *option, const char *key,
                                 int64_t fallback, levin_error *error)
{
    const json_t *given = pretrained_get(self->config, key);
    if (given && !json_is_integer(given))
        return levin_fail(error, LEVIN_INVALID, "%s: %s is not a whole number.", self->path, key);
    char name[64], text[24];
    (void)snprintf(name, sizeof name, "model.%s", option);
    (void)snprintf(text, sizeof text, "%" PRId64,
                   given ? (int64_t)json_integer_value(given) : fallback);
    levin_error cause;
    const levin_status status = self->host->set_option(self->host, name, text, &cause);
    if (status != LEVIN_OK)
        return levin_fail(error, status, "%s sets %s to %s: %s", self->path, key, text,
                          cause.message);
    return LEVIN_OK;
}

int64_t pretrained_size(const pretrained *self, const char *option, int64_t fallback)
{
    const levin_value *value = self->host->option(self->host, option);
    return value->text ? value->integer : fallback;
}

levin_status pretrained_real(const pretrained *self, const json_t *object, const char *key,
                             double least, double most, double *value, levin_error *error)
{
    const json_t *given = pretrained_get(object, key);
    *value = given ? json_number_value(given) : *value;
    if ((given && !json_is_number(given)) || *value < least || *value > most)
        return levin_fail(error, LEVIN_INVALID, "%s: %s must be a number from %g to %g.",
                          self->path, key, least, most);
    return LEVIN_OK;
}

/* JSON has one kind of number, so 1 is 1.0. */
static bool same_value(const json_t *a, const json_t *b)
{
    return json_is_number(a) && json_is_number(b) ? json_number_value(a) == json_number_value(b)
                                                  : json_equal(a, b);
}

static levin_status check_setting(const pretrained *self, const char *key, const json_t *given,
                                  const json_t *allowed, levin_error *error)
{
    for (size_t i = 0; i < json_array_size(allowed); i++)
        if (same_value(given, json_array_get(allowed, i)))
            return LEVIN_OK;
    char *actual = json_dumps(given, MESSAGE_STYLE), *wanted = json_dumps(allowed, MESSAGE_STYLE);
    const levin_status status =
        actual && wanted
            ? levin_fail(error, LEVIN_INVALID,
                         "%s sets %s to %.200s, but model %s supports only %.*s.", self->path, key,
                         actual, self->format->names[0], (int)strlen(wanted) - 2, wanted + 1)
            : out_of_memory(error);
    free(actual);
    free(wanted);
    return status;
}

levin_status pretrained_check(const pretrained *self, const json_t *object, json_t *supported,
                              levin_error *error)
{
    levin_status status = supported ? LEVIN_OK : out_of_memory(error);
    const char *key = NULL;
    json_t *allowed = NULL;
    json_object_foreach(supported, key, allowed)
    {
        const json_t *given = json_object_get(object, key);
        if (given && status == LEVIN_OK)
            status = check_setting(self, key, given, allowed, error);
    }
    json_decref(supported);
    return status;
}

levin_status pretrained_default(const pretrained *self, const char *option, double value,
                                levin_error *error)
{
    if (self->host->run_option(self->host, option)->source != LEVIN_FROM_DEFAULT)
        return LEVIN_OK;
    char text[32];
    (void)snprintf(text, sizeof text, "%.12g", value);
    return self->host->set_option(self->host, option, text, error);
}

bool pretrained_trains(const pretrained *self)
{
    const int32_t command = self->host->run->command;
    return command == LEVIN_COMMAND_FIT || command == LEVIN_COMMAND_PLAN;
}

levin_status pretrained_default_rate(const pretrained *self, double rate, levin_error *error)
{
    const levin_host *host = self->host;
    const char *optimizer = host->run_option(host, "optimizer")->text;
    if (!self->folder || strncasecmp(optimizer, "adam", strlen("adam")) != 0)
        return LEVIN_OK;
    if (pretrained_trains(self) &&
        host->run_option(host, "optimizer.lr")->source == LEVIN_FROM_DEFAULT)
        levin_say(host, LEVIN_NOTE, "fine-tuning with this model's default, --optimizer.lr=%g",
                  rate);
    return pretrained_default(self, "optimizer.lr", rate, error);
}

levin_status pretrained_save_state(void *opaque, const levin_sink *sink, levin_error *error)
{
    const pretrained *self = opaque;
    if (!self->config)
        return LEVIN_OK;
    char *text = json_dumps(self->config, JSON_COMPACT);
    const levin_status status =
        text ? sink->write(sink->context, text, strlen(text), error) : out_of_memory(error);
    free(text);
    return status;
}

levin_status pretrained_load_state(void *opaque, levin_bytes state, levin_error *error)
{
    pretrained *self = opaque;
    json_decref(self->config);
    self->config = json_loadb(state.data, state.size, 0, NULL);
    self->is_restored = true;
    (void)snprintf(self->path, sizeof self->path, "the checkpoint's " MODEL_FOLDER_CONFIG);
    if (!json_is_object(self->config))
        return levin_fail(error, LEVIN_INVALID, "%s is not a JSON object.", self->path);
    return LEVIN_OK;
}
