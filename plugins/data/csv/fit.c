/* Fits the encoding: decides each column's type, and collects its categories. */
#include "plugins/data/csv/table.h"

#include "sdk/support/integers.h"
#include "sdk/support/plural.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <strings.h>

/* Doubts about columns. Each brings one warning, with what the columns have and the remedy. */
enum { NO_NAME, NO_VALUES, CODES, DATES, ROW_NUMBERS, MANY_VALUES, DOUBTS };
static const char *const doubts[DOUBTS][2] = {
    {"no name", "Such a column is left out."},
    {"no values", "Such a column is left out."},
    {"codes among numbers", "Such a column is read as text. Correct the cells, or confirm it with "
                            "--data.categorical, or leave it out with --data.ignore."},
    {"dates or times", "They are read as text, with an input for each. Turn them into numbers, "
                       "such as the month and the weekday, or leave them out with --data.ignore."},
    {"IDs or consecutive numbers",
     "The model would learn from them. Unless that is meant, leave them out with --data.ignore."},
    {"a different value in most rows",
     "If they are names or IDs, leave them out with --data.ignore. For texts to classify, give "
     "--data.text."},
};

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
    size_t *columns; /* By feature. */
    class_entry *classes;
    int infer_task; /* The target is integers, so its values decide the task. */
    int merged;
    size_t bytes; /* Of all categories so far. */
    buffer key;
    name_list doubted[DOUBTS];
} fitter;

static void doubt(fitter *self, int kind, const column *about)
{
    excerpt name = cell_excerpt(about->name);
    if (kind == NO_NAME)
        (void)snprintf(name.text, sizeof name.text, "%zu", about->index + 1);
    name_list_add(&self->doubted[kind], kind == NO_NAME ? "" : "'", name.text);
}

/* Whether whole numbers are named as IDs, or have the variance of n consecutive ones. */
static int holds_ids(const column *from)
{
    const moments *sums = &from->moments[from->mark];
    const double n = (double)from->numbers;
    const int is_named = strcasecmp(from->name, "id") == 0 || path_has_suffix(from->name, "_id");
    return !sums->has_fraction && n >= 4 &&
           (is_named || fabs(12 * sums->squares / (n * (n * n - 1)) - 1) < 1e-9);
}

/* Whether strings among whole numbers are too many for typing errors, as with ticket numbers. */
static int holds_codes(const column *from)
{
    return from->codes >= 2 && 20 * from->codes >= from->numbers && !from->repeat_line &&
           !from->moments[MARK_POINT].has_fraction && !from->moments[MARK_COMMA].has_fraction;
}

static levin_status add_feature(fitter *self, column *from, levin_error *error)
{
    const int is_text = from->strings.count > 0;
    if (is_text && !from->is_categorical && from->numbers > from->strings.count) {
        if (from == self->rows->target || !holds_codes(from))
            return table_fail_string(self->rows, from, error);
        doubt(self, CODES, from);
    }
    if (!is_text)
        LEVIN_TRY(table_find_mark(self->rows, from, 0, error));
    self->columns[self->result->count] = from->index;
    feature *added = &self->result->features[self->result->count++];
    *added = (feature){json_string(from->name), .numeric_keys = !is_text,
                       .decimal_comma = from->mark == MARK_COMMA};
    if (from->is_categorical || is_text) {
        added->categories = json_object();
        return added->name && added->categories ? LEVIN_OK : out_of_memory(error);
    }
    const moments *sums = &from->moments[from->mark];
    if (!isfinite(sums->mean) || !isfinite(sums->squares))
        return levin_fail(error, LEVIN_INVALID, "%s: the column '%s' holds too large a number.",
                          self->rows->file.path, cell_excerpt(from->name).text);
    const double deviation = sqrt(sums->squares / (double)from->numbers);
    added->mean = sums->mean;
    added->scale = deviation > 0 ? deviation : 1;
    return added->name ? LEVIN_OK : out_of_memory(error);
}

static levin_status add_text_and_classes(fitter *self, levin_error *error)
{
    const table *rows = self->rows;
    column *target = rows->target;
    const int is_fractional = !target->strings.count && target->moments[MARK_POINT].has_fraction &&
                              !target->is_categorical && option_is(&rows->file, "task", "auto");
    if (is_fractional || option_is(&rows->file, "task", "regression"))
        return levin_fail(error, LEVIN_INVALID,
                          "%s: --data.text needs classes, but the target '%s' holds values. To "
                          "take each value for a class, give --data.task=classification.",
                          rows->file.path, cell_excerpt(target->name).text);
    self->columns[0] = rows->text->index;
    self->result->features[self->result->count++] =
        (feature){json_string(rows->text->name), .is_text = 1};
    /* A word among numbers is more likely a mistake than a class. */
    target->is_categorical |=
        !target->strings.count || option_is(&rows->file, "task", "classification");
    return self->result->features[0].name ? add_feature(self, target, error) : out_of_memory(error);
}

static levin_status add_features(fitter *self, levin_error *error)
{
    const table *rows = self->rows;
    column *target = rows->target;
    for (column *from = rows->columns; from < rows->columns + rows->layout.width; from++) {
        const int named = *from->name != '\0';
        if (from == target || from->is_ignored)
            continue;
        if (named && from->has_values)
            LEVIN_TRY(add_feature(self, from, error));
        else if (named || from->has_values)
            doubt(self, named ? NO_VALUES : NO_NAME, from);
    }
    if (self->result->count == 0)
        return line_fail(&rows->file, rows->layout.line, error,
                         "there is no column to learn from beside the target, '%s'. Cells must be "
                         "separated by commas, semicolons, tabs, pipes or spaces.",
                         cell_excerpt(target->name).text);
    if (option_is(&rows->file, "task", "regression") && target->strings.count)
        return line_fail(&rows->file, target->strings.line, error,
                         "the target '%s' is not a number, which --data.task=regression needs.",
                         target->strings.text.text);
    target->is_categorical |= option_is(&rows->file, "task", "classification");
    LEVIN_TRY(add_feature(self, target, error));
    feature *added = encoding_target(self->result);
    self->infer_task = !added->categories && option_is(&rows->file, "task", "auto") &&
                       !target->moments[target->mark].has_fraction;
    if (self->infer_task && !(added->categories = json_object()))
        return out_of_memory(error);
    return LEVIN_OK;
}

static levin_status vote_on_spelling(fitter *self, class_entry *class, const record *row,
                                     const char *name, levin_error *error)
{
    const int same = class->name && strcmp(json_string_value(class->name), name) == 0;
    if (class->name && !same && !self->merged++)
        levin_say(self->rows->file.host, LEVIN_WARNING,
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
    const column *from = &self->rows->columns[self->columns[index]];
    LEVIN_TRY(table_category(self->rows, from, to, row, &self->key, error));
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
    const char *cell = row->cells[from->index];
    class->key = json_object_iter_key(entry);
    class->value = to->numeric_keys ? cell_parse(cell).values[from->mark] : 0;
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

static levin_status order_classes(fitter *self, feature *target, levin_error *error)
{
    const int64_t count = feature_width(target);
    qsort(self->classes, (size_t)count, sizeof *self->classes, by_value_then_key);
    if (self->infer_task &&
        !integers_look_like_classes(self->rows->rows, count, self->classes[0].value,
                                    self->classes[count - 1].value)) {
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
    for (size_t i = 0; i < result->count; i++) {
        const column *from = &rows->columns[self->columns[i]];
        const int64_t count = feature_width(&result->features[i]);
        const int is_doubtful = !from->is_categorical && from != rows->target && from != rows->text;
        if (count == 0)
            return levin_fail(error, LEVIN_INVALID, "%s: the column '%s' has no visible values.",
                              rows->file.path, cell_excerpt(from->name).text);
        if (is_doubtful && from->strings.count && cell_is_date(from->strings.text.text))
            doubt(self, DATES, from);
        else if (is_doubtful && !from->strings.count && holds_ids(from))
            doubt(self, ROW_NUMBERS, from);
        else if ((count >= 50 && 2 * count > rows->rows) ||
                 (is_doubtful && count >= 8 && count == rows->rows))
            doubt(self, MANY_VALUES, from);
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
    const csv_file *file = &self->rows->file;
    for (int kind = 0; kind < DOUBTS; kind++) {
        const name_list *names = &self->doubted[kind];
        if (names->count)
            file_say(file, LEVIN_WARNING, "%s %s %s %s. %s",
                     names->count > 1 ? "the columns" : "the column", names->text,
                     names->count > 1 ? "have" : "has", doubts[kind][0], doubts[kind][1]);
    }
    const feature *target = encoding_target(self->result);
    const char *choice = target->categories ? " For values, give --data.task=regression."
                                            : " For classes, give --data.task=classification.";
    const int64_t rows = self->rows->rows, columns = (int64_t)self->result->count - 1;
    const int64_t inputs = encoding_width(self->result), classes = feature_width(target);
    char kind[64] = "values";
    if (target->categories)
        (void)snprintf(kind, sizeof kind, "%" PRId64 " class%s", classes, classes == 1 ? "" : "es");
    char from[128];
    if (self->rows->text)
        (void)snprintf(from, sizeof from, "texts from '%s'",
                       cell_excerpt(self->rows->text->name).text);
    else
        (void)snprintf(from, sizeof from, "%" PRId64 " input%s from %" PRId64 " column%s", inputs,
                       plural(inputs), columns, plural(columns));
    file_say(file, LEVIN_NOTE, "%" PRId64 " row%s; %s; the target '%s' holds %s.%s", rows,
             plural(rows), from, cell_excerpt(feature_name(target)).text, kind,
             self->infer_task ? choice : "");
}

static levin_status fit(fitter *self, levin_error *error)
{
    LEVIN_TRY((self->rows->text ? add_text_and_classes : add_features)(self, error));
    LEVIN_TRY(table_read(self->rows, collect_categories, self, error));
    if (encoding_target(self->result)->categories)
        LEVIN_TRY(order_classes(self, encoding_target(self->result), error));
    LEVIN_TRY(check_features(self, error));
    report(self);
    return encoding_index(self->result, error);
}

levin_status table_fit(table *self, encoding *result, levin_error *error)
{
    const size_t width = self->layout.width;
    const size_t classes = (size_t)min_i64(self->rows, ENCODING_MAX_CATEGORIES);
    *result = (encoding){calloc(width, sizeof(feature)),
                         0,
                         json_array(),
                         NULL,
                         self->match_case,
                         self->layout.has_header ? 0 : (int64_t)width};
    fitter state = {result, self, calloc(width, sizeof(size_t)),
                    calloc(classes, sizeof(class_entry))};
    const levin_status status =
        result->features && result->class_names && state.columns && state.classes
            ? fit(&state, error)
            : out_of_memory(error);
    for (size_t i = 0; state.classes && i < classes; i++)
        json_decref(state.classes[i].name);
    free(state.classes);
    free(state.columns);
    buffer_free(&state.key);
    if (status != LEVIN_OK)
        encoding_free(result);
    return status;
}
