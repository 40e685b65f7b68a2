/* The first byte is the size of the file of labels, which the file of images follows. */
#include "tests/fuzz/reader.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size == 0 || data[0] >= size)
        return 0;
    fuzz_file("train-labels-idx1-ubyte", data + 1, data[0]);
    reader_try(fuzz_file("train-images-idx3-ubyte", data + 1 + data[0], size - 1 - data[0]), NULL);
    return 0;
}
