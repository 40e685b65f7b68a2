/* A model's gradients are compared with finite differences of its loss, on a few real samples. */
#include "core/cli/check_plugin/check.h"
#include "core/runtime/network.h"

#include <levin/random.h>
#include <math.h>
#include <string.h>

enum { SAMPLES = 3, MANY_TARGETS = 32, SEEDS = 3 };

/* The tolerance, relative to a gradient's norm. Single precision and kinks such as ReLU's allow
 * nothing much tighter. */
static const double TOLERANCE = 0.02;

typedef struct unit_buffers {
    float *weights, *gradients;
    float *copies[2]; /* The model gets these alternately if `relocates` is set. */
    int current;
} unit_buffers;

/* A model on the CPU, with a minimal strategy. */
typedef struct fixture {
    network *net;
    device host;
    instance strategy;
    const levin_unit *units;
    unit_buffers *buffers;
    uint32_t unit_count;
    int relocates;
    int64_t samples;
    levin_dataset set;
    check_samples data;
} fixture;

static levin_status enter(void *opaque, levin_visit *visit, levin_error *error)
{
    const fixture *self = opaque;
    unit_buffers *unit = &self->buffers[visit->unit];
    const size_t size = (size_t)self->units[visit->unit].count * sizeof(float);
    (void)error;
    visit->weights = self->relocates ? memcpy(unit->copies[unit->current ^= 1], unit->weights, size)
                                     : unit->weights;
    visit->gradients = unit->gradients;
    visit->accumulate = visit->pass > 0;
    return LEVIN_OK;
}

static levin_status leave(void *opaque, const levin_visit *visit, levin_error *error)
{
    const fixture *self = opaque;
    const unit_buffers *unit = &self->buffers[visit->unit];
    (void)error;
    for (int64_t i = 0; self->relocates && i < self->units[visit->unit].count; i++)
        unit->copies[unit->current][i] = NAN;
    return LEVIN_OK;
}

static levin_status read_samples(check_env *plugin, const instance *model, fixture *self,
                                 model_data *described, levin_error *error)
{
    const levin_model *table = model->table;
    const bool takes_fields = table->flags & LEVIN_MODEL_TAKES_FIELDS;
    const levin_dataset *set = &self->set;
    instance *data = NULL;
    LEVIN_TRY(check_open_data(plugin, table->context ? table->context(model->self) : 0,
                              takes_fields, &data, &self->set, error));
    EXPECT(set->count > 0, "--data has no training samples.");
    *described = (model_data){set->schema, set->fields, takes_fields ? set->field_count : 0,
                              set->flags & LEVIN_DATASET_IGNORES_LABELS};
    const int64_t indices[SAMPLES] = {0, 1 % set->count, 2 % set->count};
    self->samples = SAMPLES;
    check_samples_allocate(&self->data, data, set, SAMPLES, 0);
    return check_samples_fill(&self->data, indices, 0, SAMPLES, error);
}

static levin_status prepare(check_env *plugin, fixture *self, levin_error *error)
{
    static const levin_strategy table = {sizeof table, .enter = enter, .leave = leave};
    instance *model = NULL, *cpu = NULL;
    model_data data;
    uint64_t activation_bytes = 0;
    LEVIN_TRY(check_create(plugin, &model, error));
    LEVIN_TRY(read_samples(plugin, model, self, &data, error));
    levin_error reason;
    const levin_status status = network_build(model, &data, &self->net, &reason);
    EXPECT(status == LEVIN_OK, "%.900s If it needs other data, add --data=PATH.", reason.message);
    LEVIN_TRY(check_open_cpu(plugin, &cpu, &self->host, error));
    const network_use use = {SAMPLES, LEVIN_PASS_TRAIN, .length = self->data.length};
    LEVIN_TRY(network_plan(self->net, cpu, &use, &activation_bytes, error));
    LEVIN_TRY(network_open(self->net, &self->host.table, error));

    self->strategy = (instance){.table = &table, .self = self};
    self->units = network_spec(self->net)->groups;
    self->unit_count = network_spec(self->net)->group_count;
    self->buffers = check_alloc(self->unit_count * sizeof *self->buffers);
    for (uint32_t i = 0; i < self->unit_count; i++) {
        const int64_t count = self->units[i].count;
        float *floats = check_alloc(4 * (uint64_t)count * sizeof *floats);
        self->buffers[i] =
            (unit_buffers){floats, floats + count, {floats + 2 * count, floats + 3 * count}};
        LEVIN_TRY(network_initialise(self->net, i, 0, floats, error));
    }
    return LEVIN_OK;
}

/* Runs the samples as one micro-batch, or as two, of which the first has one sample. */
static levin_status run(fixture *self, int32_t mode, uint32_t passes, double *loss,
                        levin_error *error)
{
    levin_totals totals = {0};
    for (uint32_t index = 0; index < passes; index++) {
        void *const *tensors = check_samples_from(&self->data, index);
        const levin_pass pass = {.struct_size = sizeof pass,
                                 .mode = mode,
                                 .count = index + 1 < passes ? 1 : self->samples - index,
                                 .first_sample = index,
                                 .random_key = 1,
                                 .inputs = tensors[SLOT_INPUT],
                                 .targets = tensors[SLOT_TARGET],
                                 .totals = &totals};
        const network_batch batch = {.pass = pass,
                                     .fields = (const void *const *)tensors + SLOT_FIELDS,
                                     .length = self->data.length,
                                     .step_samples = self->samples,
                                     .index = index,
                                     .per_step = passes};
        LEVIN_TRY(network_run(self->net, &self->strategy, &batch, error));
    }
    EXPECT(totals.weight > 0, "it adds no weight to `totals`.");
    *loss = totals.loss;
    return LEVIN_OK;
}

static float *copy_of(const float *values, int64_t count)
{
    const size_t size = (size_t)count * sizeof *values;
    return memcpy(check_alloc(size), values, size);
}

static double norm_of(const float *values, int64_t count)
{
    double squares = 0;
    for (int64_t i = 0; i < count; i++)
        squares += (double)values[i] * values[i];
    return sqrt(squares);
}

/* One parameter's gradient, and a direction in which to test it. */
typedef struct probe {
    const model_parameter *parameter;
    const float *start, *gradient;
    double length;
    int along; /* The gradient's own direction shows a wrong size; random signs, missing terms. */
} probe;

/* Moves the weights by about `step` each, and returns the change in the loss that the gradient
 * predicts. */
static double perturb(const fixture *self, const probe *test, double step)
{
    const int64_t count = test->parameter->count;
    float *weights = self->buffers[test->parameter->group].weights + test->parameter->offset;
    const double scale = sqrt((double)count) / test->length;
    double change = 0;
    for (int64_t i = 0; i < count; i++) {
        const double sign = levin_random(2, (uint64_t)i) % 2 ? 1 : -1;
        weights[i] =
            (float)(test->start[i] + step * (test->along ? scale * test->gradient[i] : sign));
        change += test->gradient[i] * ((double)weights[i] - test->start[i]);
    }
    return change;
}

/* No one step suits every parameter: a large one meets curvature, and a small one rounding. */
static levin_status try_probe(fixture *self, int32_t mode, const probe *test, levin_error *error)
{
    static const double steps[] = {1e-3, 1e-4, 1e-2, 1e-5, 3e-4, 3e-3, 3e-5, 3e-6, 3e-2};
    double closest = INFINITY, claimed = NAN, measured = NAN;
    for (size_t i = 0; i < LEVIN_COUNT(steps); i++) {
        double above = 0, below = 0, predicted = perturb(self, test, steps[i]);
        LEVIN_TRY(run(self, mode, 1, &above, error));
        predicted -= perturb(self, test, -steps[i]);
        LEVIN_TRY(run(self, mode, 1, &below, error));
        perturb(self, test, 0);
        const double slope = predicted / (2 * steps[i]), truth = (above - below) / (2 * steps[i]);
        /* Rounding limits the precision of a slope where the loss is flat. */
        const double floor = steps[i] >= 1e-3 ? 2e-5 * fabs(above) : 0;
        if (fabs(slope - truth) <= TOLERANCE * fmax(fabs(slope), test->length) + floor &&
            (truth != 0 || floor > 0))
            return LEVIN_OK;
        if (truth != 0 && !(fabs(slope - truth) >= closest))
            closest = fabs(slope - truth), claimed = slope, measured = truth;
    }
    return levin_fail(error, LEVIN_FAILED,
                      "for %s, the gradient gives a slope of %.4g %s, where the loss has %.4g. It "
                      "must be the gradient of the loss sum, not of its mean.",
                      test->parameter->spec.name, claimed,
                      test->along ? "in its own direction" : "in a random direction", measured);
}

static float **keep_gradients(const fixture *self)
{
    float **kept = check_alloc(self->unit_count * sizeof *kept);
    for (uint32_t i = 0; i < self->unit_count; i++)
        kept[i] = copy_of(self->buffers[i].gradients, self->units[i].count);
    return kept;
}

static levin_status try_parameter(fixture *self, int32_t mode, const model_parameter *parameter,
                                  const float *gradient, levin_error *error)
{
    const float *weights = self->buffers[parameter->group].weights + parameter->offset;
    probe test = {parameter, copy_of(weights, parameter->count), gradient,
                  norm_of(gradient, parameter->count)};
    EXPECT(isfinite(test.length), "the gradient of %s is not finite.", parameter->spec.name);
    for (test.along = test.length > 0; test.along >= 0; test.along--)
        LEVIN_TRY(try_probe(self, mode, &test, error));
    return LEVIN_OK;
}

/* Tries the parameters that have not `matched` yet, from the initial weights of `seed`. */
static levin_status try_seed(fixture *self, uint64_t seed, char *matched, levin_error *error)
{
    double trained = 0, evaluated = 0;
    for (uint32_t i = 0; i < self->unit_count; i++)
        LEVIN_TRY(network_initialise(self->net, i, seed, self->buffers[i].weights, error));
    LEVIN_TRY(run(self, LEVIN_PASS_EVALUATE, 1, &evaluated, error));
    LEVIN_TRY(run(self, LEVIN_PASS_TRAIN, 1, &trained, error));
    EXPECT(isfinite(trained), "the loss of the initial weights is %g.", trained);
    /* Without dropout, the quicker pass gives the same loss. */
    const int32_t mode = trained == evaluated ? LEVIN_PASS_EVALUATE : LEVIN_PASS_TRAIN;
    float **gradients = keep_gradients(self);
    const model_spec *spec = network_spec(self->net);
    for (uint32_t i = 0; i < spec->parameter_count; i++) {
        const model_parameter *each = &spec->parameters[i];
        if (!matched[i] && !(each->spec.flags & LEVIN_PARAMETER_FROZEN))
            LEVIN_TRY(
                try_parameter(self, mode, each, gradients[each->group] + each->offset, error));
        matched[i] = 1;
    }
    return LEVIN_OK;
}

/* Weights that happen to lie on a kink make a true gradient look wrong. A wrong one stays wrong
 * from other weights. */
static levin_status matches_differences(check_env *plugin, levin_error *error)
{
    fixture self = {0};
    LEVIN_TRY(prepare(plugin, &self, error));
    /* Long sequences are slow, and one of them already has many targets. */
    if (self.data.sizes[SLOT_TARGET] >= MANY_TARGETS * sizeof(int32_t) &&
        !network_coupling(self.net, LEVIN_PASS_TRAIN))
        self.samples = 1;
    char *matched = check_alloc(network_spec(self.net)->parameter_count);
    levin_status status = LEVIN_FAILED;
    for (uint64_t seed = 0; seed < SEEDS && status == LEVIN_FAILED; seed++)
        status = try_seed(&self, seed, matched, error);
    return status;
}

/* Runs a second time, with relocated weights or more micro-batches, which must change nothing. */
static levin_status is_unchanged(check_env *plugin, int relocates, uint32_t passes,
                                 const char *advice, levin_error *error)
{
    fixture self = {0};
    double before = 0, after = 0;
    LEVIN_TRY(prepare(plugin, &self, error));
    const char *coupling = network_coupling(self.net, LEVIN_PASS_TRAIN);
    if (coupling && passes > 1)
        return levin_fail(error, CHECK_SKIPPED, "its samples are coupled (%s).", coupling);
    LEVIN_TRY(run(&self, LEVIN_PASS_TRAIN, 1, &before, error));
    float **gradients = keep_gradients(&self);
    self.relocates = relocates;
    LEVIN_TRY(run(&self, LEVIN_PASS_TRAIN, passes, &after, error));
    EXPECT(fabs(after - before) <= 1e-4 * fabs(before), "the loss went from %.7g to %.7g. %s",
           before, after, advice);
    for (uint32_t unit = 0; unit < self.unit_count; unit++) {
        const int64_t count = self.units[unit].count;
        const double length = norm_of(gradients[unit], count);
        for (int64_t i = 0; i < count; i++)
            gradients[unit][i] -= self.buffers[unit].gradients[i];
        EXPECT(norm_of(gradients[unit], count) <= 1e-3 * length + 1e-7,
               "the gradient of the unit %s changed. %s", self.units[unit].name, advice);
    }
    return LEVIN_OK;
}

static levin_status accumulates(check_env *plugin, levin_error *error)
{
    return is_unchanged(plugin, 0, 2,
                        "Add to the gradients and the totals, sum over the samples, and draw "
                        "randomness from `random_key` and `first_sample`.",
                        error);
}

static levin_status keeps_no_weight_pointer(check_env *plugin, levin_error *error)
{
    return is_unchanged(plugin, 1, 1,
                        "Take the pointers from `pass->weights` in every call, and only those of "
                        "the current unit.",
                        error);
}

static levin_status claims_no_other_path(check_env *plugin, levin_error *error)
{
    instance *model = NULL;
    LEVIN_TRY(check_create(plugin, &model, error));
    const levin_model *table = model->table;
    const char *const paths[] = {"", "no such file", plugin->folder, "/dev/null"};
    for (size_t i = 0; table->recognise && i < LEVIN_COUNT(paths); i++)
        EXPECT(!table->recognise(model->self, paths[i]),
               "`recognise` claims '%.800s', and so would take other plugins' models.", paths[i]);
    return LEVIN_OK;
}

const check model_checks[] = {
    {"has the gradients that finite differences give", matches_differences},
    {"gives the same sums however a batch is split", accumulates},
    {"keeps no pointer to weights from one call to the next", keeps_no_weight_pointer},
    {"recognises no path that holds no model", claims_no_other_path},
    {"trains fully sharded to one process's weights", check_same_weights, "--max-steps=2",
     "--strategy=ddp_fully_sharded --devices=2"},
    {0},
};
