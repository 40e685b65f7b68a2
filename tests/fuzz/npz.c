/* An input that starts as an .npy file does is read as one, so no checksum hides that parser. */
#include "tests/fuzz/reader.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    reader_try(fuzz_file("a.npz", data, size), NULL);
    return 0;
}
