/* Translates the steps of an element-wise program into CUDA.
 *
 * A variant's steps differ from an instruction's. Loads, positions and stores name a view of the
 * call. A value that is an argument is gone, and `reserved` has its scalar's number. */
#ifndef LEVIN_CUDA_PROGRAM_H
#define LEVIN_CUDA_PROGRAM_H

#include "generated.h"

/* How a view steps along the innermost axis; or that it passes through shared memory. */
enum { ACCESS_DENSE, ACCESS_BROADCAST, ACCESS_STRIDED, ACCESS_STAGED };

/* Whether every step has a translation. */
int program_is_known(const levin_instruction *map);
/* Adds the steps and their scalars to a call whose views are the outputs and then the inputs. */
void program_add(kernel_call *call, const levin_instruction *map);
/* Whether some step of that function names the view. */
int program_uses(const kernel_variant *variant, int32_t function, int view);
/* Writes the macros that templates/map.cuh needs. */
void program_define(FILE *source, const kernel_variant *variant);

#endif
