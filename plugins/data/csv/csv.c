/* The `csv` plugin: a table with a row per sample. table.h describes the reader. */
#include "plugins/common/plugin.h"
#include "plugins/data/csv/texts.h"

#include <config.h>

/* A data set's handle. */
typedef struct encoded_table {
    const float *values; /* From `table_transform`; NULL for texts without labels. */
    size_t features;     /* With the target, if there is one. */
    token_samples texts; /* With --data.text. */
    const char **kept;   /* The cells of --keep, by column and then by row. */
    int64_t rows;
} encoded_table;

typedef struct csv {
    data_source source;
    encoding encoder; /* Empty until it is fitted or loaded from a checkpoint. */
} csv;

DEFINE_CREATE(csv, .source.host = host)

static void csv_destroy(void *self)
{
    encoding_free(&((csv *)self)->encoder);
    source_destroy(self);
}

static levin_status csv_save_state(void *self, const levin_sink *sink, levin_error *error)
{
    const encoding *encoder = &((csv *)self)->encoder;
    if (encoder->count == 0)
        return LEVIN_OK;
    buffer text = {0};
    levin_status status = encoding_save(encoder, &text, error);
    if (status == LEVIN_OK)
        status = sink->write(sink->context, text.data, text.size, error);
    buffer_free(&text);
    return status;
}

static levin_status csv_load_state(void *self, levin_bytes state, levin_error *error)
{
    encoding *encoder = &((csv *)self)->encoder;
    encoding_free(encoder);
    return state.size > 0 ? encoding_load(encoder, state, error) : LEVIN_OK;
}

static levin_status fit_or_check_encoding(csv *self, const levin_data_request *request, table *rows,
                                          levin_error *error)
{
    const levin_host *host = self->source.host;
    const char *path = rows->file.path, *target = host->option(host, "target")->text;
    if (self->encoder.count > 0 && self->encoder.features[0].is_text != (rows->text != NULL))
        return levin_fail(error, LEVIN_INVALID, "the model was trained %s --data.text.",
                          rows->text ? "without" : "with");
    if (self->encoder.count > 0) {
        const char *trained = feature_name(encoding_target(&self->encoder));
        if (target &&
            cell_lookup(self->encoder.positions, target, 0) != (int64_t)self->encoder.count - 1)
            return levin_fail(
                error, LEVIN_INVALID,
                "--data.target is '%s', but the model was trained on the target '%s'.",
                cell_excerpt(target).text, cell_excerpt(trained).text);
        return LEVIN_OK;
    }
    if (request->expected)
        return levin_fail(
            error, LEVIN_INVALID,
            "%s is a table, but the model was not trained on one, so nothing says how "
            "to encode its columns. Use the format of the training data.",
            path);
    if (request->part == LEVIN_PART_PREDICT)
        return levin_fail(error, LEVIN_INVALID,
                          "the rows of %s need the encoding of the training table, which only a "
                          "checkpoint holds. Give --ckpt-path.",
                          path);
    if (request->part != LEVIN_PART_TRAIN && !rows->text)
        levin_say(host, LEVIN_WARNING,
                  "%s is encoded by its own means and categories. For those of the training table, "
                  "give --ckpt-path.",
                  path);
    else if (!rows->text && host->run_option(host, "init-weights")->text)
        levin_say(host, LEVIN_WARNING,
                  "%s is encoded afresh. The weights of --init-weights suit it only if they were "
                  "trained on the same columns, in the same order and with the same categories.",
                  path);
    return table_fit(rows, &self->encoder, error);
}

static levin_schema schema_of(const encoding *encoder, int with_target)
{
    const int64_t width = encoding_width(encoder), one = 1;
    levin_schema schema = {levin_tensor_of(NULL, LEVIN_F32, 1, &width)};
    if (with_target && encoding_target(encoder)->categories) {
        schema.target = levin_tensor_of(NULL, LEVIN_I32, 0, NULL);
        schema.classes = feature_width(encoding_target(encoder));
    } else if (with_target) {
        schema.target = levin_tensor_of(NULL, LEVIN_F32, 1, &one);
    }
    return schema;
}

static levin_status check_expected(const levin_schema *schema, const levin_schema *expected,
                                   levin_error *error)
{
    LEVIN_TRY(shape_check("the table's rows", &schema->input, &expected->input, error));
    if (schema->target.type)
        LEVIN_TRY(shape_check("the table's targets", &schema->target, &expected->target, error));
    if (schema->classes > expected->classes)
        return levin_fail(error, LEVIN_INVALID, "the table has more classes than the model.");
    return LEVIN_OK;
}

static levin_status encode(csv *self, table *rows, levin_dataset *dataset, levin_error *error)
{
    encoded_table *set = dataset->handle;
    levin_bytes values = {0};
    LEVIN_TRY(table_transform(rows, &self->encoder, &self->source, &values, error));
    set->values = values.data;
    set->features = self->encoder.count - (size_t)rows->predicting;
    dataset_hash(dataset, values.data, values.size, 1);
    return LEVIN_OK;
}

static levin_status open_texts(csv *self, const levin_data_request *request, table *rows,
                               levin_dataset *dataset, levin_error *error)
{
    encoded_table *set = dataset->handle;
    LEVIN_TRY(token_samples_check_request(request, rows->file.path, error));
    if (!rows->predicting)
        LEVIN_TRY(fit_or_check_encoding(self, request, rows, error));
    LEVIN_TRY(texts_open(&set->texts, &self->source, rows, request, dataset, error));
    dataset->schema.classes = (int64_t)json_array_size(self->encoder.class_names);
    return rows->predicting ? LEVIN_OK : encode(self, rows, dataset, error);
}

static levin_status open_features(csv *self, const levin_data_request *request, table *rows,
                                  levin_dataset *dataset, levin_error *error)
{
    LEVIN_TRY(fit_or_check_encoding(self, request, rows, error));
    dataset->schema = schema_of(&self->encoder, !rows->predicting);
    if (request->expected)
        LEVIN_TRY(check_expected(&dataset->schema, request->expected, error));
    dataset->flags = LEVIN_DATASET_OPTIONAL_INPUTS;
    return encode(self, rows, dataset, error);
}

static levin_status keep_column(csv *self, const table *rows, const char *name, const char **cells,
                                levin_error *error)
{
    column *from = NULL;
    LEVIN_TRY(table_find(rows, name, "--keep names", &from, error));
    buffer text = {0};
    const levin_status status = table_copy_column(rows, from, &text, error);
    char *at = status == LEVIN_OK ? source_allocate(&self->source, text.size) : NULL;
    if (at)
        memcpy(at, text.data, text.size);
    buffer_free(&text);
    if (!at)
        return status == LEVIN_OK ? out_of_memory(error) : status;
    for (int64_t row = 0; row < rows->rows; row++, at += strlen(at) + 1)
        cells[row] = at;
    return LEVIN_OK;
}

static levin_status keep_columns(csv *self, const table *rows, levin_dataset *dataset,
                                 levin_error *error)
{
    const levin_value *keep = self->source.host->run_option(self->source.host, "keep");
    encoded_table *set = dataset->handle;
    const char **names = source_allocate(&self->source, keep->count * sizeof *names);
    set->kept = source_allocate(&self->source, keep->count * (size_t)set->rows * sizeof *set->kept);
    if (!names || !set->kept)
        return out_of_memory(error);
    for (uint32_t i = 0; i < keep->count; i++) {
        names[i] = keep->items[i].text;
        LEVIN_TRY(keep_column(self, rows, names[i], set->kept + i * set->rows, error));
    }
    dataset->columns = names;
    dataset->column_count = keep->count;
    return LEVIN_OK;
}

static levin_status open_table(csv *self, const levin_data_request *request, table *rows,
                               levin_dataset *dataset, levin_error *error)
{
    encoded_table *set = dataset->handle = source_allocate(&self->source, sizeof *set);
    if (!set)
        return out_of_memory(error);
    dataset->count = set->rows = rows->rows;
    if (rows->predicting)
        LEVIN_TRY(keep_columns(self, rows, dataset, error));
    return (rows->text ? open_texts : open_features)(self, request, rows, dataset, error);
}

static levin_status csv_open(void *opaque, const levin_data_request *request,
                             levin_dataset *dataset, levin_error *error)
{
    csv *self = opaque;
    if (!request_wants_main_split(request))
        return LEVIN_OK;
    table rows = {{self->source.host},
                  self->encoder.count > 0 ? &self->encoder : NULL,
                  request->part == LEVIN_PART_PREDICT};
    LEVIN_TRY(source_path(&self->source, request, &rows.file.path, error));
    /* The text gets its own arena, so that it is unmapped once it is encoded. */
    void *text = NULL;
    LEVIN_TRY(source_create(self->source.host, &text, error));
    levin_status status = table_open(&rows, text, error);
    if (status == LEVIN_OK)
        status = open_table(self, request, &rows, dataset, error);
    table_close(&rows);
    source_destroy(text);
    return status;
}

static void fill_texts(const encoded_table *set, const levin_batch *batch)
{
    int32_t *labels = batch->fields[FIELD_LABELS];
    token_samples_fill(&set->texts, batch);
    for (int64_t i = 0; labels && i < batch->count; i++)
        labels[i] = set->values ? (int32_t)set->values[batch->indices[i] * 2 + 1] : 0;
}

static void fill_features(const encoding *encoder, const encoded_table *set,
                          const levin_batch *batch)
{
    const size_t target = encoder->count - 1;
    float *input = batch->inputs;
    for (int64_t i = 0; i < batch->count; i++) {
        const float *row = set->values + (size_t)batch->indices[i] * set->features;
        for (size_t j = 0; input && j < target; j++) {
            if (!encoder->features[j].categories) {
                *input++ = row[j];
                continue;
            }
            const int64_t width = feature_width(&encoder->features[j]);
            memset(input, 0, (size_t)width * sizeof *input);
            if (row[j] >= 0)
                input[(int64_t)row[j]] = 1;
            input += width;
        }
        if (!batch->targets || set->features == target)
            continue;
        if (encoder->features[target].categories)
            ((int32_t *)batch->targets)[i] = (int32_t)row[target];
        else
            ((float *)batch->targets)[i] = row[target];
    }
}

static levin_status csv_fill(void *self, void *handle, const levin_batch *batch, levin_error *error)
{
    (void)error;
    const encoded_table *set = handle;
    if (set->texts.classifies)
        fill_texts(set, batch);
    else
        fill_features(&((csv *)self)->encoder, set, batch);
    return LEVIN_OK;
}

static int64_t csv_length(void *self, void *handle, int64_t index)
{
    (void)self;
    return token_samples_length(&((const encoded_table *)handle)->texts, index);
}

static const char *csv_cell(void *self, void *handle, int64_t index, uint32_t kept)
{
    (void)self;
    const encoded_table *set = handle;
    return set->kept[kept * set->rows + index];
}

static const char *csv_class_name(void *self, int64_t index)
{
    return json_string_value(json_array_get(((csv *)self)->encoder.class_names, (size_t)index));
}

static void csv_restore_targets(void *self, float *values, int64_t count)
{
    const encoding *encoder = &((csv *)self)->encoder;
    const feature *target = encoder->count > 0 ? encoding_target(encoder) : NULL;
    for (int64_t i = 0; target && !target->categories && i < count; i++)
        values[i] = (float)(values[i] * target->scale + target->mean);
}

static int32_t csv_recognise(void *self, const char *path)
{
    (void)self;
    return path_has_suffix(path, ".csv") || path_has_suffix(path, ".tsv") ||
           path_has_suffix(path, ".tab") || path_has_suffix(path, ".data");
}

static const levin_option options[] = {
    SOURCE_PATH_OPTION,
    {"target", LEVIN_OPTION_TEXT, NULL, "The column to predict; by default the last"},
    {"text", LEVIN_OPTION_TEXT, NULL, "The column of texts to classify, through the tokenizer"},
    TOKEN_SAMPLES_LENGTH_OPTION,
    {"task", LEVIN_OPTION_TEXT, "auto", "Whether a target of numbers holds classes or values",
     "auto|classification|regression"},
    {"ignore", LEVIN_OPTION_TEXT | LEVIN_OPTION_LIST, NULL, "Columns to leave out"},
    {"categorical", LEVIN_OPTION_TEXT | LEVIN_OPTION_LIST, NULL,
     "Columns to one-hot encode even though they hold numbers"},
    {"match-case", LEVIN_OPTION_BOOLEAN, "false", "Letter case tells categories and classes apart"},
    {"header", LEVIN_OPTION_TEXT, "auto", "Whether a row names the columns", "auto|true|false"},
    {"separator", LEVIN_OPTION_TEXT, "auto", "What stands between cells",
     "auto|comma|semicolon|tab|pipe|space"},
    {"decimal", LEVIN_OPTION_TEXT, "auto",
     "The decimal mark where, as in 1,234, it could be either", "auto|point|comma"},
    {"encoding", LEVIN_OPTION_TEXT, "WINDOWS-1252", "The encoding of a file that is not Unicode"},
};

static const levin_data data_table = {sizeof data_table, csv_recognise,       csv_open,   csv_fill,
                                      csv_class_name,    csv_restore_targets, csv_length, csv_cell};
DEFINE_PLUGIN(data_table, WITH_OPTIONS(options), .create = create, .destroy = csv_destroy,
              .save_state = csv_save_state, .load_state = csv_load_state);

LEVIN_PLUGIN(plugin, LEVIN_KIND_DATA, "csv", "tsv", PACKAGE_VERSION, 40,
             "A table with a row per sample");
