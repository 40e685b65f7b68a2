/* JPEG, through libjpeg-turbo, which skips the inverse DCT and the colour conversion outside the
 * region that is wanted. As in Pillow, damage that the library can decode past is no error. */
#include "plugins/data/images/format.h"
#include "sdk/support/buffer.h"
#include "sdk/support/integers.h"

#include <jpeglib.h>

#include <jerror.h>
#include <setjmp.h>
#include <stdbool.h>
#include <string.h>

enum {
    MARKER_APP1 = 0xe1,
    MARKER_SCAN = 0xda,
    MAX_SCANS = 500, /* Each scan of a progressive file costs a pass over the whole image. */
    /* Chroma is interpolated from its neighbours, so pixels this near a cut edge may differ. */
    MARGIN = 4
};

typedef struct jpeg_reader {
    struct jpeg_decompress_struct state;
    struct jpeg_error_mgr handlers;
    struct jpeg_progress_mgr progress;
    jmp_buf failed;
    levin_status status;
    levin_error *error;
} jpeg_reader;

static void give_up(j_common_ptr state, levin_status status, const char *cause)
{
    jpeg_reader *self = (jpeg_reader *)state;
    self->status = levin_fail(self->error, status, "%s", cause);
    longjmp(self->failed, 1);
}

static void on_error(j_common_ptr state)
{
    char cause[JMSG_LENGTH_MAX];
    state->err->format_message(state, cause);
    if (state->err->msg_code == JERR_OUT_OF_MEMORY)
        give_up(state, LEVIN_NO_MEMORY, "out of memory.");
    give_up(state, LEVIN_INVALID, cause);
}

static void on_message(j_common_ptr state, int level)
{
    if (level < 0 && state->err->msg_code == JWRN_JPEG_EOF)
        give_up(state, LEVIN_INVALID, CUT_SHORT);
}

static void on_progress(j_common_ptr state)
{
    if (((jpeg_reader *)state)->state.input_scan_number > MAX_SCANS)
        give_up(state, LEVIN_INVALID, "it has more than 500 scans");
}

/* Photoshop stores the inks inverted, and Pillow takes every file to follow it. */
static void convert_cmyk(uint8_t *pixels, int64_t count)
{
    for (uint8_t *pixel = pixels; pixel < pixels + count * PIXEL_BYTES; pixel += PIXEL_BYTES)
        for (int channel = 0; channel < 3; channel++) {
            const int ink = (255 - pixel[channel]) * pixel[3] + 128;
            pixel[channel] = (uint8_t)(pixel[3] - ((ink + (ink >> 8)) >> 8));
        }
}

static bool has_end_marker(levin_bytes file)
{
    return memcmp((const char *)file.data + file.size - 2, "\xff\xd9", 2) == 0;
}

static void read_region(jpeg_reader *self, levin_bytes file, region *area, scratch *pixels)
{
    struct jpeg_decompress_struct *state = &self->state;
    const bool is_cmyk = state->num_components == 4;
    state->out_color_space = is_cmyk ? JCS_CMYK : JCS_EXT_RGBX;
    jpeg_start_decompress(state);
    JDIMENSION left = (JDIMENSION)max_i64(0, area->left - MARGIN);
    JDIMENSION width =
        (JDIMENSION)min_i64(state->image_width, area->left + area->width + MARGIN) - left;
    jpeg_crop_scanline(state, &left, &width);
    *area = (region){left, area->top, width, area->height};
    uint8_t *rows = scratch_reserve(pixels, width * (area->height + 1) * PIXEL_BYTES);
    if (!rows)
        give_up((j_common_ptr)state, LEVIN_NO_MEMORY, "out of memory.");
    jpeg_skip_scanlines(state, (JDIMENSION)area->top);
    /* A file that may be cut short is read to its last row, into the spare one. */
    const int64_t end = has_end_marker(file) ? area->top + area->height : state->output_height;
    while (state->output_scanline < end) {
        JSAMPROW row =
            rows + min_i64(state->output_scanline - area->top, area->height) * width * PIXEL_BYTES;
        jpeg_read_scanlines(state, &row, 1);
    }
    if (is_cmyk)
        convert_cmyk(rows, area->width * area->height);
}

/* Without `pixels`, sets `area` to the whole image. */
static void read_or_jump(jpeg_reader *self, levin_bytes file, region *area, scratch *pixels)
{
    if (setjmp(self->failed))
        return;
    jpeg_create_decompress(&self->state);
    self->state.progress = &self->progress;
    jpeg_mem_src(&self->state, file.data, file.size);
    jpeg_read_header(&self->state, TRUE);
    if (pixels)
        read_region(self, file, area, pixels);
    else
        *area = (region){0, 0, self->state.image_width, self->state.image_height};
}

static levin_status decode(levin_bytes file, region *area, scratch *pixels, levin_error *error)
{
    jpeg_reader reader = {.progress = {on_progress}, .error = error};
    reader.state.err = jpeg_std_error(&reader.handlers);
    reader.handlers.error_exit = on_error;
    reader.handlers.emit_message = on_message;
    read_or_jump(&reader, file, area, pixels);
    jpeg_destroy_decompress(&reader.state);
    return reader.status;
}

static bool starts_with(levin_bytes segment, const char *text)
{
    return segment.size > strlen(text) && memcmp(segment.data, text, strlen(text) + 1) == 0;
}

/* A segment is 0xff, its marker, and a size that counts its own two bytes. */
static void find_metadata(levin_bytes file, image_header *header)
{
    const uint8_t *bytes = file.data;
    for (uint64_t at = 2; at + 4 <= file.size;) {
        if (bytes[at] != 0xff || bytes[at + 1] == 0xff) {
            at++;
            continue;
        }
        const uint32_t size = big_endian(bytes + at + 2, 2);
        if (bytes[at + 1] == MARKER_SCAN || size < 2 || at + 2 + size > file.size)
            return;
        const levin_bytes segment = {bytes + at + 4, bytes[at + 1] == MARKER_APP1 ? size - 2 : 0};
        if (!header->exif.size && starts_with(segment, "Exif"))
            header->exif = segment;
        if (starts_with(segment, "http://ns.adobe.com/xap/1.0/"))
            header->xmp = segment;
        at += 2 + size;
    }
}

static levin_status read_header(levin_bytes file, image_header *header, levin_error *error)
{
    region whole = {0};
    LEVIN_TRY(decode(file, &whole, NULL, error));
    header->width = whole.width;
    header->height = whole.height;
    find_metadata(file, header);
    return LEVIN_OK;
}

const image_format jpeg_format = {"JPEG", read_header, decode};
