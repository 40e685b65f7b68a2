/* Text files in the encodings that editors and spreadsheets save. */
#ifndef LEVIN_DATA_UNICODE_H
#define LEVIN_DATA_UNICODE_H

#include "plugins/data/common/source.h"

/* Drops a byte-order mark, and returns the encoding that it stands for: NULL for UTF-8 or none. */
const char *unicode_take_mark(levin_bytes *text);
/* The encoding of text without a mark: NULL for UTF-8, UTF-16 if its first characters say so, and
 * otherwise `legacy`. */
const char *unicode_guess(levin_bytes text, const char *legacy);
/* Replaces the text with UTF-8, in memory that the ranks share. */
levin_status unicode_convert(source *owner, const char *path, const char *encoding,
                             levin_bytes *text, levin_error *error);

#endif
