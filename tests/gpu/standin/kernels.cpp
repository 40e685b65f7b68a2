/* The plugin's own kernel sources, compiled for the host, and the calls that load and launch them.
 */
#include "generated.h"
#include "hardware.h"
#include "traffic.h"

#include "plugins/accelerators/cuda/kernels/kernels.cu" // NOLINT(bugprone-suspicious-include)

#include <type_traits>

using namespace standin;

struct CUfunc_st {
    /* Checks a launch's arguments, and binds a copy of them to the kernel. */
    std::function<std::function<void()>(const void *arguments)> bind;
    counter count;
    size_t most_shared = 48 << 10;
    CUcontext owner = nullptr;
};

struct CUmod_st {
    std::map<std::string, CUfunc_st> functions;
    bool has_any_name = false;
};

namespace
{

/* On the host a kernel could follow a pointer to the host's memory, so each one in its arguments is
 * checked first. Initialising a struct from these visits its members, with their types, in order.
 */
struct member_checker {
    const char *arguments;
    size_t *offset;

    template <typename T> operator T() const
    {
        *offset = (*offset + alignof(T) - 1) / alignof(T) * alignof(T);
        if (std::is_pointer_v<T> || std::is_same_v<T, matrix> || std::is_same_v<T, head_tensor>) {
            const void *pointer;
            std::memcpy(&pointer, arguments + *offset, sizeof pointer);
            require(!pointer || on_device(pointer, 0) ||
                        (std::is_same_v<T, volatile fault *> && is_pinned(pointer, sizeof(fault))),
                    "a kernel was given the host's memory");
        }
        *offset += sizeof(T); /* NOLINT(bugprone-sizeof-expression): a field may be a pointer. */
        return T{};
    }
};

#pragma GCC diagnostic ignored "-Wmissing-braces"

template <typename T, typename... Members>
void check_members(member_checker /*next*/, long /*second_choice*/, Members... members)
{
    (void)T{members...};
}

template <typename T, typename... Members>
auto check_members(member_checker next, int /*first_choice*/, Members... members)
    -> decltype(void(T{next, members...}))
{
    check_members<T>(next, 0, next, members...);
}

template <typename T, void (*kernel)(T)> std::function<void()> bind_kernel(const void *given)
{
    const T arguments = *(const T *)given;
    size_t offset = 0;
    check_members<T>({(const char *)given, &offset}, 0);
    require(sizeof(T) - offset < alignof(T), "some of a kernel's arguments went unchecked");
    return [=] { kernel(arguments); };
}

template <typename T> T field(const char *bytes, size_t offset)
{
    T value;
    std::memcpy(&value, bytes + offset, sizeof value);
    return value;
}

/* Machine code runs on later cards of the same major version, and PTX on any later card. The
 * container's layout is not documented; these offsets hold for the output of CUDA 13's nvcc. */
bool has_code_for_card(const char *image)
{
    const char *entry = image + field<uint16_t>(image, 6), *end = entry + field<uint64_t>(image, 8);
    for (; entry < end; entry += field<uint32_t>(entry, 4) + field<uint64_t>(entry, 8)) {
        const bool is_ptx = field<uint16_t>(entry, 0) == 1;
        const int target = field<int32_t>(entry, 28);
        if (target <= capability() && (is_ptx || target / 10 == capability() / 10))
            return true;
    }
    return false;
}

CUmodule load_generated(const char *image)
{
    const auto kernel = std::make_shared<generated_kernel>(image);
    const CUfunc_st function = {
        [=](const void *given) { return kernel->bind(given); },
        [=](const void *given, coordinates grid) { return kernel->count(given, grid); }};
    return new CUmod_st{{{kernel->name(), function}}};
}

/* What the real NVRTC made can be launched, but not run. */
CUmodule load_compiled()
{
    require(quirk("no_arithmetic"), "the stand-in cannot run a real GPU's code");
    return new CUmod_st{{}, true};
}

CUmodule load_fat_binary(const char *image)
{
    require((uintptr_t)image % 8 == 0, "a fat binary is misaligned");
#define ENTRY(name, kind, threads, shared)                                                         \
    {#name, {bind_kernel<kind##_arguments, name>, kernel_counter(#name)}},
    return has_code_for_card(image) ? new CUmod_st{{KERNELS(ENTRY)}} : nullptr;
}

} // namespace

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    const guard held(lock);
    may_block();
    const char *bytes = (const char *)image;
    *module = generated_kernel::is_image(bytes)         ? load_generated(bytes)
              : field<uint32_t>(bytes, 0) == 0xba55ed50 ? load_fat_binary(bytes)
                                                        : load_compiled();
    context().objects += *module != nullptr;
    return *module ? CUDA_SUCCESS : CUDA_ERROR_NO_BINARY_FOR_GPU;
}

CUresult cuModuleUnload(CUmodule module)
{
    const guard held(lock);
    context().objects--;
    delete module;
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name)
{
    if (module->has_any_name)
        module->functions[name] = {[](const void *) { return [] {}; },
                                   [](const void *, coordinates) { return traffic{"uncounted"}; }};
    if (!module->functions.count(name))
        return CUDA_ERROR_NOT_FOUND;
    *function = &module->functions[name];
    (*function)->owner = current;
    return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value)
{
    require(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, "an unknown attribute");
    function->most_shared = value;
    /* The least among the cards that have bfloat16, and Turing's. */
    return value <= (capability() < 80 ? 64 : 99) << 10 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,
                        CUstream stream, void **arguments, void **extra)
{
    const guard held(lock);
    require(function->owner == &context(), "a kernel of another device was launched");
    require(grid_z == 1 && block_y == 1 && block_z == 1 && !extra, "an unknown kind of launch");
    if (!grid_x || grid_x > INT32_MAX || !grid_y || grid_y > 65535 || !block_x ||
        shared > function->most_shared)
        return CUDA_ERROR_INVALID_VALUE;
    context().launches++;
    enqueue(stream, function->count(arguments[0], {grid_x, grid_y}),
            [=, kernel = function->bind(arguments[0])] {
                if (!quirk("no_arithmetic"))
                    run_grid({grid_x, grid_y}, block_x, shared, kernel);
                return true;
            });
    return CUDA_SUCCESS;
}
