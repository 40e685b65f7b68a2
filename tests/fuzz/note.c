#include "core/registry/note.h"
#include "sdk/support/files.h"
#include "tests/fuzz/fuzz.h"

#include <string.h>
#include <unistd.h>

#define ENDS(text) (memchr(text, '\0', sizeof(text)) != NULL)

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    int descriptor = -1;
    uint64_t file_size = 0;
    levin_identity identity;
    levin_error error = {""};
    memset(&identity, 0xff, sizeof identity);
    REQUIRE(file_open(fuzz_file("a.so", data, size), &descriptor, &file_size, &error) == LEVIN_OK);
    if (fuzz_accepted(note_read(descriptor, file_size, &identity, &error), &error))
        REQUIRE(identity_check(&identity, &error) == LEVIN_OK);
    REQUIRE(ENDS(identity.name) && ENDS(identity.aliases) && ENDS(identity.version) &&
            ENDS(identity.summary));
    close(descriptor);
    return 0;
}
