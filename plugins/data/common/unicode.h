/* Converts text files to UTF-8, through iconv. */
#ifndef LEVIN_DATA_UNICODE_H
#define LEVIN_DATA_UNICODE_H

#include "plugins/data/common/source.h"

/* Drops a byte-order mark, and returns the encoding that it stands for: NULL for UTF-8 or none. */
const char *unicode_strip_bom(levin_bytes *text);
/* The size of the longest start of the text that is valid UTF-8. */
uint64_t unicode_valid_size(levin_bytes text);
/* Returns the encoding of text that has no byte-order mark: UTF-16 if every other byte at its
 * start is zero, NULL if it is valid UTF-8, and otherwise `fallback`. */
const char *unicode_detect(levin_bytes text, const char *fallback);
/* Replaces the text with UTF-8, in memory that the ranks share. */
levin_status unicode_convert(data_source *source, const char *path, const char *encoding,
                             levin_bytes *text, levin_error *error);

#endif
