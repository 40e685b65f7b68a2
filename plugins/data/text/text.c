/* A text file as a stream of the tokenizer's ids or, without one, of bytes. */
#include "plugins/common/plugin.h"
#include "plugins/data/text/encode.h"
#include "sdk/support/files.h"

#include <config.h>
#include <inttypes.h>
#include <unistd.h>

/* A byte-level model may pad its vocabulary, but not beyond this. */
enum { BYTES = 256, MAX_PADDED_VOCABULARY = 1024 };

static int has_tokenizer(const char *folder)
{
    static const char *const names[] = {"tokenizer.json", "tokenizer.model", "vocab.json",
                                        "vocab.txt"};
    for (size_t i = 0; i < LEVIN_COUNT(names); i++) {
        char path[PATH_MAX];
        levin_error ignored;
        if (path_join(path, folder, names[i], &ignored) == LEVIN_OK && access(path, F_OK) == 0)
            return 1;
    }
    return 0;
}

/* Refuses to give bytes to pretrained weights that expect a tokenizer's ids. A checkpoint's model,
 * or a new one, may be meant for bytes whatever its vocabulary, so it only gets a warning. */
static levin_status check_byte_level(const levin_host *host, const levin_data_request *request,
                                     const char *path, levin_error *error)
{
    const int64_t vocabulary = token_stream_model_vocabulary(host, request->expected);
    const char *weights = host->run_option(host, "init-weights")->text;
    const char *model = host->run_option(host, "model")->text;
    char config[PATH_MAX];
    if (!weights && model && path_join(config, model, "config.json", error) == LEVIN_OK &&
        access(config, F_OK) == 0)
        weights = model;
    if (vocabulary <= BYTES)
        return LEVIN_OK;
    levin_error_set(
        error,
        "%s is read as bytes, but the model has a vocabulary of %" PRId64 ". If "
        "that is a tokenizer's, give its tokenizer.json as --tokenizer; or tokenize the text "
        "yourself, save the ids with numpy.array(ids, 'uint16').tofile('FILE.bin'), and give that "
        "file.",
        path, vocabulary);
    if (weights && !request->expected &&
        (vocabulary > MAX_PADDED_VOCABULARY || has_tokenizer(weights)))
        return LEVIN_INVALID;
    host->say(host, LEVIN_WARNING, error->message);
    return LEVIN_OK;
}

static levin_status text_open(void *self, const levin_data_request *request, levin_dataset *dataset,
                              levin_error *error)
{
    dataset->count = 0;
    if (!request_wants_main_split(request))
        return LEVIN_OK;
    token_job job = {.tokenizer = request->tokenizer};
    LEVIN_TRY(source_path(self, request, &job.path, error));
    LEVIN_TRY(token_job_read(&job, self, error));
    token_shard ids = {job.path, job.text.data, (int64_t)job.text.size, 1};
    LEVIN_TRY(job.tokenizer
                  ? text_encode(&job, self, &ids, error)
                  : check_byte_level(((data_source *)self)->host, request, job.path, error));
    const token_stream stream = {job.path, &ids, 1,
                                 job.tokenizer ? job.tokenizer->info->vocabulary : BYTES,
                                 job.is_converted};
    return token_stream_open(self, request, &stream, dataset, error);
}

static int32_t text_recognise(void *self, const char *path)
{
    (void)self;
    return path_has_suffix(path, ".txt") || path_has_suffix(path, ".text") ||
           path_has_suffix(path, ".md");
}

static const levin_option options[] = {SOURCE_PATH_OPTION};
static const levin_data table = {sizeof table, text_recognise, text_open, token_stream_fill};
DEFINE_PLUGIN(table, WITH_OPTIONS(options), .create = source_create, .destroy = source_destroy);

LEVIN_PLUGIN(plugin, LEVIN_KIND_DATA, "text", "", PACKAGE_VERSION, 20,
             "A text file as a stream of tokens or bytes");
