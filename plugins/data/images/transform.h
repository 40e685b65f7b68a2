/* Turns an image file into a model's input, as these transforms of torchvision do:
 *
 *   Grayscale(), for one channel;
 *   RandomResizedCrop(size), or else Resize(floor(size / crop_pct)) and CenterCrop(size);
 *   RandomHorizontalFlip(), if asked for; ToTensor(); Normalize(mean, std). */
#ifndef LEVIN_DATA_IMAGES_TRANSFORM_H
#define LEVIN_DATA_IMAGES_TRANSFORM_H

#include "plugins/data/images/resize.h"

enum { COLOURS = 3 };
enum { AUGMENT_CROP = 1, AUGMENT_FLIP = 2 };

typedef struct transform {
    int64_t channels, size, max_pixels;
    double crop_pct;
    double crop_scale; /* The least share of the area that a random crop takes. */
    resize_filter filter;
    float normalised[COLOURS][256]; /* By a channel's byte. */
} transform;

/* One thread's memory. Starts zeroed. */
typedef struct transform_state {
    image source;
    resizer resizer;
} transform_state;

/* Writes [channels, size, size] floats. `augment` is AUGMENT_*, and `key` decides all that is
 * random. */
levin_status transform_apply(const transform *self, transform_state *state, const char *path,
                             uint32_t augment, uint64_t key, float *input, levin_error *error);
void transform_state_free(transform_state *state);

#endif
