/* PNG, through libpng. Alpha, gamma and colour profiles are ignored, and a sample of 16 bits keeps
 * its high byte. Decoding stops after the last row that is wanted, so the checksums are verified
 * beforehand. */
#include "plugins/data/images/format.h"
#include "sdk/support/buffer.h"

#include <png.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

/* A chunk is its data's size, its type, its data and a checksum. */
enum { SIGNATURE_BYTES = 8, CHUNK_PREFIX = 8, CHUNK_OVERHEAD = 12, HEADER_BYTES = 13 };

typedef struct png_reader {
    png_structp state;
    png_infop info;
    levin_bytes rest;
    bool lacks_memory;
    levin_status status;
    levin_error *error;
} png_reader;

static void on_error(png_structp state, png_const_charp cause)
{
    png_reader *self = png_get_error_ptr(state);
    self->status = levin_fail(self->error, LEVIN_INVALID, "%s", cause);
    png_longjmp(state, 1);
}

static void on_warning(png_structp state, png_const_charp cause)
{
    (void)state, (void)cause;
}

/* libpng's errors have no codes, and a lack of memory must not pass for a broken file. */
static png_voidp allocate(png_structp state, png_alloc_size_t size)
{
    void *memory = malloc(size);
    ((png_reader *)png_get_mem_ptr(state))->lacks_memory |= !memory;
    return memory;
}

static void read_bytes(png_structp state, png_bytep to, size_t size)
{
    levin_bytes *rest = png_get_io_ptr(state);
    if (size > rest->size)
        png_error(state, CUT_SHORT);
    memcpy(to, rest->data, size);
    *rest = (levin_bytes){(const char *)rest->data + size, rest->size - size};
}

static void read_pixels(png_reader *self, region *area, scratch *pixels)
{
    png_structp state = self->state;
    png_set_read_fn(state, &self->rest, read_bytes);
    png_set_keep_unknown_chunks(state, PNG_HANDLE_CHUNK_NEVER, NULL, -1);
    png_set_crc_action(state, PNG_CRC_QUIET_USE, PNG_CRC_QUIET_USE);
    png_read_info(state, self->info);
    png_set_expand(state);
    png_set_strip_16(state);
    png_set_gray_to_rgb(state);
    png_set_filler(state, 0, PNG_FILLER_AFTER);
    const int passes = png_set_interlace_handling(state);
    png_read_update_info(state, self->info);
    *area =
        (region){0, 0, png_get_image_width(state, self->info),
                 passes > 1 ? png_get_image_height(state, self->info) : area->top + area->height};
    uint8_t *rows = scratch_reserve(pixels, area->width * area->height * PIXEL_BYTES);
    self->lacks_memory |= !rows;
    for (int pass = 0; rows && pass < passes; pass++)
        for (int64_t y = 0; y < area->height; y++)
            png_read_row(state, rows + y * area->width * PIXEL_BYTES, NULL);
}

static void read_or_jump(png_reader *self, region *area, scratch *pixels)
{
    if (!setjmp(png_jmpbuf(self->state)))
        read_pixels(self, area, pixels);
}

static levin_status decode(levin_bytes file, region *area, scratch *pixels, levin_error *error)
{
    png_reader reader = {.rest = file, .error = error};
    reader.state = png_create_read_struct_2(PNG_LIBPNG_VER_STRING, &reader, on_error, on_warning,
                                            &reader, allocate, NULL);
    reader.info = png_create_info_struct(reader.state);
    if (reader.info)
        read_or_jump(&reader, area, pixels);
    reader.lacks_memory |= !reader.info;
    png_destroy_read_struct(&reader.state, &reader.info, NULL);
    return reader.lacks_memory ? out_of_memory(error) : reader.status;
}

static levin_status read_chunk(const uint8_t *type, levin_bytes data, image_header *header,
                               levin_error *error)
{
    static const char xmp_keyword[] = "XML:com.adobe.xmp";
    const uint8_t *bytes = data.data;
    const bool is_critical = !(type[0] & 0x20);
    if (is_critical && crc32(0, type, (uInt)data.size + 4) != big_endian(bytes + data.size, 4))
        return levin_fail(error, LEVIN_INVALID, "a checksum is wrong");
    if (!header->width && memcmp(type, "IHDR", 4) == 0 && data.size == HEADER_BYTES) {
        header->width = big_endian(bytes, 4);
        header->height = big_endian(bytes + 4, 4);
    }
    if (memcmp(type, "eXIf", 4) == 0)
        header->exif = data;
    if (memcmp(type, "iTXt", 4) == 0 && data.size > sizeof xmp_keyword &&
        memcmp(bytes, xmp_keyword, sizeof xmp_keyword) == 0)
        header->xmp = data;
    return LEVIN_OK;
}

/* Metadata may follow the pixels, where libpng would find it only after decoding them. */
static levin_status read_header(levin_bytes file, image_header *header, levin_error *error)
{
    const uint8_t *bytes = file.data;
    for (uint64_t at = SIGNATURE_BYTES; at + CHUNK_OVERHEAD <= file.size;) {
        const uint8_t *type = bytes + at + 4;
        const levin_bytes data = {bytes + at + CHUNK_PREFIX, big_endian(bytes + at, 4)};
        if (memcmp(type, "IEND", 4) == 0)
            return LEVIN_OK;
        at += CHUNK_OVERHEAD + data.size;
        if (at <= file.size)
            LEVIN_TRY(read_chunk(type, data, header, error));
    }
    return levin_fail(error, LEVIN_INVALID, CUT_SHORT);
}

const image_format png_format = {"PNG", read_header, decode};
