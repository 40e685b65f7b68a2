/* A list of names for a message, such as "x, y, mask". */
#ifndef LEVIN_SUPPORT_COMMA_LIST_H
#define LEVIN_SUPPORT_COMMA_LIST_H

#include <stdio.h>
#include <string.h>

/* Appends to the string in `list`, an array of `size` bytes. What does not fit is cut off. */
static inline void comma_list_add(char *list, size_t size, const char *name)
{
    const size_t used = strlen(list);
    (void)snprintf(list + used, size - used, "%s%s", used ? ", " : "", name);
}

#endif
