/* One model's folder in the cache, in the layout of `huggingface_hub`:
 *
 *     models--ORG--NAME/blobs/ETAG               a file's content
 *                       snapshots/COMMIT/FILE    a link to that
 *                       .no_exist/COMMIT/FILE    an empty file, if the commit has no FILE
 *                       refs/REVISION            the commit that a branch or tag last had
 *
 * The first answer from the hub fixes the commit, and all further files are of that commit. */
#ifndef LEVIN_HF_REPOSITORY_H
#define LEVIN_HF_REPOSITORY_H

#include "plugins/hubs/hf/http.h"

#include <limits.h>

typedef struct repository {
    http_client *client; /* NULL to use the cache alone. */
    const char *name, *revision;
    char folder[PATH_MAX], locks[PATH_MAX];
    char commit[SHA1_DIGITS + 1]; /* Empty until it is known, as is the next. */
    char snapshot[PATH_MAX];
    bool has_answered; /* The hub has said whether it has some file. */
} repository;

/* Checks the names. Without a client, it takes the revision's commit from the cache, if any. */
levin_status repository_open(repository *self, http_client *client, const char *cache,
                             const char *name, const char *revision, levin_error *error);
/* Brings a file into the snapshot, if the commit has it. `file` has no slash and no leading dot. */
levin_status repository_fetch(repository *self, const char *file, bool *exists, levin_error *error);
/* Records the revision's commit, for runs without the hub. */
levin_status repository_save_ref(const repository *self, levin_error *error);

#endif
