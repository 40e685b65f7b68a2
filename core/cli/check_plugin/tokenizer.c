/* A tokenizer's ids must depend on the text alone, and decode so that text can be streamed. */
#include "core/cli/check_plugin/check.h"
#include "sdk/support/table.h"

#include <pthread.h>

enum { THREADS = 4, ROUNDS = 50 };

static const char TEXT[] = "The 12 quick foxes\n  jump over naïve dogs. Привет, 世界 🙂";

typedef struct subject {
    const levin_tokenizer *table;
    void *self;
    levin_tokenizer_info info;
} subject;

static levin_status open_subject(check_env *plugin, subject *opened, levin_error *error)
{
    const char *path = options_get(plugin->context.options, "tokenizer")->text;
    instance *created = NULL;
    LEVIN_TRY(check_create(plugin, &created, error));
    *opened = (subject){created->table, created->self, {.struct_size = sizeof opened->info}};
    const levin_status status = opened->table->open(opened->self, path, &opened->info, error);
    if (status == LEVIN_INVALID && !path)
        return levin_fail(error, CHECK_SKIPPED, "it needs a file. Add --tokenizer=PATH.");
    return status;
}

static levin_status encode(const subject *from, const char *text, uint32_t flags, buffer *ids,
                           levin_error *error)
{
    const levin_sink sink = buffer_sink(ids);
    ids->size = 0;
    return from->table->encode(from->self, bytes_of_text(text), flags, &sink, error);
}

static levin_status check_range(const subject *from, const int32_t *ids, size_t count,
                                levin_error *error)
{
    for (size_t i = 0; i < count; i++)
        EXPECT(ids[i] >= 0 && ids[i] < from->info.vocabulary,
               "it gives the id %d, but its vocabulary is %lld.", ids[i],
               (long long)from->info.vocabulary);
    return LEVIN_OK;
}

static levin_status follows_info(check_env *plugin, levin_error *error)
{
    subject from, again;
    buffer plain = {0}, framed = {0};
    LEVIN_TRY(open_subject(plugin, &from, error));
    LEVIN_TRY(open_subject(plugin, &again, error));
    EXPECT(from.info.checksum != 0 && from.info.checksum == again.info.checksum,
           "its checksum is 0, or changes each time that it is opened.");
    LEVIN_TRY(check_range(&from, from.info.end_ids, from.info.end_count, error));
    LEVIN_TRY(check_range(&from, &from.info.padding_id, 1, error));
    LEVIN_TRY(encode(&from, TEXT, 0, &plain, error));
    LEVIN_TRY(encode(&from, TEXT, LEVIN_ENCODE_ADD_SPECIAL, &framed, error));
    EXPECT(plain.size > 0 && plain.size % sizeof(int32_t) == 0, "it must write ids as int32_t.");
    const size_t tail = plain.size + from.info.suffix_length * sizeof(int32_t);
    EXPECT(framed.size >= tail && !memcmp(framed.data + framed.size - tail, plain.data, plain.size),
           "with LEVIN_ENCODE_ADD_SPECIAL, `suffix_length` ids must follow those of the text.");
    return check_range(&from, (const int32_t *)framed.data, framed.size / sizeof(int32_t), error);
}

typedef struct worker {
    const subject *from;
    const buffer *expected;
    bool agrees;
} worker;

static void *encode_repeatedly(void *opaque)
{
    worker *self = opaque;
    buffer ids = {0};
    levin_error ignored;
    for (int round = 0; round < ROUNDS && self->agrees; round++)
        self->agrees = encode(self->from, TEXT, 0, &ids, &ignored) == LEVIN_OK &&
                       ids.size == self->expected->size &&
                       memcmp(ids.data, self->expected->data, ids.size) == 0;
    return NULL;
}

static levin_status depends_on_text_alone(check_env *plugin, levin_error *error)
{
    subject from;
    buffer expected = {0};
    worker workers[THREADS];
    pthread_t threads[THREADS];
    LEVIN_TRY(open_subject(plugin, &from, error));
    LEVIN_TRY(encode(&from, TEXT, 0, &expected, error));
    int started = 0;
    for (; started < THREADS; started++) {
        workers[started] = (worker){&from, &expected, true};
        if (pthread_create(&threads[started], NULL, encode_repeatedly, &workers[started]) != 0)
            break;
    }
    for (int i = 0; i < started; i++)
        pthread_join(threads[i], NULL);
    EXPECT(started == THREADS, "cannot start a thread.");
    for (int i = 0; i < THREADS; i++)
        EXPECT(workers[i].agrees, "ids change from call to call. Change nothing in `encode`.");
    return LEVIN_OK;
}

static levin_status decodes_incrementally(check_env *plugin, levin_error *error)
{
    subject from;
    buffer ids = {0}, longer = {0}, shorter = {0};
    LEVIN_TRY(open_subject(plugin, &from, error));
    LEVIN_TRY(encode(&from, TEXT, 0, &ids, error));
    const int32_t beyond = (int32_t)from.info.vocabulary;
    LEVIN_TRY(buffer_append(&ids, &beyond, sizeof beyond, error));
    for (size_t count = 1; count <= ids.size / sizeof beyond; count++) {
        shorter = longer;
        longer = (buffer){0};
        const levin_sink sink = buffer_sink(&longer);
        LEVIN_TRY(
            from.table->decode(from.self, (const int32_t *)ids.data, (int64_t)count, &sink, error));
        EXPECT(longer.size >= shorter.size &&
                   (shorter.size == 0 || memcmp(longer.data, shorter.data, shorter.size) == 0),
               "the text of %zu ids does not begin with that of the first %zu.", count, count - 1);
    }
    EXPECT(shorter.size > 0, "it decodes to no text.");
    EXPECT(longer.size == shorter.size, "an id beyond the vocabulary must give no text.");
    return LEVIN_OK;
}

const check tokenizer_checks[] = {
    {"gives ids as its info says", follows_info},
    {"gives the same ids in any thread", depends_on_text_alone},
    {"decodes more ids to a longer text", decodes_incrementally},
    {0},
};
