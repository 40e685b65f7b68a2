/* Finds the shards of a folder: its .bin and .npy files, with numbers in their names taken in
 * order. The word val, valid, validation or test in a name puts a shard in that part of the data.
 */
#ifndef LEVIN_DATA_SHARDS_H
#define LEVIN_DATA_SHARDS_H

#include "plugins/data/common/source.h"
#include "sdk/support/buffer.h"

/* Whether a file is an .npy array of uint16 or uint32 with one axis, as token ids are saved. */
int shard_is_npy(const char *path);
/* Whether a path is a folder with a .bin file, or with such an array. */
int shards_exist(const char *path);
/* Appends the paths, each with its zero byte, of the files that serve a request. A path that is no
 * folder is the one shard of its data. */
levin_status shards_list(const char *path, const levin_data_request *request, buffer *paths,
                         levin_error *error);

#endif
