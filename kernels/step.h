/* The values that change from one training step to the next. The descriptor lies in device memory,
 * and an operation's arguments only point to it. So a recorded sequence of operations can be run
 * again for another step once the descriptor has been overwritten. */
#pragma once

#include <stdint.h>

/* The optimiser's values for one group of weights. See Update in device.h. */
typedef struct StepRates {
    float rate, epsilon;
    float correction1, correction2; /* Adam's bias corrections */
} StepRates;

enum { STEP_RATE_GROUPS = 3 };

typedef struct StepDescriptor {
    uint64_t examples, tokens; /* in the batch of all the trainers that share this step */
    uint64_t dropout_seed;

    /* The loss's gradients are multiplied by one of these. Both are 1 for a summed loss. For a mean
     * loss they are 1 / the number of examples, and 1 / the total weight of the labels. */
    float example_factor, weight_factor;

    StepRates rates[STEP_RATE_GROUPS];
} StepDescriptor;
