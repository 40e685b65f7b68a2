/* Downloads one file into the cache's blobs/ETAG.
 *
 * The bytes go to ETAG.incomplete, where a later run continues them, and are renamed only once they
 * have the checksum that the ETag is. A lock, which is also that of `huggingface_hub`, makes other
 * processes wait for the result. Where the file system's locks do not work, several may download at
 * once, but they write the same bytes to the same places. */
#ifndef LEVIN_HF_DOWNLOAD_H
#define LEVIN_HF_DOWNLOAD_H

#include "plugins/hubs/hf/http.h"

typedef struct download_request {
    const char *title; /* For messages. */
    const char *url;
    const char *blobs, *locks; /* Folders. */
    file_facts facts;
} download_request;

levin_status download_blob(http_client *client, const download_request *request,
                           levin_error *error);

#endif
