#include "plugins/data/common/unicode.h"

#include <errno.h>
#include <iconv.h>
#include <inttypes.h>
#include <string.h>
#include <utf8proc.h>

const char *unicode_strip_bom(levin_bytes *text)
{
    static const struct {
        const char *bytes;
        size_t size;
        const char *encoding;
    } boms[] = {{"\xef\xbb\xbf", 3, NULL},
                {"\xff\xfe\0\0", 4, "UTF-32LE"},
                {"\0\0\xfe\xff", 4, "UTF-32BE"},
                {"\xff\xfe", 2, "UTF-16LE"},
                {"\xfe\xff", 2, "UTF-16BE"}};
    for (size_t i = 0; i < LEVIN_COUNT(boms); i++)
        if (text->size >= boms[i].size && !memcmp(text->data, boms[i].bytes, boms[i].size)) {
            text->data = (const char *)text->data + boms[i].size;
            text->size -= boms[i].size;
            return boms[i].encoding;
        }
    return NULL;
}

uint64_t unicode_valid_size(levin_bytes text)
{
    const uint8_t *bytes = text.data;
    utf8proc_int32_t code;
    uint64_t at = 0;
    while (at < text.size) {
        const utf8proc_ssize_t length =
            bytes[at] < 0x80
                ? 1
                : utf8proc_iterate(bytes + at, (utf8proc_ssize_t)(text.size - at), &code);
        if (length <= 0)
            break;
        at += (uint64_t)length;
    }
    return at;
}

const char *unicode_detect(levin_bytes text, const char *fallback)
{
    const uint8_t *bytes = text.data;
    uint64_t zeros[2] = {0};
    const uint64_t sample = text.size < 256 ? text.size : 256;
    for (uint64_t i = 0; i < sample; i++)
        zeros[i % 2] += bytes[i] == 0;
    if (zeros[1] > sample / 8 && zeros[1] > 8 * zeros[0])
        return "UTF-16LE";
    if (zeros[0] > sample / 8 && zeros[0] > 8 * zeros[1])
        return "UTF-16BE";
    return unicode_valid_size(text) == text.size ? NULL : fallback;
}

typedef struct conversion {
    const char *path, *encoding;
    levin_bytes text;
    uint64_t size; /* Of the result. */
} conversion;

/* Only measures the result if `memory` is NULL. */
static levin_status convert(void *context, void *memory, uint64_t capacity, levin_error *error)
{
    conversion *job = context;
    iconv_t converter = iconv_open("UTF-8", job->encoding);
    if ((intptr_t)converter == -1)
        return levin_fail(error, LEVIN_INVALID,
                          "%s: this system cannot convert from %.40s. Save the file as UTF-8.",
                          job->path, job->encoding);
    char scratch[1 << 16], *input = (char *)job->text.data;
    size_t left = job->text.size;
    int valid = 1;
    for (job->size = 0; valid && left > 0;) {
        char *const start = memory ? (char *)memory + job->size : scratch;
        char *output = start;
        size_t room = memory ? capacity - job->size : sizeof scratch;
        valid = iconv(converter, &input, &left, &output, &room) != (size_t)-1 ||
                (errno == E2BIG && !memory);
        job->size += (uint64_t)(output - start);
    }
    iconv_close(converter);
    if (!valid && strncmp(job->encoding, "UTF", 3) != 0 &&
        memchr(job->text.data, 0, job->text.size))
        return levin_fail(error, LEVIN_INVALID, "%s is a binary file. Save it as plain text.",
                          job->path);
    if (!valid)
        return levin_fail(error, LEVIN_INVALID,
                          "%s is not text in UTF-8 or %.40s: see byte %" PRIu64
                          ". Save it as UTF-8.",
                          job->path, job->encoding, job->text.size - left);
    return LEVIN_OK;
}

levin_status unicode_convert(data_source *source, const char *path, const char *encoding,
                             levin_bytes *text, levin_error *error)
{
    conversion job = {path, encoding, *text};
    LEVIN_TRY(convert(&job, NULL, 0, error));
    text->size = job.size;
    if (job.size == 0)
        return LEVIN_OK;
    return source_share(source, path, "its text", job.size, convert, &job, &text->data, error);
}
