/* A strategy decides how ranks start, where weights, gradients and optimizer state live, and when
 * they move.
 *
 * A model's parameters are grouped into units, each a flat run of floats. In a pass, every unit is
 * entered once and left once: in rising order forward, and in falling order backward. A unit whose
 * weight is tied to a later one stays entered meanwhile, so several can be entered at a time.
 * A unit of the model that has both frozen and trainable parameters may appear as two, of one name:
 * the frozen one, and then the trainable one as its last user. Where units are `rounded`, those of
 * their parameters that are read as floats form an added first unit, which all others use.
 * Every rank sees the same calls in the same order, even a rank that has no samples, so every slot
 * from `setup` on may exchange with other ranks and block. */
#ifndef LEVIN_STRATEGY_H
#define LEVIN_STRATEGY_H

#include <levin/collective.h>
#include <levin/optimizer.h>

LEVIN_BEGIN_DECLS

enum {
    LEVIN_STRATEGY_EXACT = 1,   /* Gives the weights of one process, within rounding. */
    LEVIN_STRATEGY_APPROXIMATE, /* Trains, but by other mathematics. */
    LEVIN_STRATEGY_STUB         /* Can be planned, but not run. It needs only `resolve`. */
};

enum {
    LEVIN_LAUNCH_NONE = 1, /* Rank 0 of 1, even inside a launcher's task. */
    LEVIN_LAUNCH_EXEC,     /* Take the launcher's tasks; start other ranks by running again. */
    LEVIN_LAUNCH_FORK,     /* All ranks are forked children of the caller. */
    LEVIN_LAUNCH_THREADS,  /* All ranks are threads of the caller. */
    LEVIN_LAUNCH_DELEGATE  /* The strategy's `launch` runs the whole command elsewhere. */
};

typedef struct levin_situation {
    uint32_t struct_size;
    int32_t launched; /* A launcher started this task. */
    int32_t ranks;    /* How many the options, the launcher and the devices call for. */
    const char *environment, *accelerator;
    const char *suggestion; /* The strategy that either of those two prefers, or NULL. */
} levin_situation;

/* Arrives zeroed but for its size. Set `launch` to accept, or `replacement` to hand over. */
typedef struct levin_choice {
    uint32_t struct_size;
    int32_t launch;
    const char *replacement;
    const char *accelerator; /* What --accelerator=auto should mean, or NULL. */
    const char *reason;      /* For the user, or NULL. */
} levin_choice;

typedef struct levin_unit {
    const char *name;
    int64_t count;      /* Floats: a multiple of 16, which may be 0. */
    uint32_t last_user; /* The last unit that uses its weights; its own index if none is tied. */
    int32_t trainable;  /* 0 if all its parameters are frozen. */
} levin_unit;

/* Floats `offset` to `offset + count` of a unit. The pointers are to the first of them. What lies
 * past the unit's end is ignored, so a strategy may pad. */
typedef struct levin_slice {
    uint32_t unit;
    int64_t offset, count;
    float *weights;
    const float *gradients;
    float *states[LEVIN_MAX_STATES];
} levin_slice;

/* What the slices given to `update` hold. */
enum {
    LEVIN_SLICES_WHOLE = 1, /* The whole model, with gradients summed over all ranks. */
    LEVIN_SLICES_SHARD,     /* This rank's share of that; the shares do not overlap. */
    LEVIN_SLICES_LOCAL      /* The whole model, with this rank's own gradients. */
};

/* The job that a strategy is given. It is valid until `destroy`. */
typedef struct levin_workload levin_workload;
struct levin_workload {
    uint32_t struct_size;
    uint32_t unit_count;
    const levin_unit *units;
    int32_t trains;       /* If 0, there will be no backward pass and no step. */
    uint32_t state_count; /* The optimizer's floats per weight. */
    int32_t world_size;
    uint32_t collective_flags;
    const levin_device *device; /* NULL for `memory`, as is the group. */
    const levin_group *group;   /* NULL with LEVIN_LAUNCH_NONE. */

    /* Divides the gradients by the step's weight, clips them, and runs the optimizer. Call it once
     * in each `step`, on every rank, but see `updates_early` and `revise`. It may exchange with the
     * other ranks, and block. */
    levin_status (*update)(const levin_workload *workload, int32_t holding,
                           const levin_slice *slices, uint32_t count, levin_error *error);

    /* Since 1.1. By unit, or NULL: whether the model reads its weights only as bf16. It never does
     * under a strategy without `rounded_weights`. For such a unit, frozen or not, `enter` must set
     * `weights` to a copy of them: `count` LEVIN_BF16, rounded to nearest even and aligned to 32
     * bytes. Slices, gradients, `read` and `write` still have floats. */
    const uint8_t *rounded;
    /* Since 1.1. A step is one pass on one rank, and a unit's update needs no other gradient. The
     * strategy may then call `update` several times in a step, with LEVIN_SLICES_WHOLE, so that it
     * gets each trainable unit once: in the unit's backward `leave`, a later one, or `step`. */
    int32_t updates_early;
    int32_t reserved;
};

/* To evaluate is a forward pass that no backward pass follows. */
enum { LEVIN_VISIT_EVALUATE = 1, LEVIN_VISIT_FORWARD, LEVIN_VISIT_BACKWARD };

/* One visit to a unit. A step has `passes` forward and backward passes, whose gradients add up. */
typedef struct levin_visit {
    uint32_t struct_size;
    uint32_t unit;
    int32_t direction; /* LEVIN_VISIT_*. */
    uint32_t pass, passes;

    /* Set by `enter`: the accelerator's memory, aligned to 64 bytes, valid until `leave`. */
    float *weights;
    float *gradients;   /* Backward, for a trainable unit. */
    int32_t accumulate; /* `gradients` holds a sum to add to. Otherwise Levin overwrites it. */
    int32_t reserved;
} levin_visit;

/* Since 1.1. What a strategy promises, so that Levin can save time or memory. */
enum {
    /* `enter` and `leave` use the device only through the accelerator's `forward` and `copy`, and
     * the group's `start` and `wait`. The accelerator's `defer` then spans units. */
    LEVIN_STRATEGY_DEFERS = 1,
    /* It moves the weights of a unit that is not trainable, or of a workload that does not train,
     * only bit for bit: never by a sum or a scale-add. Levin may then pack two bf16 weights into
     * each of their floats. */
    LEVIN_STRATEGY_COPIES_FROZEN_BITS = 2
};

typedef struct levin_strategy {
    uint32_t struct_size;
    int32_t fidelity;

    /* Accepts, names a replacement, or refuses with a reason. No side effects. */
    levin_status (*resolve)(void *self, const levin_situation *situation, levin_choice *choice,
                            levin_error *error);
    /* Optional. The strategy has been chosen and `run->world_size` is known, but no model or
     * optimizer exists yet: the moment for the host's `set_option`. */
    levin_status (*configure)(void *self, levin_error *error);
    /* For LEVIN_LAUNCH_DELEGATE. Runs `arguments`, a NULL-ended command line, as `ranks` tasks,
     * passes on their output, and waits for them. `*exit_status` is the job's. */
    levin_status (*launch)(void *self, const char *const *arguments, int32_t ranks,
                           int32_t *exit_status, levin_error *error);
    /* Optional. The bytes that `setup` would allocate on each rank. Without it, Levin assumes a
     * whole replica. */
    uint64_t (*memory)(void *self, const levin_workload *workload);

    levin_status (*setup)(void *self, const levin_workload *workload, levin_error *error);
    /* Move one whole unit from or to host memory. Plane 0 is the weights, and plane 1 + i is the
     * optimizer's state i. Every rank gives the same values, and gets them. */
    levin_status (*write)(void *self, uint32_t unit, uint32_t plane, const float *values,
                          levin_error *error);
    levin_status (*read)(void *self, uint32_t unit, uint32_t plane, float *values,
                         levin_error *error);

    levin_status (*enter)(void *self, levin_visit *visit, levin_error *error);
    /* Optional. Backward, the unit's gradient for this pass is now complete. */
    levin_status (*leave)(void *self, const levin_visit *visit, levin_error *error);
    /* Ends a step: completes the gradients and calls the workload's `update`. */
    levin_status (*step)(void *self, levin_error *error);

    /* Since 1.1, and optional. */

    uint32_t flags; /* LEVIN_STRATEGY_DEFERS and LEVIN_STRATEGY_COPIES_FROZEN_BITS. */
    uint32_t reserved;
    /* Where, in the accelerator's memory, it keeps the bf16 copy of a slice of a `rounded` unit.
     * The workload's `update` asks, and writes the new weights there. The strategy itself rounds
     * what `write` gives it, and brings other ranks' shards to the copy. */
    uint16_t *(*rounded_weights)(void *self, const levin_slice *slice);
    /* Between steps, lets Levin change the weights and states in place: calls the workload's
     * `update` once, with all of this rank's slices, and then passes the new weights on as `step`
     * does. It reduces no gradients, and Levin overwrites them: they are scratch memory, which
     * slices may share. Without it, such a change goes through `read` and `write`. */
    levin_status (*revise)(void *self, levin_error *error);
} levin_strategy;

LEVIN_END_DECLS
#endif
