/* NVIDIA's libraries are loaded when they are needed, not linked: a machine without a driver must
 * still load the plugins, and cuBLAS alone can take seconds. Each has a table of its functions,
 * with the types and the versioned names that its own header gives them. */
#ifndef LEVIN_NVIDIA_LIBRARY_H
#define LEVIN_NVIDIA_LIBRARY_H

#include <levin/types.h>

/* These expand a name first, since headers map it to a version: cuMemAlloc is cuMemAlloc_v2. */
#define NVIDIA_QUOTE(word) #word
#define NVIDIA_TEXT(word) NVIDIA_QUOTE(word)
#define NVIDIA_SLOT(name)                                                                          \
    __typeof__(name) *name; /* NOLINT(bugprone-macro-parentheses): a member                        \
                             */
#define NVIDIA_NAME(name) NVIDIA_QUOTE(name) "\0"
/* For a function whose slot is NULL if the library lacks it. */
#define NVIDIA_OPTIONAL_NAME(name) "?" NVIDIA_NAME(name)

/* Fills `table` with the functions in `names`, which NVIDIA_NAME made. `advice` ends the message of
 * a failure. A library is never unloaded. */
levin_status nvidia_load(const char *file, const char *names, void *table, const char *advice,
                         levin_error *error);

#endif
