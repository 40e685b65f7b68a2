#include "sdk/support/formats.h"

#include "sdk/support/files.h"

#include <string.h>
#include <unistd.h>

#define MAGIC(bytes) bytes, sizeof(bytes) - 1
#define AS_CSV "Save the table as plain CSV, as pandas' to_csv does"
#define AS_NPZ "Save the arrays with numpy.savez"
#define UNPACK "Decompress it first"

/* Each magic number is long enough that no text and no stream of tokens starts with it. */
static const struct {
    const char *magic;
    size_t size;
    const char *name, *remedy;
} formats[] = {
    {MAGIC("PAR1\x15"), "a Parquet file", AS_CSV},
    {MAGIC("ARROW1\0"), "an Arrow or Feather file", AS_CSV},
    {MAGIC("FEA1\0"), "a Feather file", AS_CSV},
    {MAGIC("Obj\1"), "an Avro file", AS_CSV},
    {MAGIC("SQLite format 3\0"), "an SQLite database", AS_CSV},
    {MAGIC("<stata_dta>"), "a Stata file", AS_CSV},
    {MAGIC("$FL2"), "an SPSS file", AS_CSV},
    {MAGIC("\xd0\xcf\x11\xe0"), "an Excel workbook or another Office file", AS_CSV},
    {MAGIC("%PDF-"), "a PDF file", "Save its content as plain text or CSV"},
    {MAGIC("PK\3\4"), "a zip archive, such as a workbook or a file from torch.save",
     "Save a table as plain CSV, and arrays with numpy.savez under a name that ends in .npz"},
    {MAGIC("\x93NUMPY"), "a NumPy .npy file",
     "Save bare tokens with tofile, and other arrays with numpy.savez"},
    {MAGIC("\x89HDF\r\n"), "an HDF5 file", AS_NPZ},
    {MAGIC("MATLAB 5.0 MAT"), "a MATLAB file", AS_NPZ},
    {MAGIC("MATLAB 7.3 MAT"), "a MATLAB file", AS_NPZ},
    {MAGIC("\x80\4\x95"), "a pickle, which Levin never loads", AS_NPZ},
    {MAGIC("\x80\5\x95"), "a pickle, which Levin never loads", AS_NPZ},
    {MAGIC("\x1f\x8b\x08"), "compressed with gzip", UNPACK},
    {MAGIC("BZh91AY&SY"), "compressed with bzip2", UNPACK},
    {MAGIC("\3757zXZ\0"), "compressed with xz", UNPACK},
    {MAGIC("\x28\xb5\x2f\xfd"), "compressed with zstd", UNPACK},
    {MAGIC("version https://git-lfs"), "a Git LFS pointer", "Fetch the file with `git lfs pull`"},
};

levin_status format_refuse_foreign(const char *path, levin_error *error)
{
    char start[32];
    int descriptor = -1;
    uint64_t size = 0;
    levin_error ignored;
    if (file_open(path, &descriptor, &size, &ignored) != LEVIN_OK)
        return LEVIN_OK;
    size = size < sizeof start ? size : sizeof start;
    const levin_status status = file_read(descriptor, path, 0, start, size, &ignored);
    close(descriptor);
    for (size_t i = 0; status == LEVIN_OK && i < LEVIN_COUNT(formats); i++)
        if (size >= formats[i].size && memcmp(start, formats[i].magic, formats[i].size) == 0)
            return levin_fail(error, LEVIN_INVALID, "%s is %s. %s.", path, formats[i].name,
                              formats[i].remedy);
    return LEVIN_OK;
}
