#include "tests/fuzz/reader.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    reader_try(fuzz_file("a.bin", data, size), "--model.context=3");
    reader_try(fuzz_file("a.npy", data, size), "--model.context=3");
    return 0;
}
