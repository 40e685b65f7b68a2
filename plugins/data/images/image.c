#include "plugins/data/images/format.h"
#include "sdk/support/buffer.h"
#include "sdk/support/files.h"

#include <inttypes.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* How the upright image lies in the stored one, by EXIF orientation: its axes are swapped, and then
 * the stored x or y runs backwards. */
static const struct turn {
    bool swaps, mirrors_x, mirrors_y;
} TURNS[] = {[1] = {0, 0, 0}, [2] = {0, 1, 0}, [3] = {0, 1, 1}, [4] = {0, 0, 1},
             [5] = {1, 0, 0}, [6] = {1, 0, 1}, [7] = {1, 1, 1}, [8] = {1, 1, 0}};

/* Those without a format are what else is often saved under a name such as .jpg. */
static const struct signature {
    size_t offset;
    const char *bytes;
    const image_format *format;
    const char *other;
} SIGNATURES[] = {
    {0, "\xff\xd8\xff", &jpeg_format},
    {0, "\x89PNG\r\n\x1a\n", &png_format},
    {8, "WEBP", &webp_format},
    {0, "GIF8", NULL, "a GIF image"},
    {0, "BM", NULL, "a BMP image"},
    {0, "II*", NULL, "a TIFF image"},
    {0, "MM", NULL, "a TIFF image"},
    {4, "ftyp", NULL, "a HEIC or AVIF image, or a video"},
    {0, "<", NULL, "a web page or other markup"},
    {0, "version https://git-lfs", NULL, "a Git LFS pointer"},
};

void *scratch_reserve(scratch *self, int64_t size)
{
    if (!self->data || (size_t)size > self->size) {
        free(self->data);
        *self = (scratch){malloc((size_t)size + 1), (size_t)size};
    }
    return self->data;
}

static levin_status read_contents(image *self, int descriptor, uint64_t size, levin_error *error)
{
    if (size == 0)
        return levin_fail(error, LEVIN_INVALID, "%s is empty.", self->path);
    if (size > IMAGE_MAX_FILE)
        return levin_fail(error, LEVIN_INVALID, "%s is larger than an image's limit of %d MiB.",
                          self->path, IMAGE_MAX_FILE >> 20);
    if (!scratch_reserve(&self->contents, (int64_t)size))
        return out_of_memory(error);
    self->file = (levin_bytes){self->contents.data, size};
    return file_read(descriptor, self->path, 0, self->contents.data, size, error);
}

static levin_status find_format(image *self, levin_error *error)
{
    for (const struct signature *at = SIGNATURES; at < SIGNATURES + LEVIN_COUNT(SIGNATURES); at++) {
        const size_t length = strlen(at->bytes);
        if (self->file.size < at->offset + length ||
            memcmp((const char *)self->file.data + at->offset, at->bytes, length) != 0)
            continue;
        self->format = at->format;
        return at->format ? LEVIN_OK
                          : levin_fail(error, LEVIN_INVALID, "%s is %s, not JPEG, PNG or WebP.",
                                       self->path, at->other);
    }
    return levin_fail(error, LEVIN_INVALID, "%s is not a JPEG, PNG or WebP image.", self->path);
}

/* Completes a format's message. */
static levin_status name_file(const image *self, levin_status status, levin_error *error)
{
    if (status != LEVIN_INVALID)
        return status;
    const levin_error cause = *error;
    return levin_fail(error, status, "%.600s is a broken %s image: %.200s.", self->path,
                      self->format->name, cause.message);
}

levin_status image_open(image *self, const char *path, int64_t max_pixels, levin_error *error)
{
    int descriptor = -1;
    uint64_t size = 0;
    self->path = path;
    LEVIN_TRY(file_open(path, &descriptor, &size, error));
    const levin_status status = read_contents(self, descriptor, size, error);
    close(descriptor);
    LEVIN_TRY(status);
    LEVIN_TRY(find_format(self, error));
    image_header header = {0};
    LEVIN_TRY(name_file(self, self->format->read_header(self->file, &header, error), error));
    if (header.width < 1 || header.height < 1 || header.width > IMAGE_MAX_SIDE ||
        header.height > IMAGE_MAX_SIDE || header.width * header.height > max_pixels)
        return levin_fail(error, LEVIN_INVALID,
                          "%.600s has %" PRId64 " by %" PRId64 " pixels. The limits are %" PRId64
                          " in all (--data.max-pixels), and 1 to %d on a side.",
                          path, header.width, header.height, max_pixels, IMAGE_MAX_SIDE);
    self->orientation = header_orientation(&header);
    self->width = TURNS[self->orientation].swaps ? header.height : header.width;
    self->height = TURNS[self->orientation].swaps ? header.width : header.height;
    return LEVIN_OK;
}

static region transposed(region area)
{
    return (region){area.top, area.left, area.height, area.width};
}

levin_status image_decode(image *self, region wanted, pixel_view *view, levin_error *error)
{
    const struct turn turn = TURNS[self->orientation];
    const region upright = {0, 0, self->width, self->height};
    const region whole = turn.swaps ? transposed(upright) : upright;
    region stored = turn.swaps ? transposed(wanted) : wanted;
    stored.left = turn.mirrors_x ? whole.width - stored.left - stored.width : stored.left;
    stored.top = turn.mirrors_y ? whole.height - stored.top - stored.height : stored.top;
    region decoded = stored;
    LEVIN_TRY(
        name_file(self, self->format->decode(self->file, &decoded, &self->pixels, error), error));

    const int64_t row = decoded.width * PIXEL_BYTES;
    const int64_t x = stored.left - decoded.left + (turn.mirrors_x ? stored.width - 1 : 0);
    const int64_t y = stored.top - decoded.top + (turn.mirrors_y ? stored.height - 1 : 0);
    const int64_t across = turn.mirrors_x ? -PIXEL_BYTES : PIXEL_BYTES;
    const int64_t down = turn.mirrors_y ? -row : row;
    *view = (pixel_view){(uint8_t *)self->pixels.data + y * row + x * PIXEL_BYTES,
                         turn.swaps ? down : across, turn.swaps ? across : down};
    return LEVIN_OK;
}

void image_free(image *self)
{
    free(self->contents.data);
    free(self->pixels.data);
}
