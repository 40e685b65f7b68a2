#include "sdk/support/safetensors.h"
#include "tests/fuzz/reader.h"

static void read_tensor(const safetensors *file, const safetensors_entry *entry)
{
    REQUIRE(safetensors_find(file, entry->name) == entry);
    REQUIRE(entry->offset + entry->size <= file->file_size);
    float *values = malloc(entry->type.kind ? (size_t)entry->count * sizeof *values + 1 : 1);
    levin_error error;
    REQUIRE((safetensors_read_floats(file, entry, values, &error) == LEVIN_OK) ==
            (entry->type.kind != 0));
    free(values);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char *path = fuzz_file("a.safetensors", data, size);
    safetensors file = {0};
    levin_error error = {""};
    if (fuzz_accepted(safetensors_open(&file, path, &error), &error)) {
        safetensors_metadata(&file, "format");
        for (size_t i = 0; i < file.count; i++)
            read_tensor(&file, &file.entries[i]);
        reader_try(path, NULL);
        reader_try(path, "--model.context=2");
        reader_try(path, "--model.fields=true");
    }
    safetensors_close(&file);
    return 0;
}
