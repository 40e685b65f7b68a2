/* The generated text, as printable UTF-8. Bytes may come in any pieces, and are passed on a whole
 * character at a time. Invalid bytes and control codes become U+FFFD. */
#ifndef LEVIN_CORE_TRANSCRIPT_H
#define LEVIN_CORE_TRANSCRIPT_H

#include "sdk/support/buffer.h"

#include <stdbool.h>

/* Starts zeroed, but for the first two members. */
typedef struct transcript {
    buffer *text;
    bool prints;    /* The text also goes to standard output, as it grows. */
    buffer pending; /* The start of a character. */
} transcript;

levin_status transcript_add(transcript *self, const void *bytes, size_t size, levin_error *error);
/* Passes on what is pending, and ends the printed line. */
levin_status transcript_finish(transcript *self, levin_error *error);

#endif
