/* Compiles CUDA source with NVRTC, behind a cache on disk.
 *
 * An entry is named by a hash of the source, the options and NVRTC's version, and ends with its own
 * checksum. It appears all at once, so ranks may write the same one together. An entry that cannot
 * be read or written only costs a compilation. */
#include "generated.h"

#include "plugins/common/nvidia/functions.h"
#include "sdk/support/files.h"

#include <inttypes.h>
#include <nvrtc.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

enum { OPTIONS = 2 };

struct kernel_compiler {
    struct {
        NVRTC_FUNCTIONS(NVIDIA_SLOT)
    } nvrtc;
    int makes_ptx;
    struct {
        char options[OPTIONS][48];
        int major, minor;
    } settings;
    char folder[PATH_MAX]; /* Empty if there is no cache. */
};

static levin_status check(const kernel_compiler *self, nvrtcResult result, levin_error *error)
{
    if (result == NVRTC_SUCCESS)
        return LEVIN_OK;
    if (result == NVRTC_ERROR_OUT_OF_MEMORY)
        return out_of_memory(error);
    return levin_fail(error, LEVIN_FAILED, "NVRTC failed: %s.",
                      self->nvrtc.nvrtcGetErrorString(result));
}

/* A card that is newer than NVRTC gets PTX, which its driver compiles. */
static levin_status choose_target(kernel_compiler *self, int capability, levin_error *error)
{
    int count = 0, target = 0;
    LEVIN_TRY(check(self, self->nvrtc.nvrtcGetNumSupportedArchs(&count), error));
    int *known = calloc((size_t)count + 1, sizeof *known);
    if (!known)
        return out_of_memory(error);
    const nvrtcResult result = self->nvrtc.nvrtcGetSupportedArchs(known);
    for (int i = 0; i < count; i++)
        if (known[i] > target && known[i] <= capability)
            target = known[i];
    free(known);
    LEVIN_TRY(check(self, result, error));
    if (!target)
        return levin_fail(error, LEVIN_UNSUPPORTED,
                          "NVRTC %d.%d cannot compile for compute capability %d.%d. Build with an "
                          "older toolkit, or use --accelerator=cpu.",
                          self->settings.major, self->settings.minor, capability / 10,
                          capability % 10);
    self->makes_ptx = target != capability;
    (void)snprintf(self->settings.options[0], sizeof self->settings.options[0],
                   "--gpu-architecture=%s_%d", self->makes_ptx ? "compute" : "sm", target);
    /* Each operation rounds, so a result does not depend on what was fused with it. */
    strcpy(self->settings.options[1], "--fmad=false");
    return LEVIN_OK;
}

static levin_status configure(kernel_compiler *self, int capability, levin_error *error)
{
    char file[64];
    levin_error ignored;
    (void)snprintf(file, sizeof file, "libnvrtc.so.%d", CUDA_VERSION / 1000);
    LEVIN_TRY(nvidia_load(file, NVRTC_FUNCTIONS(NVIDIA_NAME), &self->nvrtc,
                          "NVRTC, which is part of the CUDA toolkit, is not installed. Install it, "
                          "or add its folder to LD_LIBRARY_PATH",
                          error));
    LEVIN_TRY(
        check(self, self->nvrtc.nvrtcVersion(&self->settings.major, &self->settings.minor), error));
    /* NVRTC opens this library by name, and would not look in the toolkit's folder. */
    (void)snprintf(file, sizeof file, "libnvrtc-builtins.so.%d.%d", self->settings.major,
                   self->settings.minor);
    (void)nvidia_load(file, "", NULL, "", &ignored);
    if (cache_folder(self->folder, "kernels", &ignored) != LEVIN_OK ||
        folder_make(self->folder, &ignored) != LEVIN_OK)
        self->folder[0] = '\0';
    return choose_target(self, capability, error);
}

levin_status compiler_open(kernel_compiler **opened, int capability, levin_error *error)
{
    kernel_compiler *self = calloc(1, sizeof *self);
    const levin_status status = self ? configure(self, capability, error) : out_of_memory(error);
    if (status == LEVIN_OK)
        *opened = self;
    else
        free(self);
    return status;
}

static levin_status refusal(const kernel_compiler *self, nvrtcProgram program, nvrtcResult result,
                            levin_error *error)
{
    size_t size = 0;
    char *log = self->nvrtc.nvrtcGetProgramLogSize(program, &size) ? NULL : calloc(size + 1, 1);
    if (log)
        (void)self->nvrtc.nvrtcGetProgramLog(program, log);
    levin_error_set(error, "NVRTC could not compile a generated kernel (%s): %s",
                    self->nvrtc.nvrtcGetErrorString(result), log ? log : "");
    free(log);
    return LEVIN_FAILED;
}

static levin_status build(const kernel_compiler *self, nvrtcProgram program, buffer *image,
                          levin_error *error)
{
    const char *const options[] = {self->settings.options[0], self->settings.options[1]};
    nvrtcResult result = self->nvrtc.nvrtcCompileProgram(program, OPTIONS, options);
    if (result != NVRTC_SUCCESS)
        return refusal(self, program, result, error);
    size_t size = 0;
    result = (self->makes_ptx ? self->nvrtc.nvrtcGetPTXSize
                              : self->nvrtc.nvrtcGetCUBINSize)(program, &size);
    LEVIN_TRY(check(self, result, error));
    *image = (buffer){malloc(size + 1), size, size + 1};
    if (!image->data)
        return out_of_memory(error);
    result = (self->makes_ptx ? self->nvrtc.nvrtcGetPTX : self->nvrtc.nvrtcGetCUBIN)(program,
                                                                                     image->data);
    return check(self, result, error);
}

static levin_status compile(const kernel_compiler *self, const char *source, buffer *image,
                            levin_error *error)
{
    nvrtcProgram program = NULL;
    LEVIN_TRY(check(
        self, self->nvrtc.nvrtcCreateProgram(&program, source, "levin.cu", 0, NULL, NULL), error));
    const levin_status status = build(self, program, image, error);
    (void)self->nvrtc.nvrtcDestroyProgram(&program);
    return status;
}

/* The checksum is seeded by the key, so it also rejects an entry under the wrong name. */
static int read_entry(const char *path, uint64_t seed, buffer *image)
{
    levin_error ignored;
    const levin_sink sink = buffer_sink(image);
    uint64_t checksum = 0;
    if (file_read_all(path, &sink, &ignored) != LEVIN_OK || image->size <= sizeof checksum)
        return 0;
    image->size -= sizeof checksum;
    memcpy(&checksum, image->data + image->size, sizeof checksum);
    return checksum == XXH3_64bits_withSeed(image->data, image->size, seed);
}

static void write_entry(const char *path, uint64_t seed, const buffer *image)
{
    levin_error ignored;
    const uint64_t checksum = XXH3_64bits_withSeed(image->data, image->size, seed);
    staged_file file = {0};
    if (staged_file_open(&file, path, &ignored) == LEVIN_OK &&
        staged_file_write(&file, image->data, image->size, &ignored) == LEVIN_OK &&
        staged_file_write(&file, &checksum, sizeof checksum, &ignored) == LEVIN_OK)
        (void)staged_file_commit(&file, NULL, &ignored);
    staged_file_close(&file);
}

levin_status compiler_run(const kernel_compiler *self, const char *source, buffer *image,
                          levin_error *error)
{
    const XXH128_hash_t key = XXH3_128bits_withSeed(
        source, strlen(source), XXH3_64bits(&self->settings, sizeof self->settings));
    char name[40], path[PATH_MAX];
    (void)snprintf(name, sizeof name, "%016" PRIx64 "%016" PRIx64, key.high64, key.low64);
    const int cached = self->folder[0] && path_join(path, self->folder, name, error) == LEVIN_OK;
    buffer_free(image);
    if (cached && read_entry(path, key.low64, image))
        return LEVIN_OK;
    buffer_free(image);
    LEVIN_TRY(compile(self, source, image, error));
    if (cached)
        write_entry(path, key.low64, image);
    return LEVIN_OK;
}
