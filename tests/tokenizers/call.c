/* Calls the slots of a tokenizer plugin that takes no options: call PLUGIN.so PATH
 *
 * A request on standard input is a letter, a size in 8 bytes, and that many bytes. The letter is
 * `e` to encode, `s` to encode with special tokens, `d` to decode, or `c` to format a chat. An
 * answer is three numbers of 8 bytes (status, nanoseconds of processor time, size) and the output,
 * or the error's message. The first answer is that of `open`, with the info as JSON. */
#include "sdk/support/buffer.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <levin/tokenizer.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static int64_t processor_time(void)
{
    struct timespec now;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

static void answer(levin_status status, int64_t began, buffer *output, const levin_error *error)
{
    const size_t size = status == LEVIN_OK ? output->size : strlen(error->message);
    const int64_t head[] = {status, processor_time() - began, (int64_t)size};
    (void)fwrite(head, sizeof head, 1, stdout);
    if (size > 0)
        (void)fwrite(status == LEVIN_OK ? output->data : error->message, 1, size, stdout);
    buffer_free(output);
}

static levin_status open_and_describe(const levin_tokenizer *table, void *self, const char *path,
                                      buffer *output, levin_error *error)
{
    levin_tokenizer_info info = {sizeof info};
    LEVIN_TRY(table->open(self, path, &info, error));
    LEVIN_TRY(buffer_printf(output, error,
                            "{\"vocabulary\": %" PRId64 ", \"checksum\": \"%016" PRIx64 "\", "
                            "\"suffix_length\": %u, \"padding_id\": %d, \"end_ids\": [",
                            info.vocabulary, info.checksum, info.suffix_length, info.padding_id));
    for (uint32_t i = 0; i < info.end_count; i++)
        LEVIN_TRY(buffer_printf(output, error, "%s%d", i ? ", " : "", info.end_ids[i]));
    return buffer_printf(output, error, "]}");
}

static levin_status serve(const levin_tokenizer *table, void *self, int letter, levin_bytes input,
                          buffer *output, levin_error *error)
{
    const levin_sink sink = buffer_sink(output);
    if (letter == 'd')
        return table->decode(self, input.data, (int64_t)(input.size / 4), &sink, error);
    if (letter == 'c')
        return table->format_chat(self, input, &sink, error);
    return table->encode(self, input, letter == 's' ? LEVIN_ENCODE_ADD_SPECIAL : 0, &sink, error);
}

int main(int count, char **arguments)
{
    void *library = count == 3 ? dlopen(arguments[1], RTLD_NOW) : NULL, *self = NULL;
    const levin_plugin *(*entry)(void) = library ? dlsym(library, "levin_plugin_entry_v1") : NULL;
    levin_error error;
    buffer output = {0};
    if (!entry || entry()->create(NULL, &self, &error) != LEVIN_OK)
        return 2;
    const levin_tokenizer *table = entry()->table;
    int64_t began = processor_time();
    const levin_status opened = open_and_describe(table, self, arguments[2], &output, &error);
    answer(opened, began, &output, &error);
    uint64_t size = 0;
    for (int letter; opened == LEVIN_OK && (letter = getchar()) != EOF &&
                     fread(&size, sizeof size, 1, stdin) == 1;) {
        void *input = malloc(size ? size : 1);
        const levin_bytes given = {input, input ? fread(input, 1, size, stdin) : 0};
        began = processor_time();
        answer(serve(table, self, letter, given, &output, &error), began, &output, &error);
        free(input);
    }
    entry()->destroy(self);
    return 0;
}
