/* Generated kernels. The stand-in's NVRTC gives a kernel's source as its image, and loading that
 * compiles the very text for the host. */
#pragma once

#include "traffic.h"

namespace standin
{

class generated_kernel
{
  public:
    /* Whether an image came from the stand-in's NVRTC. */
    static bool is_image(const char *image);
    explicit generated_kernel(const char *image);
    ~generated_kernel();
    generated_kernel(const generated_kernel &) = delete;

    std::string name() const;
    /* Checks a launch's arguments, and binds a copy of them to the kernel. */
    std::function<void()> bind(const void *arguments);
    /* In kernel_traffic.cpp. */
    traffic count(const void *arguments, coordinates grid) const;

  private:
    /* The rest of the line that defines a macro. */
    std::string definition(const std::string &name) const;
    size_t macro(const std::string &name) const;
    void compile();

    const std::string source;
    const size_t views, words;
    void *library = nullptr;
    void (*entry)(const void *arguments) = nullptr;
};

} // namespace standin
