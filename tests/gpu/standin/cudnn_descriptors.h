/* cuDNN's descriptors, and the graphs that they describe. cudnn.cpp is the backend API, and
 * cudnn_operations.cpp checks and computes the operations. */
#pragma once

#include "traffic.h"

#pragma GCC visibility push(default)
#include <cudnn.h>
#pragma GCC visibility pop

namespace standin::cudnn
{

using sizes = std::vector<int64_t>;

/* Attributes are copied when they are set, and so are the descriptors among them. */
struct descriptor {
    cudnnBackendDescriptorType_t kind;
    bool finalised = false;
    std::map<cudnnBackendAttributeName_t, sizes> integers; /* Also enums, booleans and pointers. */
    std::map<cudnnBackendAttributeName_t, float> reals;
    std::map<cudnnBackendAttributeName_t, std::vector<std::shared_ptr<const descriptor>>> links;

    const sizes &list(cudnnBackendAttributeName_t name) const
    {
        require(integers.count(name), "a cuDNN descriptor lacks an attribute");
        return integers.at(name);
    }

    int64_t integer(cudnnBackendAttributeName_t name) const
    {
        require(list(name).size() == 1, "a cuDNN attribute should be one number");
        return list(name)[0];
    }

    const descriptor &link(cudnnBackendAttributeName_t name, cudnnBackendDescriptorType_t to) const
    {
        require(links.count(name) && links.at(name).size() == 1 && links.at(name)[0]->kind == to,
                "a cuDNN descriptor lacks another, of the right kind");
        return *links.at(name)[0];
    }
};

struct tensor {
    explicit tensor(const descriptor &described);
    int64_t id, alignment, type;
    sizes shape, strides;
    bool is_virtual, by_value;

    int64_t count() const;
    /* The bytes from its first element to the end of its last. */
    size_t span() const;
};

struct operation {
    /* Ends the process if the operation is malformed. */
    explicit operation(const descriptor &given);
    descriptor described;
    std::vector<tensor> inputs;
    std::vector<tensor> output; /* One. */

    bool convolves() const;
};

struct graph {
    explicit graph(const descriptor &given);
    std::vector<operation> operations;
    std::map<int64_t, tensor> arguments; /* The tensors that are not virtual. */

    /* `values` holds the tensors that are passed by value, and `data` the others' addresses. */
    void run(const std::map<int64_t, void *> &data, const std::map<int64_t, float> &values,
             bool tf32) const;
    traffic count() const;
};

} // namespace standin::cudnn
