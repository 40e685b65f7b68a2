#include "core/config/lightning.h"
#include "core/config/lightning_table.h"
#include "core/config/names.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* A translated value's source says how firm it is: a default gives way to anything, and a value
 * that `yields` to a firm one. Two firm values that differ are a conflict. */
enum { DEFAULTED = LEVIN_FROM_PLUGIN, YIELDING = LEVIN_FROM_CHECKPOINT, FIRM = LEVIN_FROM_USER };
enum { LIGHTNING_MAX_EPOCHS = 1000 };

typedef struct translation {
    options *file;   /* What has not been translated yet. */
    options *result; /* What has. */
    options *given;
    bool is_lightning;
} translation;

typedef struct word {
    char text[256];
} word;

__attribute__((format(printf, 1, 2))) static word word_of(const char *format, ...)
{
    word made;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(made.text, sizeof made.text, format, arguments);
    va_end(arguments);
    return made;
}

/* Takes the next item of a list. Returns false at its end. */
static bool next_item(const char **list, char separator, word *item)
{
    if (!*list || !**list)
        return false;
    const char *end = strchrnul(*list, separator);
    *item = word_of("%.*s", (int)(end - *list), *list);
    *list = *end ? end + 1 : end;
    return true;
}

/* Splits THEIRS=OURS in place, and returns OURS, or NULL if there is no equals sign. */
static const char *split_pair(word *pair)
{
    char *equals = strchr(pair->text, '=');
    if (equals)
        *equals = '\0';
    return equals ? equals + 1 : NULL;
}

/* A number matches only a number: `seed_everything: 1` is not true. */
static bool same_value(const char *listed, const char *text)
{
    const bool is_flag = names_include("true|false", '|', listed);
    if (is_flag && strspn(text, "0123456789") > 0)
        return false;
    return strcasecmp(listed, text) == 0 || names_equal(listed, text) || options_same(listed, text);
}

/* Whether `values` accepts `text`. If so, `*ours` is its replacement: `text` itself, NULL for no
 * option, or a text within `room`. */
static bool look_up(const char *values, const char *text, word *room, const char **ours)
{
    *ours = text;
    for (const char *rest = values; next_item(&rest, '|', room);) {
        const char *replacement = split_pair(room);
        if (strcmp(room->text, "*") != 0 && !same_value(room->text, text))
            continue;
        if (replacement)
            *ours = *replacement ? replacement : NULL;
        return true;
    }
    return !values;
}

static const char *text_at(const options *set, const char *key)
{
    return options_get(set, key)->text;
}

static bool is_given(const translation *self, const char *option)
{
    return options_get(self->given, option)->source == LEVIN_FROM_USER;
}

static levin_status drop(const translation *self, const char *key, levin_error *error)
{
    return options_set(self->file, key, NULL, LEVIN_FROM_USER, error);
}

/* `label` is spelled as in the file again. `remark` may be NULL. */
static levin_status refuse(const translation *self, const char *label, const char *text,
                           const char *remark, levin_error *error)
{
    word name = word_of("%s", label);
    for (char *dash = name.text; (dash = strchr(dash, '-'));)
        *dash = '_';
    const word line = remark ? word_of("%.80s: %.80s (%.80s)", name.text, text, remark)
                             : word_of("%.80s: %.80s", name.text, text);
    return options_refuse(self->given, line.text, error);
}

/* Such as "only false", or nothing if no value is worth naming. */
static word describe_values(const char *values)
{
    word all = {""}, item;
    while (next_item(&values, '|', &item)) {
        (void)split_pair(&item);
        if (item.text[0])
            all = word_of("%s%s%s", all.text, all.text[0] ? ", " : "only ", item.text);
    }
    return all;
}

static bool is_list(const char *option)
{
    return names_include("callbacks|logger", '|', option);
}

/* Sets an option, or adds to a list. `label` names the value's source, for a conflict. */
static levin_status put(const translation *self, const char *option, const char *text,
                        int32_t firmness, const char *label, levin_error *error)
{
    const levin_value *old = options_get(self->result, option);
    if (old->text && is_list(option)) {
        buffer list = {0};
        levin_status status = buffer_printf(&list, error, "%s,%s", old->text, text);
        if (status == LEVIN_OK)
            status = options_set(self->result, option, list.data, FIRM, error);
        buffer_free(&list);
        return status;
    }
    if (old->source == FIRM && firmness == FIRM && !options_same(old->text, text) &&
        !is_given(self, option))
        return refuse(self, label, text, word_of("already set to %s", old->text).text, error);
    return options_set(self->result, option, text, firmness, error);
}

/* Translates the value at `key`. `rule` is NULL for an argument that the tables lack. */
static levin_status apply(const translation *self, const lightning_argument *rule, const char *key,
                          const char *label, levin_error *error)
{
    const char *text = text_at(self->file, key), *ours = NULL;
    word room;
    if (rule && look_up(rule->values, text, &room, &ours)) {
        if (rule->option && ours)
            LEVIN_TRY(put(self, rule->option, ours, rule->yields ? YIELDING : FIRM, label, error));
    } else if (!rule || !rule->option || !is_given(self, rule->option)) {
        const word accepted = describe_values(rule ? rule->values : NULL);
        LEVIN_TRY(refuse(self, label, text, accepted.text[0] ? accepted.text : NULL, error));
    }
    return drop(self, key, error);
}

static levin_status translate_keys(translation *self, const lightning_argument *rules,
                                   levin_error *error)
{
    word key;
    for (const lightning_argument *rule = rules; rule->names; rule++)
        for (const char *names = rule->names; next_item(&names, '|', &key);)
            if (text_at(self->file, key.text)) {
                self->is_lightning = true;
                LEVIN_TRY(apply(self, rule, key.text, key.text, error));
            }
    return LEVIN_OK;
}

/* Replaces the arguments of a timedelta under `place`, as in {hours: 1}, with their seconds. */
static levin_status add_up_duration(translation *self, const char *place, levin_error *error)
{
    static const struct {
        const char *name;
        double seconds;
    } units[] = {{"weeks", 604800}, {"days", 86400},        {"hours", 3600},       {"minutes", 60},
                 {"seconds", 1},    {"milliseconds", 1e-3}, {"microseconds", 1e-6}};
    const word prefix = word_of("%s.", place);
    if (!options_first_under(self->file, prefix.text))
        return LEVIN_OK;
    self->is_lightning = true;
    double seconds = 0;
    for (size_t i = 0; i < LEVIN_COUNT(units); i++) {
        const word key = word_of("%s%s", prefix.text, units[i].name);
        const char *text = text_at(self->file, key.text);
        char *end = NULL;
        const double count = text ? strtod(text, &end) : 0;
        if (text && end != text && !*end) {
            seconds += count * units[i].seconds;
            LEVIN_TRY(drop(self, key.text, error));
        }
    }
    for (const char *key = NULL; (key = options_first_under(self->file, prefix.text));) {
        LEVIN_TRY(refuse(self, key, text_at(self->file, key),
                         "only numbers of weeks, days, hours, minutes and seconds", error));
        LEVIN_TRY(drop(self, key, error));
    }
    return options_set(self->file, place, word_of("%.15g", seconds).text, FIRM, error);
}

/* A class of the user's own may share its name with one of Lightning's, but not its behaviour. */
static const lightning_class *find_class(const char *section, const char *path)
{
    const char *dot = strrchr(path, '.');
    const word package = word_of("%.*s", (int)strcspn(path, "."), path);
    if (dot &&
        !names_include("lightning|pytorch_lightning|lightning_fabric|torch", '|', package.text))
        return NULL;
    for (const lightning_class *known = LIGHTNING_CLASSES; known->names; known++)
        if (strcmp(known->section, section) == 0 &&
            names_include(known->names, '|', dot ? dot + 1 : path))
            return known;
    return NULL;
}

/* An argument that is a mapping, such as a progress bar's theme, goes by its first word. */
static const lightning_argument *find_argument(const lightning_class *known, const char *key)
{
    const word name = word_of("%.*s", (int)strcspn(key, ".["), key);
    const lightning_argument *const lists[] = {known->arguments, known->shared_arguments};
    for (size_t i = 0; i < LEVIN_COUNT(lists); i++)
        for (const lightning_argument *rule = lists[i]; rule && rule->names; rule++)
            if (names_include(rule->names, '|', name.text))
                return !key[strlen(name.text)] || (!rule->option && !rule->values) ? rule : NULL;
    return NULL;
}

/* Translates the arguments of the class at `place`, or drops them if `known` is NULL. */
static levin_status take_arguments(const translation *self, const lightning_class *known,
                                   const char *name, const char *place, levin_error *error)
{
    static const char *const groups[] = {"init-args", "dict-kwargs"};
    for (size_t i = 0; i < LEVIN_COUNT(groups); i++) {
        const word prefix = word_of("%s.%s.", place, groups[i]);
        for (const char *key = NULL; (key = options_first_under(self->file, prefix.text));) {
            const char *argument = key + strlen(prefix.text);
            LEVIN_TRY(known ? apply(self, find_argument(known, argument), key,
                                    word_of("%s.%s", name, argument).text, error)
                            : drop(self, key, error));
        }
    }
    return LEVIN_OK;
}

static levin_status choose_class(const translation *self, const lightning_class *known,
                                 const char *name, levin_error *error)
{
    const char *chosen = known->option ? text_at(self->result, known->option) : NULL;
    if (chosen && is_list(known->option) && names_include(chosen, ',', known->plugin))
        return refuse(self, known->section, name, "a run takes only one", error);
    if (known->option)
        LEVIN_TRY(put(self, known->option, known->plugin, DEFAULTED, name, error));
    word pair;
    for (const char *rest = known->defaults; next_item(&rest, '|', &pair);) {
        const char *value = split_pair(&pair);
        LEVIN_TRY(put(self, pair.text, value, DEFAULTED, name, error));
    }
    return LEVIN_OK;
}

/* As in LightningCLI, the command line replaces a list whole, and the class of anything else. */
static levin_status translate_class(translation *self, const char *section, const char *place,
                                    const char *path, levin_error *error)
{
    const lightning_class *known = find_class(section, path);
    const char *name = strrchr(path, '.') ? strrchr(path, '.') + 1 : path;
    self->is_lightning = true;
    if (is_given(self, section) && (!known || is_list(section)))
        return take_arguments(self, NULL, name, place, error);
    if (known && find_argument(known, "duration"))
        LEVIN_TRY(add_up_duration(self, word_of("%s.init-args.duration", place).text, error));
    if (known && known->required &&
        !text_at(self->file, word_of("%s.init-args.%s", place, known->required).text)) {
        const word accepted = describe_values(find_argument(known, known->required)->values);
        LEVIN_TRY(refuse(self, word_of("%s.%s", name, known->required).text, "its default",
                         accepted.text, error));
    }
    LEVIN_TRY(known ? choose_class(self, known, name, error)
                    : refuse(self, section, path, NULL, error));
    return take_arguments(self, known, name, place, error);
}

/* No plugin's name has a dot. */
static bool names_class(const char *section, const char *text)
{
    return strchr(text, '.') || find_class(section, text);
}

/* `place` holds a class_path, or names: of classes and, in a list, of Levin's plugins. */
static levin_status translate_place(translation *self, const char *section, const char *place,
                                    levin_error *error)
{
    const word key = word_of("%s.class-path", place);
    const char *path = text_at(self->file, key.text), *names = text_at(self->file, place);
    if (path) {
        LEVIN_TRY(translate_class(self, section, place, path, error));
        LEVIN_TRY(drop(self, key.text, error));
        return drop(self, place, error);
    }
    word name;
    bool translates = is_list(section) && strchr(place, '[');
    for (const char *rest = names; next_item(&rest, ',', &name);)
        translates |= names_class(section, name.text);
    for (const char *rest = names; translates && next_item(&rest, ',', &name);)
        LEVIN_TRY(names_class(section, name.text)
                      ? translate_class(self, section, place, name.text, error)
                      : put(self, section, name.text, FIRM, section, error));
    return translates ? drop(self, place, error) : LEVIN_OK;
}

static levin_status translate_sections(translation *self, levin_error *error)
{
    static const char *const sections[] = {"callbacks", "profiler",  "logger",      "strategy",
                                           "plugins",   "optimizer", "lr-scheduler"};
    for (size_t i = 0; i < LEVIN_COUNT(sections); i++) {
        LEVIN_TRY(translate_place(self, sections[i], sections[i], error));
        for (int item = 0;; item++) {
            const word place = word_of("%s[%d]", sections[i], item);
            if (!options_first_under(self->file, place.text))
                break;
            LEVIN_TRY(translate_place(self, sections[i], place.text, error));
        }
    }
    return LEVIN_OK;
}

/* Renames the keys that start with `from`. A key that exists already keeps its value. */
static levin_status move_keys(translation *self, const char *from, const char *to,
                              levin_error *error)
{
    for (const char *key = NULL; (key = options_first_under(self->file, from));) {
        const word moved = word_of("%s%s", to, key + strlen(from));
        self->is_lightning = true;
        if (!text_at(self->file, moved.text))
            LEVIN_TRY(options_set(self->file, moved.text, text_at(self->file, key), FIRM, error));
        LEVIN_TRY(drop(self, key, error));
    }
    return LEVIN_OK;
}

/* A Python class cannot be the model or the data. Its arguments become options of what does. */
static levin_status replace_module(translation *self, const char *section, const char *remark,
                                   levin_error *error)
{
    const word key = word_of("%s.class-path", section),
               arguments = word_of("%s.init-args.", section);
    const char *path = text_at(self->file, key.text);
    if (path && !is_given(self, section) && !text_at(self->file, section)) {
        LEVIN_TRY(refuse(self, section, path, remark, error));
        LEVIN_TRY(take_arguments(self, NULL, path, section, error));
    }
    LEVIN_TRY(drop(self, key.text, error));
    return move_keys(self, arguments.text, word_of("%s.", section).text, error);
}

static levin_status refuse_values(const translation *self, levin_error *error)
{
    for (const lightning_spelling *row = LIGHTNING_REFUSED_VALUES; row->option; row++) {
        const char *text = text_at(self->file, row->option), *unused = NULL;
        word room;
        if (!text || is_given(self, row->option) || !look_up(row->values, text, &room, &unused))
            continue;
        LEVIN_TRY(refuse(self, row->option, text, NULL, error));
        LEVIN_TRY(drop(self, row->option, error));
    }
    return LEVIN_OK;
}

/* Returns 0 unless the text is a whole number. A share has a decimal point. */
static int64_t count_in(const char *text)
{
    const size_t digits = text ? strspn(text, "0123456789") : 0;
    return digits > 0 && digits < 16 && !text[digits] ? strtoll(text, NULL, 10) : 0;
}

static levin_status count_steps(const translation *self, levin_error *error)
{
    static const char *const keys[] = {"limit-train-batches", "limit-val-batches",
                                       "limit-test-batches", "val-check-interval"};
    static const char accumulate[] = "accumulate-grad-batches";
    const int64_t per_step =
        count_in(text_at(is_given(self, accumulate) ? self->given : self->file, accumulate));
    for (size_t i = 0; per_step > 1 && i < LEVIN_COUNT(keys); i++) {
        const char *text = text_at(self->file, keys[i]);
        const int64_t batches = count_in(text);
        if (batches == 0 || is_given(self, keys[i]))
            continue;
        if (batches % per_step != 0)
            LEVIN_TRY(refuse(self, keys[i], text, "no multiple of accumulate_grad_batches", error));
        else
            LEVIN_TRY(options_set(self->file, keys[i], word_of("%" PRId64, batches / per_step).text,
                                  FIRM, error));
    }
    return LEVIN_OK;
}

static levin_status limit_epochs(const translation *self, levin_error *error)
{
    static const char *const limits[] = {"max-epochs", "max-steps", "max-time"};
    for (size_t i = 0; i < LEVIN_COUNT(limits); i++)
        if (is_given(self, limits[i]) || text_at(self->file, limits[i]) ||
            text_at(self->result, limits[i]))
            return LEVIN_OK;
    return options_set(self->result, "max-epochs", word_of("%d", LIGHTNING_MAX_EPOCHS).text,
                       DEFAULTED, error);
}

/* On CPU, Lightning's automatic choice is one device, whatever the strategy. */
static levin_status choose_devices(const translation *self, levin_error *error)
{
    const char *accelerator =
        text_at(is_given(self, "accelerator") ? self->given : self->file, "accelerator");
    const char *devices = text_at(self->file, "devices");
    if (!accelerator || !names_equal(accelerator, "cpu") ||
        (devices && !names_include("auto|-1", '|', devices)))
        return LEVIN_OK;
    return options_set(self->file, "devices", "1", FIRM, error);
}

/* Levin's own options in the file win over translated ones, but a list takes both. */
static levin_status store_result(const translation *self, levin_error *error)
{
    const char *name = NULL;
    for (size_t i = 0; (name = options_name(self->result, i)); i++) {
        const char *own = text_at(self->file, name);
        word item;
        for (const char *rest = is_list(name) ? own : NULL; next_item(&rest, ',', &item);)
            LEVIN_TRY(put(self, name, item.text, FIRM, name, error));
        if (!own || is_list(name))
            LEVIN_TRY(options_set(self->file, name, text_at(self->result, name), FIRM, error));
    }
    return LEVIN_OK;
}

bool lightning_keeps_null(const char *key)
{
    return names_include("trainer.check_val_every_n_epoch|fit.trainer.check_val_every_n_epoch", '|',
                         key);
}

static levin_status translate(translation *self, levin_error *error)
{
    LEVIN_TRY(move_keys(self, "fit.", "", error));
    LEVIN_TRY(add_up_duration(self, "max-time", error));
    LEVIN_TRY(translate_sections(self, error));
    LEVIN_TRY(translate_keys(self, LIGHTNING_ONLY_KEYS, error));
    self->is_lightning |= options_same(text_at(self->file, "check-val-every-n-epoch"), "null") ||
                          text_at(self->file, "model.class-path") ||
                          text_at(self->file, "data.class-path");
    if (!self->is_lightning)
        return LEVIN_OK;
    LEVIN_TRY(translate_keys(self, LIGHTNING_SHARED_KEYS, error));
    LEVIN_TRY(replace_module(self, "model", "give --model, such as an exported .pt2 file", error));
    LEVIN_TRY(replace_module(self, "data", "give --data", error));
    LEVIN_TRY(refuse_values(self, error));
    LEVIN_TRY(count_steps(self, error));
    LEVIN_TRY(limit_epochs(self, error));
    LEVIN_TRY(choose_devices(self, error));
    return store_result(self, error);
}

levin_status lightning_translate(options *file, options *given, levin_error *error)
{
    translation self = {.file = file, .given = given};
    LEVIN_TRY(options_create(&self.result, error));
    const levin_status status = translate(&self, error);
    options_destroy(self.result);
    return status;
}

void lightning_explain(const options *set, levin_error *error)
{
    static const char *const every_name[] = {"", NULL};
    levin_error refused;
    if (options_check_known(set, every_name, &refused) == LEVIN_OK ||
        strncmp(error->message, refused.message, strcspn(refused.message, "\n")) == 0)
        return;
    const levin_error cause = *error;
    levin_error_set(error, "%s\nAlso: %s", refused.message, cause.message);
}

levin_status lightning_respell(options *set, levin_error *error)
{
    for (const lightning_spelling *row = LIGHTNING_SPELLINGS; row->option; row++) {
        const char *text = text_at(set, row->option), *ours = NULL;
        word room;
        if (text && look_up(row->values, text, &room, &ours))
            LEVIN_TRY(options_set(set, row->option, ours, LEVIN_FROM_USER, error));
    }
    return LEVIN_OK;
}
