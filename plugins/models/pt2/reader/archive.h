/* The zip file that torch.export.save writes. Its entries lie under one root folder, which the
 * names here leave out. The file is mapped, so forked ranks share no file position. */
#ifndef LEVIN_PT2_ARCHIVE_H
#define LEVIN_PT2_ARCHIVE_H

#include <jansson.h>
#include <levin/types.h>

enum { ARCHIVE_MAX_JSON = 256 << 20 };

/* Starts zeroed. */
typedef struct archive {
    const char *path; /* Borrowed. */
    void *mapping;
    uint64_t size;
    struct zip *zip;
    char root[256];
} archive;

typedef struct archive_entry {
    uint64_t index, size;
} archive_entry;

levin_status archive_open(archive *self, const char *path, levin_error *error);
void archive_close(archive *self);

levin_status archive_find(const archive *self, const char *folder, const char *name,
                          archive_entry *entry, levin_error *error);
/* Copies a whole entry into `data`, and verifies its checksum. */
levin_status archive_read(const archive *self, archive_entry entry, void *data, levin_error *error);
/* The caller releases `*json`. */
levin_status archive_json(const archive *self, const char *name, json_t **json, levin_error *error);

/* Fails with "PATH is damaged: ...". */
#define archive_damaged(self, error, format, ...)                                                  \
    levin_fail(error, LEVIN_INVALID, "%s is damaged: " format ". Export or copy it again.",        \
               (self)->path, ##__VA_ARGS__)

#endif
