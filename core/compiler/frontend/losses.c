/* The losses that Levin makes for a model. They take the run's options (--loss, --label-smoothing
 * and --class-weights), and tell which scores evaluation can compare with which targets. */
#include "core/compiler/frontend/builder.h"

/* The tensor of the batch that `x` is, element for element, or NULL. */
static const ir_value *batch_tensor_of(ir_graph *g, const ir_value *x)
{
    while (ir_covers_root(g, x) && ir_has_order(g, &x->layout, ROW_MAJOR) &&
           ir_has_order(g, &x->root->layout, ROW_MAJOR)) {
        x = x->root;
        if (x->storage.kind == STORAGE_BATCH)
            return x;
        if (!ir_is(x, &op_map) || x->node->attributes.function != LEVIN_FN_CAST ||
            x->type == LEVIN_BOOL)
            break;
        x = x->node->inputs[0];
    }
    return NULL;
}

static void record_scores(builder *self, model_scores described, ir_value *scores,
                          const ir_value *targets)
{
    const ir_value *source = batch_tensor_of(self->graph, targets);
    const bool is_usable = source && !levin_dim_is_symbolic(described.width);
    described.slot = source ? (uint32_t)source->storage.index : 0;
    described.type = source ? source->type : 0;
    self->spec->scores = described;
    self->scores = is_usable ? scores : NULL;
    self->logits = scores;
    self->likelihood = NULL;
    self->losses++;
}

static void record_classification(builder *self, const ir_classification *given)
{
    record_scores(self,
                  (model_scores){SCORES_OF_CLASSES, .width = ir_size(given->logits, -1),
                                 .ignored_label = given->ignored_label},
                  given->logits, given->labels);
}

/* A row is a sample's numbers or, if their count varies, a single one. */
static void record_estimates(builder *self, loss_kind kind, ir_value *scores,
                             const ir_value *target)
{
    ir_graph *g = self->graph;
    levin_dim width;
    if (!dim_divide(g->context, ir_count(g, &scores->layout), LEVIN_DIM_BATCH, &width) ||
        levin_dim_is_symbolic(width))
        width = 1;
    record_scores(
        self,
        (model_scores){kind == LOSS_BCE ? SCORES_OF_LABELS : SCORES_OF_VALUES, .width = width},
        scores, target);
}

static ir_value *class_weights(builder *self, levin_dim classes)
{
    model_spec *spec = self->spec;
    if (!self->class_weights) {
        void *values;
        self->class_weights =
            builder_constant(self, &(levin_shape){LEVIN_F32, 1, {classes}}, &values);
        spec->class_weights = values;
        spec->class_count = classes;
    }
    if (classes != spec->class_count)
        ir_refuse(self->graph, "--class-weights cannot apply, since the model's cross-entropies "
                               "differ in their classes.");
    return self->class_weights;
}

ir_value *losses_cross_entropy(builder *self, ir_classification given)
{
    ir_graph *g = self->graph;
    const model_data *data = &self->spec->data;
    if ((data->smoothing > 0 && given.smoothing > 0) ||
        (data->weighs_classes && given.class_weights))
        ir_refuse(g, "the cross-entropy has its own %s. Leave the option out.",
                  given.smoothing > 0 && data->smoothing > 0 ? "--label-smoothing"
                                                             : "--class-weights");
    if (data->smoothing > 0)
        given.smoothing = data->smoothing;
    if (data->weighs_classes && given.logits->layout.rank > 0)
        given.class_weights = class_weights(self, ir_size(given.logits, -1));
    ir_value *loss = ir_cross_entropy(g, &given);
    record_classification(self, &given);
    self->has_cross_entropy = true;
    if (given.reduction == LEVIN_LOSS_MEAN && given.smoothing == 0 && !given.class_weights)
        self->likelihood = loss;
    return loss;
}

static ir_value *one_hot_loss(builder *self, ir_classification given)
{
    ir_value *loss = ir_one_hot_loss(self->graph, &given);
    record_classification(self, &given);
    return loss;
}

static ir_value *estimate_loss(builder *self, loss_kind kind, ir_value *prediction,
                               ir_value *target)
{
    ir_value *loss = ir_loss(self->graph, kind, prediction, target);
    record_estimates(self, kind, prediction, target);
    return loss;
}

static bool is_one_hot(ir_graph *g, loss_kind kind, const ir_value *prediction,
                       const ir_value *target)
{
    return kind == LOSS_BCE && ir_wide_type(target->type) == LEVIN_I64 &&
           ir_count(g, &prediction->layout) != ir_count(g, &target->layout);
}

ir_value *losses_chosen(builder *self, ir_value *prediction, ir_value *target)
{
    ir_graph *g = self->graph;
    loss_kind kind = self->spec->data.loss;
    if (kind == LOSS_AUTO)
        kind = ir_wide_type(target->type) == LEVIN_I64 ? LOSS_CROSS_ENTROPY : LOSS_MSE;
    ir_value *loss = kind == LOSS_CROSS_ENTROPY
                         ? losses_cross_entropy(self, ir_classify(g, prediction, target))
                     : is_one_hot(g, kind, prediction, target)
                         ? one_hot_loss(self, ir_classify(g, prediction, target))
                         : estimate_loss(self, kind, prediction, target);
    self->loss_was_chosen = true;
    self->logits = prediction; /* With its classes where the model has them. */
    return loss;
}

static ir_value *classification_layer(builder *self, const ir_layer *layer, ir_value *const *inputs,
                                      bool fits)
{
    ir_graph *g = self->graph;
    const model_data *data = &self->spec->data;
    ir_classification given = {inputs[0], inputs[1], .ignored_label = IGNORED_LABEL};
    if (data->loss == LOSS_MSE || data->loss == LOSS_L1)
        return estimate_loss(self, data->loss, inputs[0], inputs[1]);
    if (fits && data->loss != LOSS_BCE && !data->ignores_labels && data->smoothing == 0 &&
        !data->weighs_classes) {
        record_classification(self, &given);
        return self->likelihood = ir_apply_layer(g, layer, inputs, NULL);
    }
    given.labels = ir_reshape(g, inputs[1], inputs[0]->layout.rank - 1, inputs[0]->layout.shape);
    return (data->loss == LOSS_BCE ? one_hot_loss : losses_cross_entropy)(self, given);
}

ir_value *losses_layer(builder *self, const ir_layer *layer, ir_value *const *inputs, bool fits)
{
    const loss_kind kind = self->spec->data.loss == LOSS_AUTO ? LOSS_MSE : self->spec->data.loss;
    self->loss_was_chosen = true;
    if (layer->code == LEVIN_OP_CROSS_ENTROPY)
        return classification_layer(self, layer, inputs, fits);
    if (kind == LOSS_CROSS_ENTROPY)
        ir_refuse(self->graph,
                  "--loss=cross_entropy needs classes, but the targets are real numbers.");
    if (!fits || kind != LOSS_MSE)
        return estimate_loss(self, kind, inputs[0], inputs[1]);
    record_estimates(self, kind, inputs[0], inputs[1]);
    return ir_apply_layer(self->graph, layer, inputs, NULL);
}

void losses_end(builder *self)
{
    ir_graph *g = self->graph;
    model_spec *spec = self->spec;
    const model_data *data = &spec->data;
    const bool has_loss = self->loss || self->model->forward;
    if (has_loss && data->loss != LOSS_AUTO && !self->loss_was_chosen)
        ir_refuse(g, "model %s has a loss of its own, so --loss cannot apply. Leave it out.",
                  spec->name);
    if (has_loss && (data->smoothing > 0 || data->weighs_classes) && !self->has_cross_entropy)
        ir_refuse(g, "--%s applies only to a cross-entropy, and the loss of model %s has none.",
                  data->weighs_classes ? "class-weights" : "label-smoothing", spec->name);

    const ir_value *evaluated = self->loss;
    while (evaluated && ir_is(evaluated, &op_by_mode))
        evaluated = evaluated->node->inputs[1];
    spec->loss_is_likelihood = self->likelihood && evaluated == self->likelihood;

    const model_scores *scores = &spec->scores;
    if (self->loss && self->losses == 1 && self->scores) {
        const bool has_one_label =
            scores->kind == (scores->width == 1 ? SCORES_OF_LABELS : SCORES_OF_CLASSES) &&
            ir_count(g, &self->scores->layout) ==
                dim_multiply(g->context, LEVIN_DIM_BATCH, scores->width);
        if (data->wants_scores >= (has_one_label ? SCORES_FOR_ONE_LABEL : SCORES_ALWAYS)) {
            ir_add_output(g, OUTPUT_SCORES, 0, self->scores);
            return;
        }
    }
    spec->scores.kind = SCORES_NONE;
}
