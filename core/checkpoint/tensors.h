/* A model's parameters and buffers as one numbered list, parameters first, as files hold them. */
#ifndef LEVIN_CORE_CHECKPOINT_TENSORS_H
#define LEVIN_CORE_CHECKPOINT_TENSORS_H

#include "core/checkpoint/checkpoint.h"

#include <string.h>

/* Files hold tensors by falling element size, from this one down, so that each is aligned. */
enum { WIDEST_ELEMENT = 8 };

typedef struct model_tensor {
    const char *name;
    int32_t type, rank;
    const int64_t *shape;
    int64_t count;
    bool exported;
} model_tensor;

static inline uint32_t model_tensor_count(const model_spec *spec)
{
    return spec->parameter_count + spec->buffer_count;
}

static inline model_tensor model_tensor_at(const model_spec *spec, uint32_t index)
{
    if (index < spec->parameter_count) {
        const model_parameter *found = &spec->parameters[index];
        return (model_tensor){found->spec.name,  LEVIN_F32,    found->spec.rank,
                              found->spec.shape, found->count, true};
    }
    const model_buffer *found = &spec->buffers[index - spec->parameter_count];
    const bool exported = !(found->flags & LEVIN_BUFFER_NOT_EXPORTED);
    return (model_tensor){found->name,        found->shape.type, found->shape.rank,
                          found->shape.sizes, found->count,      exported};
}

static inline uint32_t model_alias_tensor(const model_spec *spec, const model_alias *alias)
{
    return alias->index + (alias->is_buffer ? spec->parameter_count : 0);
}

static inline bool is_head(const model_spec *spec, uint32_t index)
{
    return index < spec->parameter_count &&
           spec->parameters[index].spec.flags & LEVIN_PARAMETER_HEAD;
}

/* Under LoRA, each parameter but the head's is one of these two. */
static inline bool is_base(const model_spec *spec, uint32_t index)
{
    return spec->lora.rank > 0 && index < spec->lora.first && !is_head(spec, index);
}

static inline bool is_adapter(const model_spec *spec, uint32_t index)
{
    return spec->lora.rank > 0 && index >= spec->lora.first && index < spec->parameter_count;
}

static inline size_t model_tensor_bytes(const model_tensor *self)
{
    return (size_t)(self->count * levin_type_size(self->type));
}

/* The tensor's entry for `safetensors_header`, under that name. */
static inline safetensors_entry model_tensor_entry(const model_tensor *self, const char *name)
{
    safetensors_entry entry = {.name = name, .type = element_of(self->type), .rank = self->rank};
    memcpy(entry.shape, self->shape, (size_t)self->rank * sizeof *self->shape);
    return entry;
}

#endif
