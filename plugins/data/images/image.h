/* Reads an image file as Pillow's `exif_transpose(Image.open(path)).convert("RGB")` does.
 *
 * `image_open` reads the file and its header. `image_decode` then decodes at least the region that
 * is wanted, and returns a view of it whose steps undo the EXIF orientation, so no pixel is moved
 * to turn the picture. The format is known by the file's first bytes, whatever its name. */
#ifndef LEVIN_DATA_IMAGES_IMAGE_H
#define LEVIN_DATA_IMAGES_IMAGE_H

#include <levin/types.h>

#define IMAGE_MAX_FILE (1 << 30)
#define IMAGE_MAX_SIDE 1000000

/* A pixel is red, green, blue and a byte of no meaning. */
enum { PIXEL_BYTES = 4 };

typedef struct region {
    int64_t left, top, width, height;
} region;

/* Pixel (x, y) is at `origin + x * x_step + y * y_step`. */
typedef struct pixel_view {
    uint8_t *origin;
    int64_t x_step, y_step;
} pixel_view;

/* Memory that is used again for the next image. Starts zeroed. */
typedef struct scratch {
    void *data;
    size_t size;
} scratch;

/* Returns at least `size` bytes, whose content is undefined; or NULL. */
void *scratch_reserve(scratch *self, int64_t size);

/* Starts zeroed, and may open one file after another. */
typedef struct image {
    int64_t width, height; /* Once it is upright. */
    const char *path;
    const struct image_format *format;
    levin_bytes file;
    int32_t orientation;
    scratch contents, pixels;
} image;

/* A file that is broken or past a limit is LEVIN_INVALID in both, with its path in the message. */
levin_status image_open(image *self, const char *path, int64_t max_pixels, levin_error *error);
/* The view's pixel (0, 0) is the region's first. It lasts until the next call. */
levin_status image_decode(image *self, region wanted, pixel_view *view, levin_error *error);
void image_free(image *self);

#endif
