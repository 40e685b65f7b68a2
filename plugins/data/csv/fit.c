/* Fits the encoding: decides each column's type, and collects its categories. */
#include "plugins/data/csv/encoding.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { IGNORED = 1, CATEGORICAL = 2 };

/* A class, and its most common spelling, found by Boyer-Moore majority vote. */
typedef struct class_entry {
    const char *key; /* Owned by the feature's categories. */
    json_t *name;
    int64_t lead;
    double value; /* If the keys are numbers. */
} class_entry;

typedef struct fitter {
    encoding *result;
    const table *rows;
    const levin_host *host;
    uint8_t *flags;    /* By column. */
    binding *bindings; /* By feature. */
    class_entry *classes;
    int infer_task; /* The target is integers, so its values decide the task. */
    int merged;
    size_t bytes; /* Of all categories so far. */
    buffer key;
} fitter;

static levin_status flag_columns(fitter *self, const char *option, uint8_t flag, levin_error *error)
{
    const levin_value *names = self->host->option(self->host, option);
    for (uint32_t i = 0; i < names->count; i++) {
        const int64_t index = table_find(self->rows, names->items[i].text);
        if (index < 0)
            return table_fail_no_column(self->rows, names->items[i].text,
                                        flag == IGNORED ? "which --data.ignore names"
                                                        : "which --data.categorical names",
                                        error);
        self->flags[index] |= flag;
    }
    return LEVIN_OK;
}

static levin_status find_target(const fitter *self, size_t *target, levin_error *error)
{
    const char *name = self->host->option(self->host, "target")->text;
    int64_t index = name ? table_find(self->rows, name) : (int64_t)self->rows->layout.width - 1;
    if (name && index < 0)
        return table_fail_no_column(self->rows, name, "which --data.target names", error);
    while (!name && index > 0 && self->flags[index] & IGNORED)
        index--;
    *target = (size_t)index;
    return LEVIN_OK;
}

static levin_status fail_not_a_number(const fitter *self, const column *mixed, levin_error *error)
{
    return line_fail(&self->rows->file, mixed->string.line, error,
                     "'%s' is not a number, but the column '%s' holds numbers. Correct or empty "
                     "the cell, delete the line if it is not data, or name the column in "
                     "--data.categorical or --data.ignore.",
                     mixed->string.cell.text, cell_excerpt(mixed->name).text);
}

static levin_status add_feature(fitter *self, size_t index, levin_error *error)
{
    const column *from = &self->rows->columns[index];
    binding *bound = &self->bindings[self->result->count];
    feature *added = &self->result->features[self->result->count++];
    const int forced = self->flags[index] & CATEGORICAL;
    if (!forced && from->strings > 0 && from->numbers > from->strings)
        return fail_not_a_number(self, from, error);
    bound->column = index;
    added->name = json_string(from->name);
    added->numeric_keys = from->strings == 0;
    if (from->strings == 0)
        LEVIN_TRY(table_mark(self->rows, index, 0, &bound->mark, error));
    added->decimal_comma = bound->mark == MARK_COMMA;
    if (forced || from->strings > 0) {
        added->categories = json_object();
        return added->name && added->categories ? LEVIN_OK : out_of_memory(error);
    }
    const moments *sums = &from->moments[bound->mark];
    if (!isfinite(sums->mean) || !isfinite(sums->squares))
        return levin_fail(error, LEVIN_INVALID, "%s: the column '%s' holds too large a number.",
                          self->rows->file.path, cell_excerpt(from->name).text);
    const double deviation = sqrt(sums->squares / (double)from->numbers);
    added->mean = sums->mean;
    added->scale = deviation > 0 ? deviation : 1;
    return added->name ? LEVIN_OK : out_of_memory(error);
}

static levin_status add_inputs(fitter *self, size_t target, levin_error *error)
{
    const table *rows = self->rows;
    for (size_t i = 0; i < rows->layout.width; i++) {
        const column *from = &rows->columns[i];
        const int named = *from->name != '\0', nonempty = from->numbers + from->strings > 0;
        if (i == target || self->flags[i] & IGNORED)
            continue;
        if (named && nonempty)
            LEVIN_TRY(add_feature(self, i, error));
        else if (named || nonempty)
            levin_say(self->host, LEVIN_WARNING, "%s: column %zu has no %s, and is left out.",
                      rows->file.path, i + 1, named ? "values" : "name");
    }
    if (self->result->count == 0)
        return line_fail(&rows->file, rows->layout.line, error,
                         "there is no column to learn from beside the target, '%s'. Cells must be "
                         "separated by commas, semicolons, tabs or pipes.",
                         cell_excerpt(rows->columns[target].name).text);
    return LEVIN_OK;
}

static levin_status add_target(fitter *self, size_t index, levin_error *error)
{
    const column *from = &self->rows->columns[index];
    const char *task = self->host->option(self->host, "task")->text;
    if (from->numbers + from->strings == 0)
        return line_fail(&self->rows->file, self->rows->layout.line, error,
                         "the target column, '%s', has no values. Name another with --data.target.",
                         cell_excerpt(from->name).text);
    if (strcmp(task, "regression") == 0 && from->strings > 0)
        return line_fail(&self->rows->file, from->string.line, error,
                         "the target '%s' is not a number, which --data.task=regression needs.",
                         from->string.cell.text);
    if (strcmp(task, "classification") == 0)
        self->flags[index] |= CATEGORICAL;
    LEVIN_TRY(add_feature(self, index, error));
    feature *target = &self->result->features[self->result->count - 1];
    self->infer_task = !target->categories && strcmp(task, "auto") == 0 &&
                       !from->moments[self->bindings[self->result->count - 1].mark].has_fraction;
    if (self->infer_task && !(target->categories = json_object()))
        return out_of_memory(error);
    return LEVIN_OK;
}

static levin_status vote_on_spelling(fitter *self, class_entry *class, const record *row,
                                     const char *name, levin_error *error)
{
    const int same = class->name && strcmp(json_string_value(class->name), name) == 0;
    if (class->name && !same && !self->merged++)
        levin_say(self->host, LEVIN_WARNING,
                  "%s, line %" PRId64 ": '%s' is taken for the class '%s'. If letter case tells "
                  "classes apart, give --data.match-case.",
                  self->rows->file.path, row->line, cell_excerpt(name).text,
                  cell_excerpt(json_string_value(class->name)).text);
    if (same || class->lead > 0) {
        class->lead += same ? 1 : -1;
        return LEVIN_OK;
    }
    json_decref(class->name);
    class->name = json_string(name);
    class->lead = 1;
    return class->name ? LEVIN_OK : out_of_memory(error);
}

static void clear_categories(feature *self)
{
    json_decref(self->categories);
    self->categories = NULL;
}

static levin_status fail_too_large(const fitter *self, levin_error *error)
{
    return levin_fail(error, LEVIN_INVALID,
                      "%s: the columns and their categories come to more than the limit of %d "
                      "inputs, or of %d MiB of text. Leave some out with --data.ignore.",
                      self->rows->file.path, ENCODING_MAX_INPUTS, ENCODING_MAX_BYTES >> 20);
}

static levin_status add_category(fitter *self, feature *to, const record *row, levin_error *error)
{
    const int64_t count = feature_width(to);
    if (count == ENCODING_MAX_CATEGORIES)
        return line_fail(&self->rows->file, row->line, error,
                         "the column '%s' has more than the limit of %d different values. If it "
                         "holds names or IDs, leave it out with --data.ignore.",
                         cell_excerpt(feature_name(to)).text, ENCODING_MAX_CATEGORIES);
    self->bytes += self->key.size + sizeof "\"\":0";
    if (self->bytes > ENCODING_MAX_BYTES)
        return fail_too_large(self, error);
    return json_object_set_new(to->categories, self->key.data, json_integer(count)) == 0
               ? LEVIN_OK
               : out_of_memory(error);
}

static levin_status collect_category(fitter *self, size_t index, const record *row,
                                     levin_error *error)
{
    feature *to = &self->result->features[index];
    const int is_target = to == encoding_target(self->result);
    const binding bound = self->bindings[index];
    LEVIN_TRY(encoding_key(self->result, to, self->rows, bound, row, &self->key, error));
    if (self->key.size == 0)
        return LEVIN_OK;
    if (!json_object_get(to->categories, self->key.data)) {
        if (is_target && self->infer_task && feature_width(to) == ENCODING_MAX_CATEGORIES) {
            clear_categories(to);
            return LEVIN_OK;
        }
        LEVIN_TRY(add_category(self, to, row, error));
    }
    if (!is_target)
        return LEVIN_OK;
    void *entry = json_object_iter_at(to->categories, self->key.data);
    class_entry *class = &self->classes[json_integer_value(json_object_iter_value(entry))];
    const char *cell = row->cells[bound.column];
    class->key = json_object_iter_key(entry);
    class->value = to->numeric_keys ? cell_parse(cell).values[bound.mark] : 0;
    return vote_on_spelling(self, class, row, to->numeric_keys ? class->key : cell, error);
}

static levin_status collect_categories(void *context, const record *row, levin_error *error)
{
    fitter *self = context;
    for (size_t i = 0; i < self->result->count; i++)
        if (self->result->features[i].categories)
            LEVIN_TRY(collect_category(self, i, row, error));
    return LEVIN_OK;
}

static int by_value_then_key(const void *first, const void *second)
{
    const class_entry *a = first, *b = second;
    return a->value != b->value ? (a->value < b->value ? -1 : 1) : strcmp(a->key, b->key);
}

/* Whole numbers are classes if two of these hold: they are few, they repeat, and they count up
 * from 0 or 1 without a gap. */
static int look_like_classes(const class_entry *sorted, int64_t count, int64_t rows)
{
    const double low = sorted[0].value, high = sorted[count - 1].value;
    const int gapless = (low == 0 || low == 1) && high - low + 1 == (double)count;
    return (count <= 20) + (rows >= 2 * count) + gapless >= 2;
}

static levin_status order_classes(fitter *self, feature *target, levin_error *error)
{
    const int64_t count = feature_width(target);
    qsort(self->classes, (size_t)count, sizeof *self->classes, by_value_then_key);
    if (self->infer_task && !look_like_classes(self->classes, count, self->rows->rows)) {
        clear_categories(target);
        return LEVIN_OK;
    }
    for (int64_t i = 0; i < count; i++) {
        json_integer_set(json_object_get(target->categories, self->classes[i].key), i);
        if (json_array_append(self->result->class_names, self->classes[i].name) != 0)
            return out_of_memory(error);
    }
    return LEVIN_OK;
}

static levin_status check_features(fitter *self, levin_error *error)
{
    const encoding *result = self->result;
    const table *rows = self->rows;
    for (const feature *at = result->features; at < result->features + result->count; at++) {
        const int64_t count = feature_width(at);
        if (count == 0)
            return levin_fail(error, LEVIN_INVALID, "%s: the column '%s' has no visible values.",
                              rows->file.path, cell_excerpt(feature_name(at)).text);
        if (count >= 50 && 2 * count > rows->rows)
            levin_say(self->host, LEVIN_WARNING,
                      "%s: the column '%s' has %" PRId64 " different values in %" PRId64 " rows. "
                      "If it holds names, IDs or dates, leave it out with --data.ignore.",
                      rows->file.path, cell_excerpt(feature_name(at)).text, count, rows->rows);
    }
    /* The size limit is checked now, so that the first checkpoint cannot fail on it. */
    self->key.size = 0;
    LEVIN_TRY(encoding_save(result, &self->key, error));
    if (encoding_width(result) > ENCODING_MAX_INPUTS || self->key.size > ENCODING_MAX_BYTES)
        return fail_too_large(self, error);
    return LEVIN_OK;
}

static void report(const fitter *self)
{
    const feature *target = encoding_target(self->result);
    char kind[64] = "values";
    if (target->categories)
        (void)snprintf(kind, sizeof kind, "%" PRId64 " classes", feature_width(target));
    const char *choice = target->categories ? " For values, give --data.task=regression."
                                            : " For classes, give --data.task=classification.";
    levin_say(self->host, LEVIN_NOTE,
              "%s: %" PRId64 " rows; %zu columns make %" PRId64 " inputs; the target '%s' holds "
              "%s.%s",
              self->rows->file.path, self->rows->rows, self->result->count - 1,
              encoding_width(self->result), cell_excerpt(feature_name(target)).text, kind,
              self->infer_task ? choice : "");
}

static levin_status fit(fitter *self, levin_error *error)
{
    encoding *result = self->result;
    size_t target = 0;
    LEVIN_TRY(flag_columns(self, "ignore", IGNORED, error));
    LEVIN_TRY(flag_columns(self, "categorical", CATEGORICAL, error));
    LEVIN_TRY(find_target(self, &target, error));
    LEVIN_TRY(add_inputs(self, target, error));
    LEVIN_TRY(add_target(self, target, error));
    LEVIN_TRY(table_read(self->rows, collect_categories, self, error));
    if (encoding_target(result)->categories)
        LEVIN_TRY(order_classes(self, &result->features[result->count - 1], error));
    LEVIN_TRY(check_features(self, error));
    report(self);
    return LEVIN_OK;
}

levin_status encoding_fit(encoding *self, const table *rows, levin_error *error)
{
    const levin_host *host = rows->file.host;
    const size_t width = rows->layout.width;
    const size_t classes =
        rows->rows < ENCODING_MAX_CATEGORIES ? (size_t)rows->rows : ENCODING_MAX_CATEGORIES;
    *self = (encoding){calloc(width, sizeof(feature)), 0, json_array(),
                       (int)host->option(host, "match-case")->integer,
                       rows->layout.has_header ? 0 : (int64_t)width};
    fitter state = {self,
                    rows,
                    host,
                    calloc(width, 1),
                    calloc(width, sizeof(binding)),
                    calloc(classes, sizeof(class_entry))};
    const levin_status status =
        self->features && self->class_names && state.flags && state.bindings && state.classes
            ? fit(&state, error)
            : out_of_memory(error);
    for (size_t i = 0; state.classes && i < classes; i++)
        json_decref(state.classes[i].name);
    free(state.classes);
    free(state.bindings);
    free(state.flags);
    buffer_free(&state.key);
    if (status != LEVIN_OK)
        encoding_free(self);
    return status;
}
