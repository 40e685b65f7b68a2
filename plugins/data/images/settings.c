#include "plugins/data/images/settings.h"

#include "sdk/support/buffer.h"
#include "sdk/support/cells.h"
#include "sdk/support/model_folder.h"

#include <string.h>

/* `*config` stays NULL if there is none. */
static levin_status read_config(const levin_host *host, json_t **config, levin_error *error)
{
    static const char *const options[] = {"init-weights", "model"};
    for (size_t i = 0; i < LEVIN_COUNT(options); i++) {
        const char *folder = host->run_option(host, options[i])->text;
        if (folder && model_folder_has(folder, MODEL_FOLDER_CONFIG))
            return model_folder_read(folder, MODEL_FOLDER_CONFIG, config, error);
    }
    return LEVIN_OK;
}

/* Appends a string, a number or a list of numbers, as an option has it. */
static levin_status append_value(buffer *text, const json_t *value, levin_error *error)
{
    enum { DIGITS = 15 };
    if (json_is_number(value))
        return cell_append_number(text, json_number_value(value), DIGITS, error);
    for (size_t i = 0; i < json_array_size(value); i++) {
        LEVIN_TRY(buffer_append(text, ",", i > 0, error));
        LEVIN_TRY(append_value(text, json_array_get(value, i), error));
    }
    return buffer_printf(text, error, "%s", json_is_string(value) ? json_string_value(value) : "");
}

static levin_status set_default(const levin_host *host, const char *option, const json_t *value,
                                const char *fallback, levin_error *error)
{
    if (host->run_option(host, option)->text)
        return LEVIN_OK;
    if (!value || json_is_null(value))
        return host->set_option(host, option, fallback, error);
    buffer text = {0};
    levin_status status = append_value(&text, value, error);
    if (status == LEVIN_OK)
        status = host->set_option(host, option, text.data, error);
    buffer_free(&text);
    if (status != LEVIN_INVALID)
        return status;
    const levin_error cause = *error;
    return levin_fail(error, status, "%.800s That is from the model's config.json; give --%s.",
                      cause.message, option);
}

static levin_status refuse_unsupported(const levin_host *host, const json_t *recipe,
                                       levin_error *error)
{
    const json_t *size = json_object_get(recipe, "input_size");
    const char *mode = json_string_value(json_object_get(recipe, "crop_mode"));
    if (size && !host->option(host, "size")->text &&
        !json_equal(json_array_get(size, 1), json_array_get(size, 2)))
        return levin_fail(error, LEVIN_INVALID,
                          "the model's config.json has an input_size that is not square. Choose a "
                          "side with --data.size.");
    if (mode && strcmp(mode, "center") != 0 && !host->option(host, "crop-pct")->text)
        return levin_fail(error, LEVIN_INVALID,
                          "the model's config.json has the crop_mode \"%.50s\", but Levin crops "
                          "the centre. To accept that, give --data.crop-pct.",
                          mode);
    return LEVIN_OK;
}

static bool is_grey(const levin_host *host)
{
    return strcmp(host->option(host, "channels")->text, "1") == 0;
}

/* timm keeps the recipe under `pretrained_cfg`, and kept it at the top before version 0.9. */
static levin_status set_defaults(const levin_host *host, const json_t *config, levin_error *error)
{
    /* The option, its key, and its default for colour and for grey. */
    static const char *const rows[][4] = {
        {"data.crop-pct", "crop_pct", "0.875", "0.875"},
        {"data.interpolation", "interpolation", "bilinear", "bilinear"},
        {"data.mean", "mean", "0.485,0.456,0.406", "0.449"},
        {"data.std", "std", "0.229,0.224,0.225", "0.226"}};
    const json_t *nested = json_object_get(config, "pretrained_cfg");
    const json_t *recipe = nested ? nested : config;
    LEVIN_TRY(refuse_unsupported(host, recipe, error));
    const json_t *shape = json_object_get(recipe, "input_size");
    const char *weights = host->run_option(host, "init-weights")->text;
    if (weights && !shape && !host->option(host, "size")->text)
        levin_say(host, LEVIN_WARNING,
                  "%.400s supplies no image size or normalisation, so the defaults apply. Give the "
                  "--data.size that it was trained with, and any other --data.mean and --data.std.",
                  weights);
    LEVIN_TRY(set_default(host, "data.channels", json_array_get(shape, 0), "3", error));
    LEVIN_TRY(set_default(host, "data.size", json_array_get(shape, 1), "224", error));
    for (size_t i = 0; i < LEVIN_COUNT(rows); i++)
        LEVIN_TRY(set_default(host, rows[i][0], json_object_get(recipe, rows[i][1]),
                              rows[i][is_grey(host) ? 3 : 2], error));
    return LEVIN_OK;
}

static levin_status read_channels(const levin_host *host, const char *name, float values[COLOURS],
                                  levin_error *error)
{
    const levin_value *option = host->option(host, name);
    if (option->count != 1 && (option->count != COLOURS || is_grey(host)))
        return levin_fail(error, LEVIN_INVALID,
                          "--data.%s=%s needs one value, or one for each channel.", name,
                          option->text);
    for (uint32_t channel = 0; channel < COLOURS; channel++)
        values[channel] = (float)option->items[channel % option->count].real;
    return LEVIN_OK;
}

static levin_status read_augment(const levin_host *host, uint32_t *augment, levin_error *error)
{
    const levin_value *option = host->option(host, "augment");
    *augment = 0;
    for (uint32_t i = 0; i < option->count; i++) {
        const char *name = option->items[i].text;
        if (strcmp(name, "none") != 0)
            *augment |= strcmp(name, "crop") == 0 ? AUGMENT_CROP : AUGMENT_FLIP;
        else if (option->count > 1)
            return levin_fail(error, LEVIN_INVALID, "--data.augment=%s: `none` stands alone.",
                              option->text);
    }
    return LEVIN_OK;
}

levin_status settings_resolve(const levin_host *host, transform *result, uint32_t *augment,
                              levin_error *error)
{
    json_t *config = NULL;
    LEVIN_TRY(read_config(host, &config, error));
    const levin_status status = set_defaults(host, config, error);
    json_decref(config);
    LEVIN_TRY(status);
    float mean[COLOURS], deviation[COLOURS];
    LEVIN_TRY(read_channels(host, "mean", mean, error));
    LEVIN_TRY(read_channels(host, "std", deviation, error));
    const bool is_bicubic = strcmp(host->option(host, "interpolation")->text, "bicubic") == 0;
    *result = (transform){.channels = is_grey(host) ? 1 : COLOURS,
                          .size = host->option(host, "size")->integer,
                          .max_pixels = host->option(host, "max-pixels")->integer,
                          .crop_pct = host->option(host, "crop-pct")->real,
                          .crop_scale = host->option(host, "crop-scale")->real,
                          .filter = is_bicubic ? FILTER_BICUBIC : FILTER_BILINEAR};
    for (int channel = 0; channel < COLOURS; channel++)
        for (int byte = 0; byte <= UINT8_MAX; byte++)
            result->normalised[channel][byte] =
                ((float)byte / UINT8_MAX - mean[channel]) / deviation[channel];
    return read_augment(host, augment, error);
}
