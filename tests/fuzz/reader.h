/* Drives the data plugin that a target is linked with. */
#ifndef LEVIN_TESTS_FUZZ_READER_H
#define LEVIN_TESTS_FUZZ_READER_H

#include "tests/data/harness.h"
#include "tests/fuzz/fuzz.h"

/* A tokenizer's `encode` that makes each byte a token. */
levin_status reader_encode_bytes(void *self, levin_bytes text, uint32_t flags,
                                 const levin_sink *ids, levin_error *error);

/* `option` may be NULL. End with `harness_destroy`. */
void reader_create(data_harness *harness, const char *option);
/* Opens a part and, if the plugin accepts it, holds its samples to its schema, which it returns.
 * Otherwise the schema is zeroed. */
levin_schema reader_open(data_harness *harness, int32_t part, const char *path,
                         const levin_schema *expected);
/* Opens one file for training, and then for each other purpose. */
void reader_try(const char *path, const char *option);

#endif
