#include "core/predict/writer.h"

#include "core/data/npy_header.h"
#include "sdk/support/cells.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { FLUSH_BYTES = 1 << 20, FLOAT_DIGITS = 9 };

int prediction_format(const char *path)
{
    const char *ending = strrchr(path, '.');
    if (ending && strcasecmp(ending, ".csv") == 0)
        return PREDICTIONS_CSV;
    return ending && strcasecmp(ending, ".npy") == 0 ? PREDICTIONS_NPY : 0;
}

static const char *class_name(const prediction_writer *self, int64_t label)
{
    const instance *data = self->samples->data;
    const levin_data *table = data->table;
    if (!self->layout->is_target)
        return NULL;
    if (self->class_names)
        return self->class_names[label];
    return table->class_name ? table->class_name(data->self, label) : NULL;
}

static int is_integer(const char *name)
{
    const char *digits = name + (*name == '-');
    const size_t length = strspn(digits, "0123456789");
    return length > 0 && length < 19 && digits[length] == '\0';
}

static levin_status append_class(prediction_writer *self, const char *prefix, int64_t label,
                                 levin_error *error)
{
    const char *name = class_name(self, label);
    if (!name)
        return buffer_printf(&self->pending, error, "%s%" PRId64, prefix, label);
    buffer cell = {0};
    levin_status status = buffer_printf(&cell, error, "%s%s", prefix, name);
    if (status == LEVIN_OK)
        status = cell_append_text(&self->pending, cell.data, error);
    buffer_free(&cell);
    return status;
}

/* Starts a row with the data set's own columns. Row -1 is the header. */
static levin_status begin_row(prediction_writer *self, int64_t row, levin_error *error)
{
    const instance *data = self->samples->data;
    const levin_data *table = data->table;
    const levin_dataset *set = &self->samples->set;
    for (uint32_t column = 0; column < set->column_count; column++) {
        const char *text =
            row < 0 ? set->columns[column] : table->cell(data->self, set->handle, row, column);
        LEVIN_TRY(cell_append_text(&self->pending, text ? text : "", error));
        LEVIN_TRY(buffer_append(&self->pending, ",", 1, error));
    }
    return LEVIN_OK;
}

static levin_status begin_csv(prediction_writer *self, levin_error *error)
{
    buffer *text = &self->pending;
    const int64_t targets = levin_tensor_count(&self->layout->shape);
    LEVIN_TRY(begin_row(self, -1, error));
    for (int64_t target = 0; target < targets; target++) {
        char number[24] = "", prefix[40];
        if (targets > 1)
            (void)snprintf(number, sizeof number, "_%" PRId64, target);
        (void)snprintf(prefix, sizeof prefix, "probability%s_", number);
        LEVIN_TRY(buffer_printf(text, error, "%sprediction%s", target ? "," : "", number));
        for (int64_t label = 0; label < self->probabilities; label++) {
            LEVIN_TRY(buffer_append(text, ",", 1, error));
            LEVIN_TRY(append_class(self, prefix, label, error));
        }
    }
    return buffer_append(text, "\n", 1, error);
}

static levin_status begin_npy(prediction_writer *self, int64_t samples, levin_error *error)
{
    const levin_tensor *target = &self->layout->shape;
    const int64_t classes = self->layout->classes;
    self->integer_names = 1;
    for (int64_t i = 0; i < classes && self->integer_names; i++)
        self->integer_names = class_name(self, i) && is_integer(class_name(self, i));
    if (classes && class_name(self, 0) && (self->probabilities || !self->integer_names))
        levin_say(&self->samples->data->host, LEVIN_NOTE,
                  "an .npy file numbers the classes from 0; a .csv file would name them");

    int64_t shape[LEVIN_MAX_RANK + 2] = {samples};
    memcpy(shape + 1, target->shape, sizeof target->shape);
    shape[1 + target->rank] = classes;
    return npy_header_write(&self->pending, classes && !self->probabilities ? "i8" : "f4",
                            1 + target->rank + (self->probabilities > 0), shape, error);
}

levin_status prediction_writer_open(prediction_writer *self, const char *path, int64_t samples,
                                    levin_error *error)
{
    self->format = prediction_format(path);
    if (staged_file_open(&self->file, path, error) != LEVIN_OK)
        return LEVIN_INVALID;
    return self->format == PREDICTIONS_CSV ? begin_csv(self, error)
                                           : begin_npy(self, samples, error);
}

static levin_status add_cell(prediction_writer *self, predicted item, int is_class, char after,
                             levin_error *error)
{
    LEVIN_TRY(is_class ? append_class(self, "", item.label, error)
                       : cell_append_number(&self->pending, item.value, FLOAT_DIGITS, error));
    return buffer_append(&self->pending, &after, 1, error);
}

static levin_status add_element(prediction_writer *self, predicted item, int is_class,
                                levin_error *error)
{
    if (!is_class)
        return buffer_append(&self->pending, &item.value, sizeof item.value, error);
    /* An array holds one type, so the probabilities stand alone. */
    if (self->probabilities)
        return LEVIN_OK;
    const int64_t number =
        self->integer_names ? strtoll(class_name(self, item.label), NULL, 10) : item.label;
    return buffer_append(&self->pending, &number, sizeof number, error);
}

static levin_status flush(prediction_writer *self, levin_error *error)
{
    const size_t size = self->pending.size;
    self->pending.size = 0;
    return staged_file_write(&self->file, self->pending.data, size, error);
}

levin_status prediction_writer_add(prediction_writer *self, levin_bytes samples, levin_error *error)
{
    const uint64_t per_target = 1 + (uint64_t)self->probabilities;
    const uint64_t per_sample = per_target * (uint64_t)levin_tensor_count(&self->layout->shape);
    for (uint64_t i = 0; i < samples.size / sizeof(predicted); i++) {
        predicted item;
        memcpy(&item, (const char *)samples.data + i * sizeof item, sizeof item);
        const int is_class = self->layout->classes && i % per_target == 0;
        if (self->format == PREDICTIONS_CSV && i % per_sample == 0)
            LEVIN_TRY(begin_row(self, self->rows++, error));
        LEVIN_TRY(self->format == PREDICTIONS_CSV
                      ? add_cell(self, item, is_class, (i + 1) % per_sample ? ',' : '\n', error)
                      : add_element(self, item, is_class, error));
        if (self->pending.size >= FLUSH_BYTES)
            LEVIN_TRY(flush(self, error));
    }
    return LEVIN_OK;
}

levin_status prediction_writer_commit(prediction_writer *self, levin_error *error)
{
    LEVIN_TRY(flush(self, error));
    return staged_file_commit(&self->file, NULL, error);
}

void prediction_writer_close(prediction_writer *self)
{
    staged_file_close(&self->file);
    buffer_free(&self->pending);
}
