/* The attention instructions: P = softmax(scale Q K' + mask), Y = P V. The backward pass computes P
 * again. Views of bf16 go to cuDNN where it can take them, and else to the kernels of flash.cuh.
 * Real ones go to cuBLASLt, which keeps some heads' scores at a time in scratch memory. */
#include "attention.h"

#include "gemm.h"

#include <string.h>

enum { NARROW = 64, WIDE = 128, SCORES_BYTES = 256 << 20 };

/* A view's part for some samples, and for one head of each of some groups. */
typedef struct part {
    int64_t sample, samples, group, groups, repeat;
} part;

/* `repeats` is the number of the view's heads in a group. */
static levin_view part_of(levin_view view, const part *at, int64_t repeats)
{
    if (!view.type)
        return view;
    view = sliced(view, 0, at->sample, at->samples);
    view = sliced(view, 1, at->group * repeats + at->repeat % repeats, at->groups);
    view.strides[1] *= repeats;
    return view;
}

/* Rows are padded to 16 bytes, for cuBLASLt's faster kernels. */
static levin_view scratch_scores(gpu *self, const levin_view *q, int64_t keys)
{
    const int64_t shape[] = {q->shape[0], q->shape[1], q->shape[2], round_up(keys, QUAD)};
    return sliced(scratch_view(self, LEVIN_F32, 4, shape), 3, 0, keys);
}

static void attend_part(gpu *self, const attention *given, const part *at)
{
    const int64_t repeats = given->q.shape[1] / given->k.shape[1];
    const levin_view none = {0}, q = part_of(given->q, at, repeats);
    const levin_view k = part_of(given->k, at, 1), v = part_of(given->v, at, 1);
    const levin_view mask = part_of(given->mask, at, repeats), dy = part_of(given->dy, at, repeats);
    const levin_view log_sums = dy.type ? none : part_of(given->log_sums, at, repeats);
    const levin_view weights = scratch_scores(self, &q, k.shape[2]);
    const levin_view gradients = dy.type ? scratch_scores(self, &q, k.shape[2]) : none;
    gpu_matmul(self, weights, q, transposed(k), none);
    if (dy.type)
        gpu_matmul(self, gradients, dy, transposed(v), none);
    const int64_t rows = q.shape[0] * q.shape[1] * q.shape[2];
    LAUNCH(self, attention_weights, row_blocks(rows), .products = weights.data,
           .gradients = gradients.data, .log_sums = log_sums.data, .mask = mask.data, .rows = rows,
           .heads = q.shape[1], .queries = q.shape[2], .keys = k.shape[2],
           .stride = weights.strides[2],
           .mask_strides = {mask.strides[0], mask.strides[1], mask.strides[2], mask.strides[3]},
           .log_sum_strides = {log_sums.strides[0], log_sums.strides[1]}, .causal = given->causal,
           .scale = given->scale);
    if (!dy.type) {
        gpu_matmul(self, part_of(given->y, at, repeats), weights, v, none);
        return;
    }
    const levin_view dk = part_of(given->dk, at, 1), dv = part_of(given->dv, at, 1);
    gpu_matmul(self, part_of(given->dq, at, repeats), gradients, k, none);
    gpu_matmul(self, dk, transposed(gradients), q, at->repeat ? dk : none);
    gpu_matmul(self, dv, transposed(weights), dy, at->repeat ? dv : none);
}

void attend_by_products(gpu *self, const attention *given)
{
    const int64_t samples = given->k.shape[0], groups = given->k.shape[1];
    const int64_t fitting = divide_up(SCORES_BYTES, given->q.shape[2] * given->k.shape[2] * 4);
    const uint64_t kept = self->scratch_used;
    part at;
    for (at.sample = 0; at.sample < samples; at.sample += at.samples) {
        at.samples = min_i64(samples - at.sample, max_i64(fitting / groups, 1));
        for (at.group = 0; at.group < groups; at.group += at.groups) {
            at.groups = min_i64(groups - at.group, fitting);
            for (at.repeat = 0; at.repeat < given->q.shape[1] / groups; at.repeat++) {
                attend_part(self, given, &at);
                self->scratch_used = kept;
            }
        }
    }
}

static head_tensor head_tensor_of(const levin_view *view)
{
    return (head_tensor){.data = view->data,
                         .sample_stride = view->strides[0],
                         .head_stride = view->strides[1],
                         .token_stride = view->strides[2],
                         .heads = (int32_t)view->shape[1],
                         .tokens = (int32_t)view->shape[2],
                         .width = (int32_t)view->shape[3],
                         .aligned = has_aligned_rows(view) && (uintptr_t)view->data % 16 == 0};
}

static int64_t flash_blocks(const levin_view *view)
{
    return view->shape[0] * view->shape[1] * divide_up(view->shape[2], FLASH_TILE);
}

static void attend_by_flash(gpu *self, const attention *given)
{
    flash_arguments arguments = {head_tensor_of(&given->q),
                                 head_tensor_of(&given->k),
                                 head_tensor_of(&given->v),
                                 head_tensor_of(&given->y),
                                 head_tensor_of(&given->dy),
                                 head_tensor_of(&given->dq),
                                 head_tensor_of(&given->dk),
                                 head_tensor_of(&given->dv),
                                 .mask = given->mask.data,
                                 .log_sums = given->log_sums.data,
                                 .query_terms = given->query_terms,
                                 .causal = given->causal,
                                 .scale = given->scale};
    memcpy(arguments.mask_strides, given->mask.strides, sizeof arguments.mask_strides);
    const int narrow = given->q.shape[3] <= NARROW && given->v.shape[3] <= NARROW;
    if (!given->dy.type) {
        gpu_launch(self, narrow ? KERNEL_flash_forward_64 : KERNEL_flash_forward_128,
                   flash_blocks(&given->q), 1, &arguments);
        return;
    }
    gpu_launch(self, narrow ? KERNEL_flash_queries_64 : KERNEL_flash_queries_128,
               flash_blocks(&given->q), 1, &arguments);
    gpu_launch(self, narrow ? KERNEL_flash_keys_64 : KERNEL_flash_keys_128, flash_blocks(&given->k),
               1, &arguments);
}

static attention attention_of(const levin_instruction *instruction)
{
    const levin_view *in = instruction->inputs, *out = instruction->outputs;
    attention given = {in[0], in[1], in[2], .causal = instruction->causal,
                       .scale = (float)instruction->scale};
    if (instruction->input_count > 3 && in[3].type)
        given.mask = in[3];
    const int forward = instruction->code == LEVIN_INSTRUCTION_ATTENTION;
    given.y = forward ? out[0] : in[4];
    given.log_sums = forward ? out[1] : in[5];
    if (!forward) {
        given.dy = in[6];
        given.dq = out[0];
        given.dk = out[1];
        given.dv = out[2];
    }
    return given;
}

static int accepts(const levin_instruction *instruction, precision arithmetic)
{
    const attention given = attention_of(instruction);
    const int32_t type = given.q.type;
    const levin_view *others[] = {&given.k,  &given.v,  &given.y, &given.dy,
                                  &given.dq, &given.dk, &given.dv};
    for (size_t i = 0; i < LEVIN_COUNT(others); i++)
        if (others[i]->type && others[i]->type != type)
            return 0;
    if ((given.mask.type && given.mask.type != LEVIN_F32) || view_count(&given.k) == 0 ||
        max_i64(given.q.shape[2], given.k.shape[2]) > INT32_MAX - FLASH_TILE)
        return 0;
    return type == LEVIN_F32 ||
           (type == LEVIN_BF16 && arithmetic == PRECISION_BF16 &&
            max_i64(given.q.shape[3], given.v.shape[3]) <= WIDE &&
            max_i64(flash_blocks(&given.q), flash_blocks(&given.k)) <= INT32_MAX);
}

static void run(gpu *self, const levin_instruction *instruction)
{
    attention given = attention_of(instruction);
    if (given.q.type == LEVIN_F32) {
        attend_by_products(self, &given);
        return;
    }
    if (given.dy.type)
        given.query_terms = gpu_scratch(self, (uint64_t)view_count(&given.log_sums) * 8);
    if (!attend_by_cudnn(self, &given))
        attend_by_flash(self, &given);
}

const instruction_kind attention_instruction = {accepts, run};
