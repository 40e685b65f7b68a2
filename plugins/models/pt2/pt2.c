/* The model that a file from torch.export.save describes. */
#include "plugins/models/pt2/lowering/lowering.h"
#include "sdk/support/buffer.h"

#include <config.h>
#include <stdlib.h>
#include <strings.h>

static const levin_option options[] = {
    {"eval", LEVIN_OPTION_PATH, NULL,
     "A second .pt2 file, exported after module.eval(), for validation, tests and predictions",
     NULL},
};

typedef struct pt2 {
    const levin_host *host;
    program training, evaluation; /* Opened at their first use, since `recognise` needs neither. */
    levin_status status;          /* Of opening them. */
    levin_error error;
    int is_open;
} pt2;

/* People also give an export the suffix of a pickle, and a real pickle gets its own message. */
static int32_t recognise(void *self, const char *path)
{
    (void)self;
    const char *suffix = strrchr(path, '.');
    return suffix && (strcasecmp(suffix, ".pt2") == 0 || strcasecmp(suffix, ".pt") == 0 ||
                      strcasecmp(suffix, ".pth") == 0);
}

static levin_status open_files(pt2 *self, levin_error *error)
{
    const char *path = self->host->run_option(self->host, "model")->text;
    const char *evaluation = self->host->option(self->host, "eval")->text;
    if (!path || !recognise(self, path))
        return levin_fail(error, LEVIN_INVALID,
                          "name the file that torch.export.save wrote, as in --model=model.pt2.");
    LEVIN_TRY(program_open(&self->training, path, error));
    return evaluation ? program_open(&self->evaluation, evaluation, error) : LEVIN_OK;
}

static levin_status ensure_open(pt2 *self, levin_error *error)
{
    if (!self->is_open)
        self->status = open_files(self, &self->error);
    self->is_open = 1;
    *error = self->error;
    return self->status;
}

/* The length of the export's example, if its first input is a sequence of tokens. */
static int64_t context(void *opaque)
{
    pt2 *self = opaque;
    levin_error reported_by_build;
    if (ensure_open(self, &reported_by_build) != LEVIN_OK || self->training.input_count == 0)
        return 0;
    const program_value *input = self->training.inputs[0].value;
    return input->rank == 2 && input->type.kind == ELEMENT_SIGNED ? input->sizes[1].value : 0;
}

static levin_status build(void *opaque, levin_graph *graph, levin_error *error)
{
    pt2 *self = opaque;
    LEVIN_TRY(ensure_open(self, error));
    return import_programs(self->host, graph, &self->training,
                           self->evaluation.archive.path ? &self->evaluation : NULL, error);
}

static levin_status initial_values(void *opaque, const char *name, void *values, levin_error *error)
{
    const pt2 *self = opaque;
    const stored_tensor *tensor = program_find(&self->training, name);
    if (!tensor)
        return levin_fail(error, LEVIN_INVALID, "%s has no tensor %s.", self->training.archive.path,
                          name);
    return program_read(&self->training, tensor, values, error);
}

static levin_status create(const levin_host *host, void **opaque, levin_error *error)
{
    pt2 *self = *opaque = calloc(1, sizeof *self);
    if (!self)
        return out_of_memory(error);
    self->host = host;
    return LEVIN_OK;
}

static void destroy(void *opaque)
{
    pt2 *self = opaque;
    program_close(&self->training);
    program_close(&self->evaluation);
    free(self);
}

static const levin_model model = {.struct_size = sizeof model,
                                  .flags = LEVIN_MODEL_TAKES_FIELDS,
                                  .context = context,
                                  .build = build,
                                  .recognise = recognise,
                                  .initial_values = initial_values};
static const levin_plugin plugin = {.struct_size = sizeof plugin,
                                    .option_count = LEVIN_COUNT(options),
                                    .options = options,
                                    .table = &model,
                                    .create = create,
                                    .destroy = destroy};

LEVIN_PLUGIN(plugin, LEVIN_KIND_MODEL, "pt2", "", PACKAGE_VERSION, 0,
             "A PyTorch model from torch.export.save, given as --model=FILE.pt2");
