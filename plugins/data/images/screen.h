/* --data.skip-broken: decodes every image once, on all of the machine's threads. */
#ifndef LEVIN_DATA_IMAGES_SCREEN_H
#define LEVIN_DATA_IMAGES_SCREEN_H

#include "plugins/data/images/walk.h"

/* Drops the files that cannot be decoded, with a warning that counts them and names the first. */
levin_status screen_images(const levin_host *host, const char *root, file_list *list,
                           levin_error *error);

#endif
