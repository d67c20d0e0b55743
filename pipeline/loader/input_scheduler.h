/* Decides which input the next example comes from: the epochs, the order of inputs within each,
 * interleaving, and then whatever never ends. The order is a function of the position and the
 * config alone, so it carries on after a restart just as it would have without one. */
#pragma once

#include "pipeline/loader/input_stream.h"

typedef struct Dealing {
    const Strings *names;
    InputsExpand *expand;
    bool training;       /* otherwise there is one pass, in the order listed */
    bool may_continue;   /* --continue */
    Share share;         /* of the inputs, if trainers divide them */
    uint64_t split_size; /* of the pieces of files, unless the saved position settles it; or 0 */
} Dealing;

typedef struct Dealt {
    Taken taken;
    const Input *input;
    Track *track;
    uint64_t ordinal; /* of the first example, within the input's pass */
    bool ends_epoch;  /* with TAKE_END: the input was the epoch's last. There may be no input */
    bool ends_all;
} Dealt;

typedef struct Dealer Dealer;

/* Lists the inputs, and opens none yet. */
Dealer *dealer_create(Feeding *feeding, const Dealing *dealing, Error *error);
void dealer_destroy(Dealer *dealer);

/* As feed_take. The deadline holds only where waiting may be for ever. With `replayed`, it takes
 * from that run's input and no other. */
Take dealer_take(Dealer *dealer, const Run *replayed, size_t most, double deadline, Dealt *dealt,
                 Error *error);

/* For a join: the side to take from, for as long as it has an input left. */
void dealer_prefer(Dealer *dealer, bool clicks);

/* Whether the next examples come in an order that depends on timing. */
bool dealer_is_live(const Dealer *dealer);

/* From 1. */
uint64_t dealer_epoch(const Dealer *dealer);

/* From 0 to 1 over all epochs, or NaN if there is no telling. */
double dealer_progress(const Dealer *dealer);

/* As first listed. They never change, so any thread may look. */
const Inputs *dealer_inputs(const Dealer *dealer);
