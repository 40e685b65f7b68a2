#include "core/predict/transcript.h"

#include "sdk/support/files.h"

#include <string.h>
#include <utf8proc.h>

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

static levin_status pass_on(transcript *self, bool is_last, levin_error *error)
{
    uint8_t *bytes = (uint8_t *)self->pending.data;
    const size_t size = self->pending.size, before = self->text->size;
    size_t at = 0;
    LEVIN_TRY(buffer_append(self->text, "", 0, error));
    while (at < size && (is_last || (size_t)utf8proc_utf8class[bytes[at]] <= size - at)) {
        const size_t length = printable_length(bytes + at, size - at);
        LEVIN_TRY(length ? buffer_append(self->text, bytes + at, length, error)
                         : buffer_append(self->text, "\xef\xbf\xbd", 3, error));
        at += length ? length : 1;
    }
    self->pending.size -= at;
    if (at > 0)
        memmove(bytes, bytes + at, self->pending.size);
    if (self->prints &&
        (printf("%s%s", self->text->data + before, is_last ? "\n" : "") < 0 || fflush(stdout) != 0))
        return file_fail(error, LEVIN_FAILED, "write the result to", "standard output");
    return LEVIN_OK;
}

levin_status transcript_add(transcript *self, const void *bytes, size_t size, levin_error *error)
{
    LEVIN_TRY(buffer_append(&self->pending, bytes, size, error));
    return pass_on(self, false, error);
}

levin_status transcript_finish(transcript *self, levin_error *error)
{
    return pass_on(self, true, error);
}
