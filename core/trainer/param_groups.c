#include "core/trainer/param_groups.h"
#include "core/config/names.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { PATTERN_SIZE = 1000 };

typedef struct group {
    char pattern[PATTERN_SIZE];
    double value;
} group;

static levin_status parse_group(const char *option, const char *text, group *parsed,
                                levin_error *error)
{
    static const levin_option number = {.type = LEVIN_OPTION_REAL, .allowed = "[0,)"};
    const char *equals = strrchr(text, '=');
    levin_value value = {0};
    if (!equals || equals - text >= PATTERN_SIZE ||
        value_parse(&number, option, equals + 1, &value, error) != LEVIN_OK)
        return levin_fail(error, LEVIN_INVALID,
                          "--%s has %.200s, but takes a list of PATTERN=NUMBER, such as "
                          "layers.0=0.1, with numbers of at least 0.",
                          option, text);
    (void)snprintf(parsed->pattern, sizeof parsed->pattern, "%.*s", (int)(equals - text), text);
    parsed->value = value.real;
    return LEVIN_OK;
}

/* `field` is the offset in parameter_settings of what the option sets. */
static levin_status apply_groups(const char *option, const levin_value *groups, size_t field,
                                 const model_spec *spec, parameter_settings *settings,
                                 levin_error *error)
{
    for (uint32_t g = 0; g < groups->count; g++) {
        group each;
        bool found = false;
        LEVIN_TRY(parse_group(option, groups->items[g].text, &each, error));
        for (uint32_t i = 0; i < spec->parameter_count; i++) {
            if (name_matches(each.pattern, spec->parameters[i].spec.name)) {
                memcpy((char *)&settings[i] + field, &each.value, sizeof each.value);
                found = true;
            }
        }
        if (!found)
            return levin_fail(error, LEVIN_INVALID,
                              "--%s=%.200s matches no parameter. They have names such as %.200s; * "
                              "stands for any text.",
                              option, groups->items[g].text, spec->parameters[0].spec.name);
    }
    return LEVIN_OK;
}

levin_status param_groups_resolve(const struct param_groups_config *config, const model_spec *spec,
                                  parameter_settings **settings, levin_error *error)
{
    if (config->lr_factor.count == 0 && config->weight_decay.count == 0)
        return LEVIN_OK;
    *settings = calloc(spec->parameter_count, sizeof **settings);
    if (!*settings)
        return out_of_memory(error);
    for (uint32_t i = 0; i < spec->parameter_count; i++)
        (*settings)[i] = (parameter_settings){.lr_factor = 1, .weight_decay = NAN};
    LEVIN_TRY(apply_groups("param-groups.lr-factor", &config->lr_factor,
                           offsetof(parameter_settings, lr_factor), spec, *settings, error));
    return apply_groups("param-groups.weight-decay", &config->weight_decay,
                        offsetof(parameter_settings, weight_decay), spec, *settings, error);
}
