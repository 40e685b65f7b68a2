/* An input that starts as an .npy file does is read as one, so no checksum hides that parser. */
#include "tests/fuzz/reader.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char *path = fuzz_file("a.npz", data, size);
    reader_try(path, NULL);
    reader_try(path, "--model.fields=true");
    return 0;
}
