/* Tokenizes a text in chunks, with the ids that the whole text would get.
 *
 * A chunk is encoded behind the end of the text before it, whose own ids are then dropped, so the
 * tokenizer never takes it for the start of a text. A cut lies beside a short run of white space,
 * and only where the ids of what precedes it stay the same when more follows. */
#ifndef LEVIN_DATA_TEXT_ENCODE_H
#define LEVIN_DATA_TEXT_ENCODE_H

#include "plugins/data/common/token_cache.h"
#include "plugins/data/common/token_stream.h"

/* The job has its path, its text and its tokenizer. */
levin_status text_encode(token_job *job, data_source *source, token_shard *ids, levin_error *error);

#endif
