/* The options of the transform. One that has no value takes the pretrained model's, or else that of
 * torchvision's ImageNet recipe, and is then set, so that checkpoints and exports record it. */
#ifndef LEVIN_DATA_IMAGES_SETTINGS_H
#define LEVIN_DATA_IMAGES_SETTINGS_H

#include "plugins/data/images/transform.h"

#include <levin/host.h>

/* The pretrained model is the folder of --init-weights, or else of --model. `*augment` gets the
 * AUGMENT_* of training. */
levin_status settings_resolve(const levin_host *host, transform *result, uint32_t *augment,
                              levin_error *error);

#endif
