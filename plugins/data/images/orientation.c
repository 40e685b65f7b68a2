/* Finds the orientation in an image's metadata. Metadata that is damaged counts as absent. */
#include "plugins/data/images/format.h"

#include <stdbool.h>
#include <string.h>

enum { TAG_ORIENTATION = 0x112, TYPE_LONG = 4, ENTRY_BYTES = 12, ABSENT = -1 };

/* EXIF data is a TIFF file. */
typedef struct tiff {
    const uint8_t *data;
    uint64_t size;
    bool is_big_endian;
} tiff;

/* Returns 0 beyond the end. */
static uint32_t number_at(const tiff *self, uint64_t offset, int bytes)
{
    if (offset + (uint64_t)bytes > self->size)
        return 0;
    const uint32_t value = big_endian(self->data + offset, bytes);
    return self->is_big_endian ? value : __builtin_bswap32(value) >> (32 - 8 * bytes);
}

static int64_t from_exif(levin_bytes exif)
{
    static const char prefix[6] = "Exif\0";
    tiff file = {exif.data, exif.size};
    while (file.size >= sizeof prefix && memcmp(file.data, prefix, sizeof prefix) == 0)
        file = (tiff){file.data + sizeof prefix, file.size - sizeof prefix};
    file.is_big_endian = file.size > 0 && file.data[0] == 'M';
    if (number_at(&file, 2, 2) != 42)
        return ABSENT;
    const uint64_t directory = number_at(&file, 4, 4);
    for (uint64_t i = 0; i < number_at(&file, directory, 2); i++) {
        const uint64_t entry = directory + 2 + i * ENTRY_BYTES;
        if (number_at(&file, entry, 2) == TAG_ORIENTATION)
            return number_at(&file, entry + 8, number_at(&file, entry + 2, 2) == TYPE_LONG ? 4 : 2);
    }
    return ABSENT;
}

static int64_t from_xmp(levin_bytes xmp)
{
    static const char *const forms[] = {"tiff:Orientation=\"", "tiff:Orientation>"};
    for (size_t i = 0; xmp.size > 0 && i < LEVIN_COUNT(forms); i++) {
        const char *found = memmem(xmp.data, xmp.size - 1, forms[i], strlen(forms[i]));
        if (found)
            return found[strlen(forms[i])] - '0';
    }
    return ABSENT;
}

int32_t header_orientation(const image_header *header)
{
    int64_t value = from_exif(header->exif);
    if (value == ABSENT)
        value = from_xmp(header->xmp);
    return value >= 1 && value <= 8 ? (int32_t)value : 1;
}
