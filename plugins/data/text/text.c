/* A text file as a stream of bytes. */
#include "plugins/common/plugin.h"
#include "plugins/data/common/token_stream.h"
#include "plugins/data/common/unicode.h"

static levin_status text_open(void *self, const levin_data_request *request, levin_dataset *dataset,
                              levin_error *error)
{
    dataset->count = 0;
    if (!request_wants_main_split(request))
        return LEVIN_OK;
    const char *path = NULL;
    levin_bytes text = {0};
    LEVIN_TRY(source_path(self, request, &path, error));
    LEVIN_TRY(source_map(self, path, &text, error));
    /* Text is converted to UTF-8, because prompts are UTF-8. */
    const char *encoding = unicode_strip_bom(&text);
    if (encoding)
        LEVIN_TRY(unicode_convert(self, path, encoding, &text, error));
    const token_stream stream = {path, text.data,     (int64_t)text.size,
                                 1,    UINT8_MAX + 1, encoding != NULL};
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

LEVIN_PLUGIN(plugin, LEVIN_KIND_DATA, "text", "", "1.0", 20, "A text file as a stream of bytes");
