/* The settings of a ResNet, from the plugin's options and the config.json of `timm`. */
#ifndef LEVIN_RESNET_CONFIG_H
#define LEVIN_RESNET_CONFIG_H

#include "plugins/models/common/classifier.h"

enum { RESNET_STAGES = 4, RESNET_EXPANSION = 4 };

typedef struct resnet {
    classifier base;
    int64_t depth, input_channels;
    int64_t blocks[RESNET_STAGES], channels[RESNET_STAGES];
    double dropout;
} resnet;

/* Such a block has three layers, and RESNET_EXPANSION times its inner channels as outputs. */
static inline bool resnet_has_bottlenecks(const resnet *self)
{
    return self->depth >= 50;
}

levin_status resnet_create(const levin_host *host, void **self, levin_error *error);
/* Fills in the settings for images of that shape, [C,H,W], once a checkpoint has had its say. */
levin_status resnet_configure(resnet *self, const int64_t *image, levin_error *error);

const char *resnet_import_name(void *self, const char *name);
levin_status resnet_export_folder(void *self, const char *folder, levin_error *error);

#endif
