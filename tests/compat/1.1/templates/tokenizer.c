/* @NAME@: a tokenizer with one token for each byte, and one more that ends a text.
 *
 *     levin fit --model=gpt --data=book.txt --tokenizer=@NAME@
 *
 * <levin/tokenizer.h> also has slots for reading a file format, and for chat templates. */
#define LEVIN_TARGET_ABI_MINOR 1

#include <levin/tokenizer.h>

static const int32_t END = 256;

static levin_status open_tokenizer(void *self, const char *path, levin_tokenizer_info *info,
                                   levin_error *error)
{
    (void)self, (void)path, (void)error;
    info->vocabulary = END + 1;
    info->end_ids = &END;
    info->end_count = 1;
    info->padding_id = END;
    /* Checkpoints store this. Change it whenever a text would get other ids. */
    info->checksum = 1;
    return LEVIN_OK;
}

/* Several threads may call this at once. */
static levin_status encode(void *self, levin_bytes text, uint32_t flags, const levin_sink *ids,
                           levin_error *error)
{
    (void)self, (void)flags;
    for (uint64_t i = 0; i < text.size; i++) {
        const int32_t id = ((const uint8_t *)text.data)[i];
        LEVIN_TRY(ids->write(ids->context, &id, sizeof id, error));
    }
    return LEVIN_OK;
}

static levin_status decode(void *self, const int32_t *ids, int64_t count, const levin_sink *text,
                           levin_error *error)
{
    (void)self;
    for (int64_t i = 0; i < count; i++) {
        const uint8_t byte = (uint8_t)ids[i];
        if (ids[i] == byte)
            LEVIN_TRY(text->write(text->context, &byte, 1, error));
    }
    return LEVIN_OK;
}

static const levin_tokenizer table = {
    .struct_size = sizeof table, .open = open_tokenizer, .encode = encode, .decode = decode};

static const levin_plugin plugin = {.struct_size = sizeof plugin, .table = &table};

LEVIN_PLUGIN(plugin, LEVIN_KIND_TOKENIZER, "@NAME@", "", "0.1", 0, "A token for each byte");
