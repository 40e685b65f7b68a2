/* A hub, for a site that keeps its models in folders $@UPPER@_MODELS/NAME/VERSION, with a link
 * NAME/latest to the newest:
 *
 *     @UPPER@_MODELS=/shared/models levin fit --model=@NAME@:small@v2 --data=chats.jsonl
 *
 * Put in your own storage. The fields are explained in <levin/hub.h>. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier): glibc's switch for realpath. */
#endif
#define LEVIN_TARGET_ABI_MINOR 1

#include <levin/hub.h>
#include <stdlib.h>
#include <string.h>

static levin_status fetch_model(void *self, levin_fetch *fetch, levin_error *error)
{
    (void)self;
    const char *root = getenv("@UPPER@_MODELS");
    char path[sizeof fetch->folder];
    (void)snprintf(path, sizeof path, "%s/%s/%s", root ? root : ".", fetch->name,
                   fetch->revision ? fetch->revision : "latest");
    if (!realpath(path, fetch->folder))
        return levin_fail(error, LEVIN_INVALID, "there is no model %.900s.", path);
    /* A resumed run must not follow the link to a newer version. */
    (void)snprintf(fetch->commit, sizeof fetch->commit, "%s", strrchr(fetch->folder, '/') + 1);
    return LEVIN_OK;
}

static const levin_hub table = {.struct_size = sizeof table, .fetch = fetch_model};

static const levin_plugin plugin = {.struct_size = sizeof plugin, .table = &table};

LEVIN_PLUGIN(plugin, LEVIN_KIND_HUB, "@NAME@", "", "0.1", 0, "Models in a folder of the site");
