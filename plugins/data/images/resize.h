/* Resizes an image to the very bytes that Pillow's `Image.resize` gives.
 *
 * Each axis is a convolution with a filter that widens with the reduction, so nothing aliases.
 * Rows are resized first and rounded to bytes, and then columns. Weights have 22 fractional bits.
 * Only a window of the resized image is computed, so a crop after the resize costs nothing. */
#ifndef LEVIN_DATA_IMAGES_RESIZE_H
#define LEVIN_DATA_IMAGES_RESIZE_H

#include "plugins/data/images/image.h"

typedef enum resize_filter { FILTER_BILINEAR, FILTER_BICUBIC } resize_filter;

/* `source` pixels become `resized` ones, of which `count` from `first` on are wanted. */
typedef struct axis_window {
    int64_t source, resized, first, count;
} axis_window;

/* Output pixel i is the weighted sum of `taps` source pixels from `first + starts[i]` on. */
typedef struct axis_weights {
    int64_t first, span; /* The source pixels that any output needs. */
    int64_t count, taps;
    int32_t *starts, *weights;
    scratch memory;
} axis_weights;

/* Starts zeroed, and may resize one image after another. */
typedef struct resizer {
    axis_weights x, y;
    scratch work;
} resizer;

/* Computes the weights, and gives the region of the source that they read. */
levin_status resizer_plan(resizer *self, resize_filter filter, axis_window x, axis_window y,
                          region *needed, levin_error *error);
/* Resizes a view of that region. `*pixels` are the window's rows, until the next call. */
levin_status resizer_run(resizer *self, pixel_view source, const uint8_t **pixels,
                         levin_error *error);
void resizer_free(resizer *self);

#endif
