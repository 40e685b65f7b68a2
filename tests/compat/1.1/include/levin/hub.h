/* A hub turns the name of a published model into a local folder. Since ABI 1.1.
 *
 * --model, --init-weights and --tokenizer take HUB:NAME or HUB:NAME@REVISION, where HUB is the
 * plugin's name. All other plugins see the folder as that option's value. */
#ifndef LEVIN_HUB_H
#define LEVIN_HUB_H

#include <levin/plugin.h>

LEVIN_BEGIN_DECLS

/* Arrives zeroed but for its size and the first three members. */
typedef struct levin_fetch {
    uint32_t struct_size;
    int32_t wants_weights; /* Otherwise the configuration and the tokenizer will do. */
    const char *name;
    const char *revision; /* NULL for the latest. */

    /* The results, both required. */
    char folder[4096];
    /* A revision that will always mean these files. Checkpoints store it, and a resumed run asks
     * for it. */
    char commit[128];
} levin_fetch;

typedef struct levin_hub {
    uint32_t struct_size;
    /* Each task of a job calls it before they meet, so several may want the same files at once. It
     * blocks, and calls the host's `check` as any wait does. */
    levin_status (*fetch)(void *self, levin_fetch *fetch, levin_error *error);
} levin_hub;

LEVIN_END_DECLS
#endif
