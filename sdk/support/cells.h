/* Formats CSV cells: quoted where needed, locale-independent, and never a spreadsheet formula. */
#ifndef LEVIN_SUPPORT_CELLS_H
#define LEVIN_SUPPORT_CELLS_H

#include "sdk/support/buffer.h"

/* Appends text, in quotes if it needs them. Text that a spreadsheet would run as a formula gets an
 * apostrophe in front; a plain number such as -1 stays as it is. */
levin_status cell_append_text(buffer *row, const char *text, levin_error *error);
/* Appends a number with at most `digits` significant digits, and a point in any locale. */
levin_status cell_append_number(buffer *row, double value, int digits, levin_error *error);

#endif
