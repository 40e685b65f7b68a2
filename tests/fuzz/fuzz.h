/* What the libFuzzer targets share. */
#ifndef LEVIN_TESTS_FUZZ_H
#define LEVIN_TESTS_FUZZ_H

#include <levin/host.h>
#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Unlike assert, it cannot be compiled away. */
#define REQUIRE(condition)                                                                         \
    ((condition)                                                                                   \
         ? (void)0                                                                                 \
         : ((void)fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition), abort()))

/* Writes a file in a scratch folder. The path is valid until the next call. */
const char *fuzz_file(const char *name, const void *data, size_t size);
/* A bad file is the user's fault, and gets a message. Returns whether the status is LEVIN_OK. */
int fuzz_accepted(levin_status status, const levin_error *error);
/* A host's `say`, which prints nothing but requires a text. */
void fuzz_say(const levin_host *host, int32_t level, const char *text);

#endif
