/* Rewrites of UTF-8 text, a character at a time. Each appends to `to`, and takes valid text. */
#ifndef LEVIN_TOKENIZER_UNICODE_H
#define LEVIN_TOKENIZER_UNICODE_H

#include "sdk/support/buffer.h"

#include <stdbool.h>
#include <utf8proc.h>

/* Fails with the offset of the first byte that is not UTF-8. */
levin_status unicode_check(levin_bytes text, levin_error *error);
/* The character that starts at `offset`, or -1 at the text's end. */
int32_t unicode_at(levin_bytes text, size_t offset);
/* The offset of the character that ends at `offset`, which is above 0. */
size_t unicode_back(levin_bytes text, size_t offset);
bool unicode_is_space(int32_t character);
bool unicode_is_word(int32_t character);

/* `form` is UTF8PROC_COMPOSE or UTF8PROC_DECOMPOSE, perhaps with UTF8PROC_COMPAT. */
levin_status unicode_normalize(levin_bytes text, int form, buffer *to, levin_error *error);
levin_status unicode_lowercase(levin_bytes text, buffer *to, levin_error *error);

/* Byte-level BPE spells each byte as a printable character: itself if it is one in Latin-1, and
 * else the next from U+0100. */
levin_status byte_level_spell(levin_bytes text, buffer *to, levin_error *error);
/* The inverse. Text with a character that spells no byte is appended as it is. */
levin_status byte_level_read(levin_bytes text, buffer *to, levin_error *error);

#endif
