/* The average of the trainable weights that a callback keeps, in the state's `averaged_plane`.
 *
 * A checkpoint has the average under the parameters' own names, so that whatever reads the file
 * gets it, and the weights to resume with as optimizer.current.NAME. Every rank calls these
 * functions, which move one storage group at a time through the strategy. */
#ifndef LEVIN_CORE_AVERAGED_WEIGHTS_H
#define LEVIN_CORE_AVERAGED_WEIGHTS_H

#include "core/checkpoint/checkpoint.h"

#define CURRENT_WEIGHTS_STATE "current"

/* Follows `model_state_load`. What that took for the weights becomes the average, if the run keeps
 * one. A run that resumes from `checkpoint`, which may be NULL, gets the current weights in it. */
levin_status averaged_weights_start(const model_state *state, const safetensors *checkpoint,
                                    levin_error *error);
/* Exchanges the weights and their average through two host buffers of a group each. */
levin_status averaged_weights_swap(const model_state *state, levin_error *error);

#endif
