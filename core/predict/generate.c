/* Continues --prompt with a byte-level model, a byte at a time. Rank 0 computes; the others go
 * through the passes with no sample, since they may hold shards of the weights. */
#include "core/predict/inference.h"
#include "sdk/support/files.h"

#include <inttypes.h>
#include <levin/random.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

enum { BYTES = 256 };

typedef struct generator {
    const predict_context *context;
    inference model;
    int32_t *window, *on_device; /* The model's input: the text's last bytes, then zeros. */
    buffer text;
    staged_file file;
} generator;

static levin_status check_model(const levin_schema *schema, levin_error *error)
{
    if (schema->vocabulary == 0 || schema->classes == 0 ||
        levin_tensor_count(&schema->input) != levin_tensor_count(&schema->target))
        return levin_fail(error, LEVIN_INVALID,
                          "--prompt needs a model that predicts the next token, such as gpt. For "
                          "this one, give --data and --output instead.");
    if (schema->vocabulary > BYTES || schema->classes > schema->vocabulary)
        return levin_fail(error, LEVIN_INVALID,
                          "--prompt needs a byte-level model, but this one has a vocabulary of "
                          "%" PRId64 ", and Levin has no tokenizer. Use `levin export`, and "
                          "generate with transformers.",
                          schema->vocabulary > BYTES ? schema->vocabulary : schema->classes);
    return LEVIN_OK;
}

static int descending(const void *first, const void *second)
{
    const float a = *(const float *)first, b = *(const float *)second;
    return (a < b) - (a > b);
}

static int64_t sample_token(const run_config *config, float *scores, int64_t count,
                            uint64_t position)
{
    const double temperature = config->temperature;
    const int64_t top = config->top_k;
    const int64_t best = argmax(scores, count);
    if (temperature == 0)
        return best;
    if (top > 0 && top < count) {
        float sorted[BYTES];
        memcpy(sorted, scores, (size_t)count * sizeof *scores);
        qsort(sorted, (size_t)count, sizeof *sorted, descending);
        for (int64_t i = 0; i < count; i++)
            scores[i] = scores[i] < sorted[top - 1] ? -INFINITY : scores[i];
    }
    softmax(scores, count, temperature);
    double left = levin_random_uniform(levin_random((uint64_t)config->seed, SEED_STEP), position);
    for (int64_t i = 0; i < count; i++) {
        left -= scores[i];
        if (left < 0)
            return i;
    }
    return best; /* Rounding left the sum a little short of one. */
}

static levin_status add_byte(generator *self, levin_error *error)
{
    const predict_context *context = self->context;
    device_batch batch = {
        {.count = context->host->run->rank == 0, .step_samples = 1, .per_step = 1},
        self->on_device};
    if (batch.samples.count == 0)
        return inference_run(&self->model, &batch, error);
    const int64_t length = self->model.targets, classes = self->model.classes;
    const int64_t used = min_i64(length, (int64_t)self->text.size);
    const uint8_t *recent = (const uint8_t *)self->text.data + self->text.size - used;
    for (int64_t i = 0; i < length; i++)
        self->window[i] = i < used ? recent[i] : 0;
    LEVIN_TRY(device_queue_copy(context->device, LEVIN_COPY_TO_DEVICE, self->on_device,
                                self->window, (uint64_t)length * sizeof *self->window, error));
    LEVIN_TRY(inference_run(&self->model, &batch, error));
    const uint8_t byte = (uint8_t)sample_token(
        context->config, self->model.outputs + (used - 1) * classes, classes, self->text.size);
    return buffer_append(&self->text, &byte, 1, error);
}

/* Returns the length of the character at `text`, or 0 if it is invalid UTF-8 or a control code. */
static size_t printable_length(const uint8_t *text, size_t size)
{
    utf8proc_int32_t code;
    const utf8proc_ssize_t length = utf8proc_iterate(text, (utf8proc_ssize_t)size, &code);
    if (length <= 0)
        return 0;
    const int is_space = code == '\n' || code == '\t' || code == '\r';
    return is_space || utf8proc_category(code) != UTF8PROC_CATEGORY_CC ? (size_t)length : 0;
}

/* A model can generate any byte, but the answer is text: U+FFFD stands for each that is not. */
static levin_status append_printable(buffer *to, const char *text, size_t size, levin_error *error)
{
    LEVIN_TRY(buffer_append(to, "", 0, error));
    for (size_t i = 0; i < size;) {
        const size_t length = printable_length((const uint8_t *)text + i, size - i);
        LEVIN_TRY(length ? buffer_append(to, text + i, length, error)
                         : buffer_append(to, "\xef\xbf\xbd", 3, error));
        i += length ? length : 1;
    }
    return LEVIN_OK;
}

static levin_status begin(generator *self, const char *prompt, levin_error *error)
{
    const predict_context *context = self->context;
    const levin_schema *schema = network_schema(context->network);
    const char *path = context->config->output;
    LEVIN_TRY(check_model(schema, error));
    LEVIN_TRY(buffer_printf(&self->text, error, "%s", *prompt ? prompt : "\n"));
    for (const uint8_t *byte = (const uint8_t *)self->text.data; *byte; byte++)
        if (*byte >= schema->vocabulary)
            return levin_fail(error, LEVIN_INVALID,
                              "--prompt holds the byte %d, but the model's vocabulary is %" PRId64
                              ".",
                              *byte, schema->vocabulary);
    if (path && context->host->run->rank == 0 &&
        staged_file_open(&self->file, path, error) != LEVIN_OK)
        return LEVIN_INVALID;
    LEVIN_TRY(inference_open(&self->model, context, 1, error));
    const uint64_t size = (uint64_t)self->model.targets * sizeof *self->window;
    LEVIN_TRY(device_allocate(context->device, LEVIN_MEMORY_STAGING, size, &self->window, error));
    return device_allocate(context->device, LEVIN_MEMORY_DEVICE, size, &self->on_device, error);
}

static levin_status generate(generator *self, buffer *answer, levin_error *error)
{
    const predict_context *context = self->context;
    const char *prompt = context->config->prompt;
    LEVIN_TRY(begin(self, prompt, error));
    for (int64_t i = 0;
         i < context->config->max_new_tokens && !context->stats->signal && !context->stats->stop;
         i++) {
        LEVIN_TRY(add_byte(self, error));
        LEVIN_TRY(step_stats_sync_flags(context->stats, error));
    }
    if (context->host->run->rank != 0 || context->stats->signal)
        return LEVIN_OK;
    /* An empty prompt was given a line end to start from. */
    const size_t skipped = *prompt == '\0';
    LEVIN_TRY(
        append_printable(answer, self->text.data + skipped, self->text.size - skipped, error));
    if (!self->file.is_open)
        return LEVIN_OK;
    LEVIN_TRY(staged_file_write(&self->file, answer->data, answer->size, error));
    return staged_file_commit(&self->file, NULL, error);
}

levin_status predict_generate(const predict_context *context, buffer *answer, levin_error *error)
{
    generator self = {context};
    const levin_status status = generate(&self, answer, error);
    device_abort_on_failure(context->device, status, error);
    device_release(context->device, LEVIN_MEMORY_DEVICE, self.on_device);
    device_release(context->device, LEVIN_MEMORY_STAGING, self.window);
    inference_close(&self.model);
    staged_file_close(&self.file);
    buffer_free(&self.text);
    return status;
}
