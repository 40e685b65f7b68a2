#include "tests/unit/cpu/harness.h"

#include <dlfcn.h>
#include <levin/random.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

static const levin_value *option(const levin_host *host, const char *name)
{
    const harness *self = (const harness *)host;
    static const levin_value absent;
    return strcmp(name, "precision") == 0      ? &self->precision
           : strcmp(name, "instructions") == 0 ? &self->instructions
           : strcmp(name, "composites") == 0   ? &self->composites
                                               : &absent;
}

levin_status harness_load(harness *self, const char *accelerator)
{
    self->host =
        (levin_host){sizeof self->host, .run = &self->run, .option = option, .run_option = option};
    self->run.struct_size = sizeof self->run;
    self->run.timeout = 120;
    char path[PATH_MAX];
    const char *build = getenv("LEVIN_BUILD");
    (void)snprintf(path, sizeof path, "%s/plugins/.libs/accelerator_%s.so", build ? build : ".",
                   accelerator);
    void *library = dlopen(path, RTLD_NOW);
    if (!library)
        return levin_fail(&self->error, LEVIN_FAILED, "%s", dlerror());
    self->plugin = ((const levin_plugin *(*)(void))dlsym(library, "levin_plugin_entry_v1"))();
    self->table = self->plugin->table;
    LEVIN_TRY(self->plugin->create(&self->host, &self->self, &self->error));
    return self->table->open(self->self, &self->error);
}

levin_status harness_open(harness *self, const char *instructions, int threads)
{
    *self = (harness){.run.threads = threads,
                      .instructions.text = instructions,
                      .precision.text = "32",
                      .composites.integer = 1};
    return harness_load(self, "cpu");
}

void harness_close(harness *self)
{
    if (self->self)
        self->plugin->destroy(self->self);
    self->self = NULL;
}

levin_tensor image_of(int64_t samples, int64_t channels, int64_t height, int64_t width)
{
    return (levin_tensor){.type = LEVIN_F32,
                          .rank = 4,
                          .shape = {samples, channels, height, width},
                          .strides = {height * width * channels, 1, width * channels, channels}};
}

levin_op linear_of(int64_t rows, int64_t inputs, int64_t outputs, int transposed)
{
    const levin_tensor weight = transposed ? FLOATS(inputs, outputs) : FLOATS(outputs, inputs);
    return (levin_op){.code = LEVIN_OP_LINEAR,
                      .ints = {transposed},
                      .inputs = {FLOATS(rows, inputs), weight},
                      .output = FLOATS(rows, outputs)};
}

levin_op convolution_of(levin_tensor image, levin_tensor filters, int64_t stride, int64_t padding,
                        int64_t pool)
{
    int64_t sides[4];
    for (int axis = 2; axis < 4; axis++)
        sides[axis] = ((image.shape[axis] + 2 * padding - filters.shape[axis]) / stride + 1) /
                      (pool ? pool : 1);
    return (levin_op){.code = LEVIN_OP_CONVOLUTION,
                      .ints = {stride, padding, pool},
                      .inputs = {image, filters},
                      .output = image_of(image.shape[0], filters.shape[0], sides[2], sides[3])};
}

float noise(uint64_t seed, int64_t position)
{
    return 2 * levin_random_uniform(seed, (uint64_t)position) - 1;
}
