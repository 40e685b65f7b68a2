/* What image.c needs of a file format. An error's message is only the cause. */
#ifndef LEVIN_DATA_IMAGES_FORMAT_H
#define LEVIN_DATA_IMAGES_FORMAT_H

#include "plugins/data/images/image.h"

/* Starts zeroed. */
typedef struct image_header {
    int64_t width, height; /* As stored. */
    levin_bytes exif, xmp; /* Within the file; empty if it has none. */
} image_header;

typedef struct image_format {
    const char *name;
    levin_status (*read_header)(levin_bytes file, image_header *header, levin_error *error);
    /* Decodes a region of the stored image, and widens `area` to what it has put in `pixels`: that
     * many rows, with no gap between them. A file that is cut short fails for any region. */
    levin_status (*decode)(levin_bytes file, region *area, scratch *pixels, levin_error *error);
} image_format;

extern const image_format jpeg_format, png_format, webp_format;

/* Returns the orientation, from 1 to 8, that the EXIF data or else the XMP data gives; or 1. */
int32_t header_orientation(const image_header *header);

static inline uint32_t big_endian(const uint8_t *bytes, int count)
{
    uint32_t value = 0;
    for (int i = 0; i < count; i++)
        value = value << 8 | bytes[i];
    return value;
}

#define CUT_SHORT "it is cut short"

#endif
