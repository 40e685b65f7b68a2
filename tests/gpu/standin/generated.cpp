/* TinyCC compiles the generated kernels, since it takes milliseconds and the tests have thousands.
 */
#include "generated.h"

#include "threads.h"

#include <cstdio>
#include <dlfcn.h>
#include <filesystem>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#pragma GCC visibility push(default)
#include <nvrtc.h>
#pragma GCC visibility pop

struct _nvrtcProgram { // NOLINT(bugprone-reserved-identifier): NVRTC's name.
    std::string source, image;
    bool is_machine_code = false;
};

namespace standin
{

constexpr char IMAGE_START[] = "// NVRTC";

/* What NVRTC has built in. */
constexpr char BUILT_INS[] = R"(
struct coordinates { unsigned x, y; };
struct {
    struct coordinates *thread, *block, *grid;
    void (*barrier)(void);
    void *(*aligned)(const void *, unsigned long);
} standin;
#define threadIdx (*standin.thread)
#define blockIdx (*standin.block)
#define gridDim (*standin.grid)
#define __syncthreads standin.barrier
#define __builtin_assume_aligned standin.aligned
#define __threadfence_system()
#define __device__
#define __forceinline__ inline
#define __shared__ static
#define __align__(bytes)
#define _Pragma(text)
#define __umulhi(a, b) (unsigned)((unsigned long long)(a) * (b) >> 32)
#define __fdividef(a, b) ((a) / (b))
#define rsqrtf(x) (1 / sqrtf(x))
static float __uint_as_float(unsigned bits) { return *(float *)&bits; }
static unsigned __float_as_uint(float x) { return *(unsigned *)&x; }
float fabsf(float), expf(float), expm1f(float), logf(float), log1pf(float), sqrtf(float);
float sinf(float), cosf(float), tanhf(float), erff(float), erfcf(float), floorf(float), rintf(float);
float fmodf(float, float), copysignf(float, float), powf(float, float), atan2f(float, float);
float fmaf(float, float, float);
#line 1
)";

struct host_table {
    coordinates *thread, *block, *grid;
    void (*barrier)();
    const void *(*aligned)(const void *, size_t);
};

static const void *check_aligned(const void *pointer, size_t bytes)
{
    require((uintptr_t)pointer % bytes == 0, "a vector access is misaligned");
    return pointer;
}

static void compile_with_tcc(const std::string &text, const char *output)
{
    FILE *input = std::tmpfile();
    require(input && std::fputs(text.c_str(), input) >= 0 && std::fseek(input, 0, SEEK_SET) == 0,
            "cannot write a temporary file");
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, fileno(input), STDIN_FILENO);
    const char *words[] = {"tcc", "-shared", "-nostdlib", "-Werror", "-o", output, "-", nullptr};
    char *no_variables[] = {nullptr};
    pid_t child = 0;
    int status = 0;
    require(posix_spawnp(&child, words[0], &actions, nullptr, (char **)words, no_variables) == 0,
            "cannot run tcc, which build-aux/install-packages installs");
    while (waitpid(child, &status, 0) < 0 && errno == EINTR)
        continue;
    posix_spawn_file_actions_destroy(&actions);
    (void)std::fclose(input);
    if (status != 0)
        violation("this kernel does not compile:\n" + text);
}

bool generated_kernel::is_image(const char *image)
{
    return std::strncmp(image, IMAGE_START, sizeof IMAGE_START - 1) == 0;
}

/* The words are those of `arguments` in the templates' prelude. */
generated_kernel::generated_kernel(const char *image)
    : source(image), views(macro("VIEWS")),
      words(views + 1 + macro("SCALARS") + macro("AXES") * (2 + views))
{
}

generated_kernel::~generated_kernel()
{
    if (library)
        dlclose(library);
}

size_t generated_kernel::macro(const std::string &name) const
{
    const std::string start = "#define " + name + " ";
    return std::stoul(source.substr(source.find(start) + start.size(), 10));
}

std::string generated_kernel::name() const
{
    const size_t start = source.find("\nKERNEL(") + sizeof "KERNEL(";
    return source.substr(start, source.find(')', start) - start);
}

void generated_kernel::compile()
{
    std::string path = std::filesystem::temp_directory_path() / "standin-kernel-XXXXXX";
    require(close(mkstemp(path.data())) == 0, "cannot make a temporary file");
    std::string text = source;
    if (quirk("wide_counters"))
        text[text.find("#define WIDE ") + sizeof "#define WIDE"] = '1';
    compile_with_tcc(BUILT_INS + text + "void entry(const arguments *a) { " + name() +
                         "(*a); }\nchar size_is_right[sizeof(arguments) == 8 * " +
                         std::to_string(words) + " ? 1 : -1];\n",
                     path.c_str());
    /* The kernel finds its mathematical functions there. */
    static const void *mathematics = dlopen("libm.so.6", RTLD_NOW | RTLD_GLOBAL);
    library = mathematics ? dlopen(path.c_str(), RTLD_NOW) : nullptr;
    unlink(path.c_str());
    if (!library)
        violation(dlerror());
    *(host_table *)dlsym(library, "standin") = {&threadIdx, &blockIdx, &gridDim, block_barrier,
                                                check_aligned};
    entry = (decltype(entry))dlsym(library, "entry");
}

std::function<void()> generated_kernel::bind(const void *arguments)
{
    const std::vector<void *> copy((void *const *)arguments, (void *const *)arguments + words);
    for (size_t view = 0; view < views; view++)
        require(!copy[view] || on_device(copy[view], 0), "a kernel was given the host's memory");
    require(is_pinned(copy[views], 1), "a kernel cannot reach its record of faults");
    if (!entry && !quirk("no_arithmetic"))
        compile();
    return [kernel = entry, copy] { kernel(copy.data()); };
}

} // namespace standin

using namespace standin;

/* The real NVRTC looks for the driver's cache here, and crashes if the function is missing. */
CUresult cuGetExportTable(const void ** /*table*/, const CUuuid * /*name*/)
{
    return CUDA_ERROR_NOT_SUPPORTED;
}

constexpr int ARCHITECTURES[] = {75, 80, 86, 89, 90, 100, 120};

/* No real version, so that no real run takes these images from the cache. */
nvrtcResult nvrtcVersion(int *major, int *minor)
{
    *major = *minor = 0;
    return NVRTC_SUCCESS;
}

const char *nvrtcGetErrorString(nvrtcResult /*result*/)
{
    return "refused";
}

nvrtcResult nvrtcGetNumSupportedArchs(int *count)
{
    *count = std::size(ARCHITECTURES);
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetSupportedArchs(int *list)
{
    std::memcpy(list, ARCHITECTURES, sizeof ARCHITECTURES);
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram *program, const char *source, const char * /*name*/,
                               int headers, const char *const * /*texts*/,
                               const char *const * /*names*/)
{
    require(headers == 0, "the stand-in has no headers");
    *program = new _nvrtcProgram{source};
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram *program)
{
    delete *program;
    *program = nullptr;
    return NVRTC_SUCCESS;
}

/* An image is a line with the options, and the source. */
nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count, const char *const *options)
{
    if (quirk("nvrtc_error"))
        return NVRTC_ERROR_COMPILATION;
    std::string line = IMAGE_START;
    for (int i = 0; i < count; i++)
        line += std::string(" ") + options[i];
    program->is_machine_code = line.find("=sm_") != std::string::npos;
    program->image = line + "\n" + program->source;
    return NVRTC_SUCCESS;
}

constexpr char LOG[] = "the log";

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram /*program*/, size_t *size)
{
    *size = sizeof LOG;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram /*program*/, char *log)
{
    std::memcpy(log, LOG, sizeof LOG);
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetPTXSize(nvrtcProgram program, size_t *size)
{
    *size = program->image.size() + 1;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetPTX(nvrtcProgram program, char *image)
{
    std::memcpy(image, program->image.c_str(), program->image.size() + 1);
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t *size)
{
    require(program->is_machine_code, "a virtual architecture has no cubin");
    return nvrtcGetPTXSize(program, size);
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char *image)
{
    return nvrtcGetPTX(program, image);
}
