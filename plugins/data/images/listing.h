/* The images of one part, in memory that the ranks of a machine share.
 *
 * Shared memory has its size before it is filled, and only walking the folder finds that. So one
 * rank walks as it fills a small summary, and then copies its list into a second region. */
#ifndef LEVIN_DATA_IMAGES_LISTING_H
#define LEVIN_DATA_IMAGES_LISTING_H

#include "plugins/data/common/source.h"
#include "plugins/data/images/walk.h"

/* The arrays of `file_list`. Its memory lives as long as the plugin. */
typedef struct listing {
    const image_file *files;
    const uint64_t *folders;
    const char *names;
    int64_t file_count, folder_count;
    uint64_t fingerprint; /* Of all names, and of the start of a few files. */
} listing;

levin_status listing_open(listing *self, data_source *source, const char *root,
                          const levin_data_request *request, levin_error *error);

#endif
