/* Continues --prompt a token at a time. Rank 0 computes; the other ranks run each forward pass with
 * no sample, since they may hold shards of the weights.
 *
 * The model sees the text's last `window` tokens. While the whole text fits and the network has a
 * key and value cache, a pass takes only the new token. Otherwise it takes the whole window, padded
 * on the right, which a causal model does not see. */
#include "core/predict/inference.h"
#include "core/predict/sampling.h"
#include "core/predict/transcript.h"
#include "sdk/support/files.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    BYTES = 256,
    LENGTH_STEP = 32,  /* Variable lengths are padded to this, so that few kernels are prepared. */
    DECODE_CONTEXT = 8 /* A token's text may depend on those before it, as a leading space does. */
};

typedef struct generator {
    const predict_context *context;
    const levin_tokenizer_ref *tokenizer; /* NULL for bytes. */
    inference model;
    levin_field input;
    uint32_t slot;
    int64_t window, classes;
    void *staged, *on_device;
    const void **tensors; /* By slot. */
    buffer ids;           /* The text so far. */
    int64_t cached;       /* How many of those the cache holds. */
    int64_t first_shown;  /* Where the ids of the result begin. */
    buffer decoded;
    transcript result;
    staged_file file;
} generator;

static int64_t id_count(const generator *self)
{
    return (int64_t)(self->ids.size / sizeof(int32_t));
}

/* Finds the model's tokens, and returns whether it predicts a class for each from those alone. */
static bool find_input(generator *self)
{
    const network *net = self->context->network;
    const model_data *data = &network_spec(net)->data;
    const levin_schema *schema = &data->schema;
    const uint32_t field = prompt_find_field(data);
    const bool is_named = field < data->field_count;
    self->slot = is_named ? SLOT_FIELDS + field : SLOT_INPUT;
    self->input = is_named ? data->fields[field]
                           : (levin_field){"", LEVIN_I32, 1, {levin_tensor_count(&schema->input)}};
    self->window = self->input.shape[0];
    for (uint32_t slot = SLOT_TARGET; slot < SLOT_FIELDS + data->field_count; slot++)
        if (slot != self->slot && network_reads(net, LEVIN_PASS_PREDICT, slot))
            return false;
    if (!is_named) {
        self->classes = schema->classes;
        return schema->vocabulary > 0 && schema->classes > 0 && self->model.layout.is_target &&
               self->window == levin_tensor_count(&schema->target);
    }
    const levin_tensor logits = network_prediction(net, self->window);
    self->classes = logits.shape[1];
    return self->input.rank == 1 && logits.rank == 2 && logits.shape[0] == self->window &&
           (self->input.type == LEVIN_I32 || self->input.type == LEVIN_I64) &&
           !network_reads(net, LEVIN_PASS_PREDICT, SLOT_INPUT);
}

static levin_status check_model(generator *self, levin_error *error)
{
    if (!find_input(self))
        return levin_fail(error, LEVIN_INVALID,
                          "--prompt needs a model that predicts the next token from the tokens "
                          "alone, such as gpt. For this one, give --data and --output instead.");
    const int64_t vocabulary = self->slot == SLOT_INPUT
                                   ? network_spec(self->context->network)->data.schema.vocabulary
                                   : self->classes;
    if (self->classes > vocabulary || (!self->tokenizer && vocabulary > BYTES))
        return levin_fail(error, LEVIN_INVALID,
                          "--prompt needs a byte-level model or a tokenizer, and this model has a "
                          "vocabulary of %" PRId64 ". Give its tokenizer.json as --tokenizer.",
                          max_i64(vocabulary, self->classes));
    for (int64_t i = 0; i < id_count(self); i++) {
        const int32_t id = ((const int32_t *)self->ids.data)[i];
        if (id >= vocabulary)
            return levin_fail(error, LEVIN_INVALID,
                              "--prompt holds the %s %d, but the model's vocabulary is %" PRId64
                              ".",
                              self->tokenizer ? "token" : "byte", id, vocabulary);
    }
    return LEVIN_OK;
}

/* Copies the last `count` ids to the device, and zeros up to `length`. */
static levin_status stage_input(generator *self, int64_t count, int64_t length, levin_error *error)
{
    const int32_t *ids = (const int32_t *)self->ids.data + id_count(self) - count;
    const uint64_t size = (uint64_t)(length * levin_type_size(self->input.type));
    memset(self->staged, 0, size);
    for (int64_t i = 0; i < count; i++) {
        if (self->input.type == LEVIN_I64)
            ((int64_t *)self->staged)[i] = ids[i];
        else
            ((int32_t *)self->staged)[i] = ids[i];
    }
    return device_queue_copy(self->context->device, LEVIN_COPY_TO_DEVICE, self->on_device,
                             self->staged, size, error);
}

/* Runs the model. On rank 0, `*scores` are then those of the next token. */
static levin_status forward(generator *self, float **scores, levin_error *error)
{
    const bool caches = network_has_cache(self->context->network);
    const bool computes = self->context->host->run->rank == 0;
    const int64_t total = id_count(self), past = caches && total <= self->window ? self->cached : 0;
    const int64_t count = min_i64(total, self->window) - past;
    const int64_t length = !self->input.variable_axes ? self->window
                           : caches
                               ? count
                               : min_i64(self->window, divide_up(count, LENGTH_STEP) * LENGTH_STEP);
    const device_batch batch = {{.count = computes, .step_samples = 1, .per_step = 1},
                                self->tensors,
                                self->input.variable_axes ? length : 0};
    if (computes) {
        LEVIN_TRY(stage_input(self, count, length, error));
        self->cached = total;
    }
    self->model.per_sample = length * self->classes;
    self->model.past = past;
    *scores = self->model.outputs + (count - 1) * self->classes;
    return inference_run(&self->model, &batch, error);
}

static levin_status decode(generator *self, int64_t first, int64_t end, levin_error *error)
{
    const levin_sink sink = buffer_sink(&self->decoded);
    self->decoded.size = 0;
    return self->tokenizer->table->decode(
        self->tokenizer->self, (const int32_t *)self->ids.data + first, end - first, &sink, error);
}

static levin_status show_last_token(generator *self, levin_error *error)
{
    const int64_t end = id_count(self),
                  first = max_i64(self->first_shown, end - 1 - DECODE_CONTEXT);
    if (!self->tokenizer)
        return transcript_add(&self->result,
                              &(uint8_t){(uint8_t)((int32_t *)self->ids.data)[end - 1]}, 1, error);
    LEVIN_TRY(decode(self, first, end - 1, error));
    const size_t known = self->decoded.size;
    LEVIN_TRY(decode(self, first, end, error));
    if (self->decoded.size <= known)
        return LEVIN_OK;
    return transcript_add(&self->result, self->decoded.data + known, self->decoded.size - known,
                          error);
}

static bool ends_text(const generator *self, int32_t id)
{
    for (uint32_t i = 0; self->tokenizer && i < self->tokenizer->info->end_count; i++)
        if (self->tokenizer->info->end_ids[i] == id)
            return true;
    return false;
}

static levin_status add_token(generator *self, levin_error *error)
{
    const levin_host *host = self->context->host;
    float *scores = NULL;
    LEVIN_TRY(forward(self, &scores, error));
    if (host->run->rank != 0)
        return LEVIN_OK;
    const int32_t id =
        sample_token(self->context->config, scores, self->classes, (uint64_t)id_count(self));
    if (ends_text(self, id)) {
        host->request(host, LEVIN_REQUEST_STOP);
        return LEVIN_OK;
    }
    LEVIN_TRY(buffer_append(&self->ids, &id, sizeof id, error));
    return show_last_token(self, error);
}

static levin_status begin(generator *self, levin_error *error)
{
    const predict_context *context = self->context;
    const run_config *config = context->config;
    const model_data *data = &network_spec(context->network)->data;
    const bool writes = context->host->run->rank == 0;
    LEVIN_TRY(
        buffer_append(&self->ids, context->prompt->ids.data, context->prompt->ids.size, error));
    LEVIN_TRY(inference_open(&self->model, context, 1,
                             fields_longest_axis(data->fields, data->field_count), error));
    LEVIN_TRY(check_model(self, error));
    if (config->output && writes &&
        staged_file_open(&self->file, config->output, error) != LEVIN_OK)
        return LEVIN_INVALID;
    const uint64_t size = (uint64_t)(self->window * levin_type_size(self->input.type));
    LEVIN_TRY(device_allocate(context->device, LEVIN_MEMORY_STAGING, size, &self->staged, error));
    LEVIN_TRY(device_allocate(context->device, LEVIN_MEMORY_DEVICE, size, &self->on_device, error));
    self->tensors = calloc(SLOT_FIELDS + data->field_count, sizeof *self->tensors);
    if (!self->tensors)
        return out_of_memory(error);
    self->tensors[self->slot] = self->on_device;
    if (self->tokenizer && id_count(self) + config->max_new_tokens > self->window + 1)
        levin_say(context->host, id_count(self) > self->window ? LEVIN_WARNING : LEVIN_NOTE,
                  "the prompt has %" PRId64 " tokens, and the model sees only the last %" PRId64
                  " of a text (--model.context)",
                  id_count(self), self->window);
    self->first_shown = config->chat ? id_count(self) : 0;
    self->result.prints = context->prints_text && writes;
    return transcript_add(&self->result, config->prompt,
                          config->chat || !writes ? 0 : strlen(config->prompt), error);
}

static levin_status add_tokens(generator *self, levin_error *error)
{
    step_stats *stats = self->context->stats;
    for (int64_t i = 0; i < self->context->config->max_new_tokens && !stats->signal && !stats->stop;
         i++) {
        LEVIN_TRY(add_token(self, error));
        LEVIN_TRY(step_stats_sync_flags(stats, error));
    }
    return LEVIN_OK;
}

static levin_status generate(generator *self, buffer *answer, levin_error *error)
{
    levin_error ignored;
    LEVIN_TRY(begin(self, error));
    const levin_status status = add_tokens(self, error);
    const levin_status finished =
        transcript_finish(&self->result, status == LEVIN_OK ? error : &ignored);
    LEVIN_TRY(status);
    LEVIN_TRY(finished);
    if (self->context->stats->signal || self->context->host->run->rank != 0)
        buffer_free(answer);
    if (!self->file.is_open || self->context->stats->signal)
        return LEVIN_OK;
    LEVIN_TRY(staged_file_write(&self->file, answer->data, answer->size, error));
    return staged_file_commit(&self->file, NULL, error);
}

levin_status predict_generate(const predict_context *context, buffer *answer, levin_error *error)
{
    generator self = {context, tokenizer_lend(&context->data->tokenizer), .result.text = answer};
    const levin_status status = generate(&self, answer, error);
    device_abort_on_failure(context->device, status, error);
    device_release(context->device, LEVIN_MEMORY_DEVICE, self.on_device);
    device_release(context->device, LEVIN_MEMORY_STAGING, self.staged);
    inference_close(&self.model);
    staged_file_close(&self.file);
    free((void *)self.tensors);
    buffer_free(&self.ids);
    buffer_free(&self.decoded);
    buffer_free(&self.result.pending);
    return status;
}
