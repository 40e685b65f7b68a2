/* The order of the passes. */
#include "core/compiler/passes/passes.h"

#include <string.h>

static const struct pass {
    const char *name;
    void (*run)(compilation *self);
} passes[] = {
    {"lora", pass_lora},             /* Add the adapters to their linear layers. */
    {"specialise", pass_specialise}, /* Keep what one mode needs. */
    {"classifier", pass_classifier}, /* Fuse the output layer with its cross-entropy. */
    {"share", pass_share},           /* Merge equal masks, constants and counts. */
    {"patterns", pass_patterns},     /* Recognise composites that were spelled out. */
    {"narrow", pass_narrow},         /* Compute only the position that is read. */
    {"cache", pass_cache},           /* Keep keys and values, to generate a token at a time. */
    {"legalise", pass_legalise},     /* Decompose what the accelerator declines. */
    {"totals", pass_totals},         /* Weight the outputs, and add them to the step's. */
    {"epilogues", pass_epilogues},   /* Fuse what follows a product into its kernel. */
    {"differentiate", pass_differentiate}, /* Append the backward pass. */
    {"sink", pass_sink},                   /* Take a classifier's losses from its gradient. */
    {"precision", pass_precision},         /* Choose the tensors to store as bf16. */
    {"destinations", pass_destinations},   /* Write results where they are wanted. */
    {"residuals", pass_residuals},         /* Add to a residual stream within its norm. */
    {"schedule", pass_schedule},           /* Fuse element-wise chains, and plan the memory. */
};

static const struct pass *pass_to_dump(const compilation *self)
{
    const ir_graph *g = self->source;
    const char *wanted = self->options->dump_after, *names = "";
    if (!self->options->dump)
        return NULL;
    for (size_t i = 0; i < LEVIN_COUNT(passes); i++) {
        if (wanted && wanted[0] ? strcmp(wanted, passes[i].name) == 0
                                : i + 1 == LEVIN_COUNT(passes))
            return &passes[i];
        names = ir_format(g->context, &self->program->graph.pool, "%s, %s", names, passes[i].name);
    }
    ir_refuse(g, "there is no pass named '%s'. The passes are%s.", wanted, names + 1);
}

/* Ends with the pass `last`, or runs all if that is NULL. */
static void run_passes_to(compilation *self, void (*last)(compilation *self))
{
    program *compiled = self->program;
    const struct pass *dumped = pass_to_dump(self);
    for (const struct pass *pass = passes; pass < passes + LEVIN_COUNT(passes); pass++) {
        pass->run(self);
        verify_graph(&compiled->graph, pass->name);
        verify_sizes(&compiled->graph, compiled->largest, compiled->largest);
        if (pass == dumped && compiled->instructions)
            print_program(compiled, self->options->dump);
        else if (pass == dumped)
            print_graph(&compiled->graph, self->options->dump);
        if (pass->run == last)
            break;
    }
}

static void run_passes(void *self)
{
    run_passes_to(self, NULL);
}

static levin_status compile(source_model *source, const compile_options *options, program *compiled,
                            void (*work)(void *self), levin_error *error)
{
    compilation self = {&source->graph, options, compiled};
    compiled->graph = (ir_graph){&source->context, &source->spec, options->mode};
    compiled->largest = options->largest;
    const levin_status status = ir_try(&source->context, work, &self, error);
    ir_pool_free(&self.previous.pool);
    return status;
}

levin_status compile_model(source_model *source, const compile_options *options, program *compiled,
                           levin_error *error)
{
    return compile(source, options, compiled, run_passes, error);
}

static void run_precision(void *self)
{
    run_passes_to(self, pass_precision);
}

levin_status compile_weight_reads(source_model *source, const compile_options *options,
                                  program *compiled, levin_error *error)
{
    return compile(source, options, compiled, run_precision, error);
}

static void run_commit(void *self)
{
    build_commit(self);
    pass_schedule(self);
}

levin_status compile_commit(source_model *source, const compile_options *options, program *compiled,
                            levin_error *error)
{
    return compile(source, options, compiled, run_commit, error);
}

void program_free(program *self)
{
    ir_pool_free(&self->graph.pool);
    *self = (program){0};
}

/* A metric couples nothing, since it does not change the weights. */
static const char *coupling_of(const ir_graph *g)
{
    for (uint32_t i = 0; i < g->output_count; i++) {
        const ir_output *output = &g->outputs[i];
        const ir_batching *batching = &output->value->batching;
        if (output->role != OUTPUT_METRIC && batching->kind == BATCH_COUPLED)
            return ir_format(g->context, &g->context->pool, "%s%s%s", batching->reason,
                             batching->place ? " at " : "", batching->place ? batching->place : "");
        const bool averages =
            batching->kind == BATCH_MEAN && !batching->count && output->value->type == LEVIN_F32;
        if (output->role == OUTPUT_UPDATE && batching->kind != BATCH_INVARIANT && !averages)
            return ir_format(g->context, &g->context->pool,
                             "the buffer %s, whose new value is no mean over the samples",
                             g->model->buffers[output->index].name);
    }
    return NULL;
}

static const char *first_coupled_metric(const ir_graph *g)
{
    for (const ir_output *output = g->outputs; output < g->outputs + g->output_count; output++)
        if (output->role == OUTPUT_METRIC && output->value->batching.kind == BATCH_COUPLED)
            return g->model->metrics[output->index];
    return NULL;
}

typedef struct coupling_search {
    compilation compilation;
    const char **reason;
} coupling_search;

static void run_coupling_search(void *argument)
{
    coupling_search *self = argument;
    pass_specialise(&self->compilation);
    pass_share(&self->compilation);
    *self->reason = coupling_of(&self->compilation.program->graph);
}

levin_status find_coupling(source_model *source, int32_t mode, const char **reason,
                           levin_error *error)
{
    program scratch = {{&source->context, &source->spec, mode}};
    const compile_options options = {mode, .prediction = ALL_PREDICTIONS};
    coupling_search search = {{&source->graph, &options, &scratch}, reason};
    const levin_status status = ir_try(&source->context, run_coupling_search, &search, error);
    if (status == LEVIN_OK && !*reason && !source->spec.coupled_metric)
        source->spec.coupled_metric = first_coupled_metric(&scratch.graph);
    ir_pool_free(&search.compilation.previous.pool);
    program_free(&scratch);
    return status;
}

typedef struct size_check {
    program *program;
    dim_values at;
} size_check;

static void run_size_check(void *argument)
{
    const size_check *self = argument;
    verify_sizes(&self->program->graph, self->at, self->program->largest);
}

levin_status program_check_sizes(program *self, dim_values at, levin_error *error)
{
    return ir_try(self->graph.context, run_size_check, &(size_check){self, at}, error);
}
