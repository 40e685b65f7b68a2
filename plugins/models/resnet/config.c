#include "plugins/models/resnet/config.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define PREPROCESSING "pretrained_cfg"

/* With AdamW, for all layers. */
static const double DEFAULT_RATE = 5e-4;

static const pretrained_format format = {
    {"resnet"},
    {"resnet18", "resnet34", "resnet50", "resnet101", "resnet152"},
    resnet_import_name,
    "architecture"};

static const int64_t standard_blocks[][RESNET_STAGES] = {
    {2, 2, 2, 2}, {3, 4, 6, 3}, {3, 4, 6, 3}, {3, 4, 23, 3}, {3, 8, 36, 3}};

static const char supported_settings[] =
    "{\"architecture\": [\"resnet18\", \"resnet34\", \"resnet50\", \"resnet101\", \"resnet152\"],"
    " \"global_pool\": [\"avg\"]}";

/* The keys of "model_args" that are implemented, with their options. */
static const struct {
    const char *key, *option;
} arguments[] = {{"layers", "model.blocks"},
                 {"channels", "model.channels"},
                 {"in_chans", "model.input-channels"},
                 {"drop_rate", "model.dropout"},
                 {"num_classes"}};

static head_config read_head(const json_t *config)
{
    const json_t *places[] = {json_object_get(config, "model_args"), config,
                              json_object_get(config, PREPROCESSING)};
    head_config head = {1000, true};
    for (size_t i = LEVIN_COUNT(places); i-- > 0;) {
        const json_t *count = pretrained_get(places[i], "num_classes");
        json_t *names = pretrained_get(places[i], "label_names");
        head.outputs = count ? json_integer_value(count) : head.outputs;
        head.names = names ? names : head.names;
    }
    return head;
}

/* A JSON number, or a list of them, is an option's text once it has no brackets. */
static levin_status set_argument(const pretrained *files, const char *key, const json_t *value,
                                 levin_error *error)
{
    size_t i = 0;
    while (i < LEVIN_COUNT(arguments) && strcmp(arguments[i].key, key) != 0)
        i++;
    if (i == LEVIN_COUNT(arguments))
        return levin_fail(error, LEVIN_INVALID,
                          "%s has %.100s among its model_args, which model resnet does not "
                          "support.",
                          files->path, key);
    /* Dropout changes no weight's meaning, so the user may choose another. */
    if (!arguments[i].option ||
        (strcmp(key, "drop_rate") == 0 && files->host->option(files->host, "dropout")->source))
        return LEVIN_OK;
    char *text = json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY | JSON_REAL_PRECISION(12));
    if (!text)
        return out_of_memory(error);
    text[strcspn(text, "]")] = '\0';
    levin_error cause;
    const levin_status status =
        files->host->set_option(files->host, arguments[i].option, text + (*text == '['), &cause);
    free(text);
    return status == LEVIN_OK
               ? LEVIN_OK
               : levin_fail(error, status, "%s sets %s: %s", files->path, key, cause.message);
}

static levin_status set_options(const pretrained *files, levin_error *error)
{
    LEVIN_TRY(
        pretrained_check(files, files->config, json_loads(supported_settings, 0, NULL), error));
    const char *name = json_string_value(json_object_get(files->config, "architecture"));
    if (!name)
        return levin_fail(error, LEVIN_INVALID,
                          "%s has no architecture, so it is not one of timm's models.",
                          files->path);
    LEVIN_TRY(files->host->set_option(files->host, "model.depth", name + strlen("resnet"), error));
    json_t *given = json_object_get(files->config, "model_args");
    for (void *at = json_object_iter(given); at; at = json_object_iter_next(given, at))
        LEVIN_TRY(set_argument(files, json_object_iter_key(at), json_object_iter_value(at), error));
    LEVIN_TRY(pretrained_default(files, "model.input-channels", 3, error));
    return pretrained_default_rate(files, DEFAULT_RATE, error);
}

levin_status resnet_create(const levin_host *host, void **opaque, levin_error *error)
{
    resnet *self = *opaque = calloc(1, sizeof *self);
    if (!self)
        return out_of_memory(error);
    LEVIN_TRY(classifier_open(&self->base, host, &format, read_head, error));
    return self->base.files.config ? set_options(&self->base.files, error) : LEVIN_OK;
}

static levin_status read_stages(const levin_host *host, const char *option, int64_t *values,
                                levin_error *error)
{
    const levin_value *given = host->option(host, option);
    if (given->text && given->count != RESNET_STAGES)
        return levin_fail(error, LEVIN_INVALID,
                          "--model.%s=%s must list a number for each of the %d stages.", option,
                          given->text, RESNET_STAGES);
    for (uint32_t i = 0; i < given->count; i++)
        values[i] = given->items[i].integer;
    return LEVIN_OK;
}

/* One number for each channel, from an option of the data. NULL if memory runs out. */
static json_t *per_channel(const levin_value *given, double fallback, int64_t channels)
{
    json_t *list = json_array();
    for (int64_t i = 0; i < channels; i++) {
        const double value = given->count ? given->items[i % given->count].real : fallback;
        if (json_array_append_new(list, json_real(value)) != 0) {
            json_decref(list);
            return NULL;
        }
    }
    return list;
}

/* Notes in the configuration how the data prepares an image, for checkpoints and the export. Data
 * without these options has ready tensors, which are taken to suit the pretrained model. */
static levin_status record_preprocessing(resnet *self, const int64_t *image, levin_error *error)
{
    pretrained *files = &self->base.files;
    const levin_host *host = files->host;
    const levin_value *mean = host->run_option(host, "data.mean"),
                      *deviation = host->run_option(host, "data.std"),
                      *crop = host->run_option(host, "data.crop-pct"),
                      *method = host->run_option(host, "data.interpolation");
    const json_int_t channels = self->input_channels;
    files->config = files->config ? files->config : json_object();
    json_t *record = json_pack("{s[III] ss}", "input_size", channels, (json_int_t)image[1],
                               (json_int_t)image[2], "classifier", "fc");
    json_t *old = json_object_get(files->config, PREPROCESSING);
    int failed = !record;
    if (mean->count || !old)
        failed |= json_object_set_new(record, "mean", per_channel(mean, 0, channels));
    if (deviation->count || !old)
        failed |= json_object_set_new(record, "std", per_channel(deviation, 1, channels));
    if (crop->text || !old)
        failed |= json_object_set_new(record, "crop_pct", json_real(crop->text ? crop->real : 1));
    if (method->text)
        failed |= json_object_set_new(record, "interpolation", json_string(method->text));
    /* These describe the original training. */
    static const char *const outdated[] = {"test_input_size", "test_crop_pct", "pool_size",
                                           "num_classes",     "label_names",   "label_descriptions",
                                           "label_offset"};
    for (size_t i = 0; i < LEVIN_COUNT(outdated); i++) {
        json_object_del(old, outdated[i]);
        json_object_del(files->config, outdated[i]);
    }
    failed |= json_is_object(old) && json_object_update_missing(record, old) != 0;
    failed |= json_object_set_new(files->config, PREPROCESSING, record);
    return failed ? out_of_memory(error) : LEVIN_OK;
}

levin_status resnet_configure(resnet *self, const int64_t *image, levin_error *error)
{
    const pretrained *files = &self->base.files;
    const levin_host *host = files->host;
    const char *depth = host->option(host, "depth")->text;
    size_t family = LEVIN_COUNT(standard_blocks) - 1;
    while (family > 0 && strcmp(format.model_types[family] + strlen("resnet"), depth) != 0)
        family--;
    self->depth = strtoll(depth, NULL, 10);
    memcpy(self->blocks, standard_blocks[family], sizeof self->blocks);
    LEVIN_TRY(read_stages(host, "blocks", self->blocks, error));
    LEVIN_TRY(read_stages(host, "channels", self->channels, error));
    self->dropout = host->option(host, "dropout")->real;
    self->input_channels = pretrained_size(files, "input-channels", image[0]);
    const bool is_channels_last = image[2] <= 4 && image[0] > 4;
    if (is_channels_last || (image[0] != 1 && image[0] != self->input_channels))
        return levin_fail(error, LEVIN_INVALID,
                          "a sample has [C,H,W] = [%" PRId64 ",%" PRId64 ",%" PRId64 "], which "
                          "model resnet cannot take. It needs the channels first, and as many as "
                          "--model.input-channels, or one.",
                          image[0], image[1], image[2]);
    return files->is_restored ? LEVIN_OK : record_preprocessing(self, image, error);
}

/* Batch norm's count of batches changes nothing at a fixed momentum. PyTorch loads files without.
 */
const char *resnet_import_name(void *self, const char *name)
{
    (void)self;
    return fnmatch("*.num_batches_tracked", name, 0) == 0 ? NULL : name;
}

static json_t *stages_to_json(const int64_t *values)
{
    return json_pack("[IIII]", (json_int_t)values[0], (json_int_t)values[1], (json_int_t)values[2],
                     (json_int_t)values[3]);
}

levin_status resnet_export_folder(void *opaque, const char *folder, levin_error *error)
{
    const resnet *self = opaque;
    const head_config *head = &self->base.head;
    const int64_t features =
        self->channels[RESNET_STAGES - 1] * (resnet_has_bottlenecks(self) ? RESNET_EXPANSION : 1);
    json_t *config = json_pack(
        "{so sI sI sO* s{so so sI sf}}", "architecture",
        json_sprintf("resnet%" PRId64, self->depth), "num_classes", (json_int_t)head->outputs,
        "num_features", (json_int_t)features, "label_names", head->names, "model_args", "layers",
        stages_to_json(self->blocks), "channels", stages_to_json(self->channels), "in_chans",
        (json_int_t)self->input_channels, "drop_rate", self->dropout);
    return pretrained_export(&self->base.files, folder, config, error);
}
