/* An optimizer's result must not depend on how its weights are sharded. */
#include "core/cli/check_plugin/check.h"
#include "core/config/names.h"

#include <levin/optimizer.h>
#include <levin/random.h>
#include <math.h>

enum { COUNT = 1000, STEPS = 3 };

/* Each array has one more element, which no update may touch. */
typedef struct planes {
    float values[1 + LEVIN_MAX_STATES][COUNT + 1];
} planes;

typedef struct fixture {
    instance *optimizer;
    device host;
    const char *states[LEVIN_MAX_STATES];
    uint32_t state_count;
    double rate;
    uint32_t honoured;  /* The LEVIN_OVERRIDE_* that were needed, and that it promised. */
    double replacement; /* The value of each. */
} fixture;

/* A way to take the same steps, which must not change their result. */
typedef struct variation {
    int64_t piece;  /* The most weights in a run. */
    float scale;    /* The gradients are given as multiples of this. */
    bool describes; /* The operation of `describe` runs in place of `update`. */
} variation;

static const variation PLAIN = {COUNT, 1};

static levin_status prepare(check_env *plugin, uint32_t needed, fixture *self, levin_error *error)
{
    instance *cpu = NULL;
    LEVIN_TRY(check_create(plugin, &self->optimizer, error));
    const levin_optimizer *table = self->optimizer->table;
    const levin_value *rate = options_get(plugin->context.options, "optimizer.lr");
    EXPECT(rate->real > 0, "it has no real option \"lr\" with a default above zero.");
    self->rate = rate->real;
    if (needed && table->overrides)
        self->honoured = needed & table->overrides(self->optimizer->self, needed);
    self->state_count = table->states ? table->states(self->optimizer->self, self->states) : 0;
    EXPECT(self->state_count <= LEVIN_MAX_STATES, "it has %u states, and %d is the most.",
           self->state_count, LEVIN_MAX_STATES);
    for (uint32_t i = 0; i < self->state_count; i++) {
        EXPECT(self->states[i] && name_is_plain(self->states[i]),
               "state %u needs a name of letters, digits and '_'.", i);
        for (uint32_t other = 0; other < i; other++)
            EXPECT(!names_equal(self->states[i], self->states[other]), "two states are named %s.",
                   self->states[i]);
    }
    return check_open_cpu(plugin, &cpu, &self->host, error);
}

static levin_status run_described(const fixture *self, const levin_update *update,
                                  levin_error *error)
{
    const levin_optimizer *table = self->optimizer->table;
    NEED_SLOT(table, describe);
    levin_op op = {.struct_size = sizeof op};
    table->describe(self->optimizer->self, update, &op);
    EXPECT((op.code == LEVIN_OP_SCALE_ADD || op.code == LEVIN_OP_ADAM || op.code == LEVIN_OP_SGD) &&
               op.output.data == update->weights && levin_tensor_count(&op.output) == update->count,
           "`describe` must give a scale-add, Adam or SGD, with the run's weights as its output.");
    return update->device->accelerator->forward(update->device->self, NULL, &op, error);
}

/* Takes a few steps. */
static levin_status optimise(const fixture *self, variation way, planes *result, levin_error *error)
{
    const levin_optimizer *table = self->optimizer->table;
    float gradients[COUNT];
    *result = (planes){0};
    for (uint64_t i = 0; i <= COUNT; i++)
        result->values[0][i] = levin_random_uniform(0, i) - 0.5F;
    const float last = result->values[0][COUNT];
    for (int64_t step = 1; step <= STEPS; step++) {
        for (uint64_t i = 0; i < COUNT; i++)
            gradients[i] = (levin_random_uniform((uint64_t)step, i) - 0.5F) / way.scale;
        for (int64_t at = 0; at < COUNT; at += way.piece) {
            levin_update update = {.struct_size = sizeof update,
                                   .decays = 1,
                                   .count = COUNT - at < way.piece ? COUNT - at : way.piece,
                                   .weights = result->values[0] + at,
                                   .gradients = gradients + at,
                                   .gradient_scale = &way.scale,
                                   .step = step,
                                   .learning_rate = self->rate,
                                   .device = &self->host.table};
            if (self->honoured & LEVIN_OVERRIDE_WEIGHT_DECAY)
                update.weight_decay = &self->replacement;
            if (self->honoured & LEVIN_OVERRIDE_MOMENTUM)
                update.momentum = &self->replacement;
            for (uint32_t i = 0; i < self->state_count; i++)
                update.states[i] = result->values[1 + i] + at;
            LEVIN_TRY(way.describes ? run_described(self, &update, error)
                                    : table->update(self->optimizer->self, &update, error));
        }
    }
    for (uint32_t plane = 0; plane <= self->state_count; plane++)
        EXPECT(result->values[plane][COUNT] == (plane == 0 ? last : 0), "it writes past `count`.");
    return LEVIN_OK;
}

static levin_status is_unchanged(check_env *plugin, uint32_t needed, variation way,
                                 const char *advice, levin_error *error)
{
    fixture self = {.replacement = 0.25};
    planes plain, varied;
    LEVIN_TRY(prepare(plugin, needed, &self, error));
    LEVIN_TRY(optimise(&self, PLAIN, &plain, error));
    LEVIN_TRY(optimise(&self, way, &varied, error));
    for (uint32_t plane = 0; plane <= self.state_count; plane++)
        for (int i = 0; i < COUNT; i++) {
            const float expected = plain.values[plane][i], actual = varied.values[plane][i];
            EXPECT(fabsf(actual - expected) <= 1e-6F * fmaxf(1, fabsf(expected)),
                   "element %d of %s is %.9g instead of %.9g. %s", i,
                   plane ? self.states[plane - 1] : "the weights", actual, expected, advice);
        }
    return LEVIN_OK;
}

static levin_status ignores_sharding(check_env *plugin, levin_error *error)
{
    return is_unchanged(plugin, 0, (variation){37, 1},
                        "Treat each element on its own, and count steps by `update->step`.", error);
}

static levin_status applies_scale(check_env *plugin, levin_error *error)
{
    return is_unchanged(plugin, 0, (variation){COUNT, 1.0F / 64},
                        "Multiply each gradient by `*gradient_scale`.", error);
}

static levin_status describes_its_update(check_env *plugin, levin_error *error)
{
    const variation way = {COUNT, 1.0F / 64, true};
    LEVIN_TRY(is_unchanged(plugin, 0, way, "`describe` must give what `update` does.", error));
    return is_unchanged(plugin, LEVIN_OVERRIDE_WEIGHT_DECAY | LEVIN_OVERRIDE_MOMENTUM, way,
                        "`describe` must honour the overrides as `update` does.", error);
}

static levin_status follows_override(check_env *plugin, uint32_t override, const char *name,
                                     levin_error *error)
{
    fixture self = {0};
    planes results[2];
    LEVIN_TRY(prepare(plugin, override, &self, error));
    if (!self.honoured)
        return LEVIN_OK;
    for (int i = 0; i < 2; i++) {
        self.replacement = 0.25 + 0.5 * i;
        LEVIN_TRY(optimise(&self, PLAIN, &results[i], error));
    }
    for (int i = 0; i < COUNT; i++)
        if (results[0].values[0][i] != results[1].values[0][i])
            return LEVIN_OK;
    return levin_fail(error, LEVIN_FAILED,
                      "`overrides` promises to honour `update->%s`, which changes nothing.", name);
}

static levin_status follows_overrides(check_env *plugin, levin_error *error)
{
    LEVIN_TRY(follows_override(plugin, LEVIN_OVERRIDE_WEIGHT_DECAY, "weight_decay", error));
    return follows_override(plugin, LEVIN_OVERRIDE_MOMENTUM, "momentum", error);
}

const check optimizer_checks[] = {
    {"gives the same weights however they are cut into runs", ignores_sharding},
    {"applies the gradients' scale", applies_scale},
    {"honours the overrides that it promises", follows_overrides},
    {"describes the operation that its update queues", describes_its_update},
    {"lowers the loss", check_learns, SMALL_MLP},
    {"resumes bit for bit when sharded", check_resumes,
     "--strategy=ddp_sharded --devices=2 " SMALL_MLP},
    {0},
};
