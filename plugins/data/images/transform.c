#include "plugins/data/images/transform.h"

#include "sdk/support/integers.h"

#include <levin/random.h>
#include <math.h>
#include <stdbool.h>

/* Positions in a sample's random numbers. Resumed runs depend on them. */
enum { DRAW_FLIP, DRAW_LEFT, DRAW_TOP, DRAW_SHAPES };
enum { CROP_ATTEMPTS = 10 };
#define MAX_ASPECT (4.0 / 3)

static double draw_between(uint64_t key, uint64_t position, double low, double high)
{
    return low + (high - low) * levin_random_uniform(key, position);
}

static int64_t draw_up_to(uint64_t key, uint64_t position, int64_t highest)
{
    return (int64_t)(levin_random(key, position) % (uint64_t)(highest + 1));
}

/* The area is uniform, and the aspect ratio log-uniform. If no attempt fits, the crop is the
 * largest central one of an allowed ratio. */
static region random_crop(const image *source, double least_share, uint64_t key)
{
    const double whole = (double)(source->width * source->height);
    for (uint64_t attempt = 0; attempt < CROP_ATTEMPTS; attempt++) {
        const uint64_t position = DRAW_SHAPES + 2 * attempt;
        const double area = whole * draw_between(key, position, least_share, 1);
        const double aspect = pow(MAX_ASPECT, draw_between(key, position + 1, -1, 1));
        const int64_t width = llrint(sqrt(area * aspect)), height = llrint(sqrt(area / aspect));
        if (width > 0 && width <= source->width && height > 0 && height <= source->height)
            return (region){draw_up_to(key, DRAW_LEFT, source->width - width),
                            draw_up_to(key, DRAW_TOP, source->height - height), width, height};
    }
    const int64_t width = min_i64(source->width, llrint((double)source->height * MAX_ASPECT));
    const int64_t height = min_i64(source->height, llrint((double)source->width * MAX_ASPECT));
    return (region){(source->width - width) / 2, (source->height - height) / 2, width, height};
}

/* torchvision rounds the resized length down, and a margin's half to even. */
static axis_window central_window(const transform *self, int64_t length, int64_t shorter)
{
    const int64_t resized = (int64_t)((double)self->size / self->crop_pct) * length / shorter;
    return (axis_window){length, resized, llrint((double)(resized - self->size) / 2), self->size};
}

/* Pillow's conversion to mode L, into the first channel. */
static void make_grey(pixel_view view, region area)
{
    for (int64_t y = 0; y < area.height; y++)
        for (int64_t x = 0; x < area.width; x++) {
            uint8_t *rgb = view.origin + x * view.x_step + y * view.y_step;
            rgb[0] = (uint8_t)((rgb[0] * 19595 + rgb[1] * 38470 + rgb[2] * 7471 + 0x8000) >> 16);
        }
}

static void normalise(const transform *self, const uint8_t *pixels, bool flips, float *input)
{
    const int64_t size = self->size, step = flips ? -PIXEL_BYTES : PIXEL_BYTES;
    for (int64_t y = 0; y < size; y++) {
        const uint8_t *row = pixels + (y * size + (flips ? size - 1 : 0)) * PIXEL_BYTES;
        for (int64_t channel = 0; channel < self->channels; channel++)
            for (int64_t x = 0; x < size; x++)
                input[(channel * size + y) * size + x] =
                    self->normalised[channel][row[x * step + channel]];
    }
}

levin_status transform_apply(const transform *self, transform_state *state, const char *path,
                             uint32_t augment, uint64_t key, float *input, levin_error *error)
{
    image *source = &state->source;
    LEVIN_TRY(image_open(source, path, self->max_pixels, error));
    const int64_t shorter = min_i64(source->width, source->height);
    axis_window x = central_window(self, source->width, shorter);
    axis_window y = central_window(self, source->height, shorter);
    region crop = {0}, needed = {0};
    if (augment & AUGMENT_CROP) {
        crop = random_crop(source, self->crop_scale, key);
        x = (axis_window){crop.width, self->size, 0, self->size};
        y = (axis_window){crop.height, self->size, 0, self->size};
    }
    LEVIN_TRY(resizer_plan(&state->resizer, self->filter, x, y, &needed, error));
    needed.left += crop.left;
    needed.top += crop.top;
    pixel_view view = {0};
    const uint8_t *pixels = NULL;
    LEVIN_TRY(image_decode(source, needed, &view, error));
    if (self->channels == 1)
        make_grey(view, needed);
    LEVIN_TRY(resizer_run(&state->resizer, view, &pixels, error));
    normalise(self, pixels, augment & AUGMENT_FLIP && draw_up_to(key, DRAW_FLIP, 1), input);
    return LEVIN_OK;
}

void transform_state_free(transform_state *state)
{
    image_free(&state->source);
    resizer_free(&state->resizer);
}
