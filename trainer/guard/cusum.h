/* One quantity that the guard watches, such as a label's rate. It is measured in blocks of records,
 * and each block is compared with a moving baseline by CUSUM tests (Page, 1954).
 *
 * A test has a boundary, which is the smallest change that matters. A block beyond the boundary
 * adds its log-likelihood ratio to the test's score, and any other block subtracts from it. The
 * ratio is divided by the dispersion, which is how much more the earlier blocks varied than
 * independent records would. So a trip needs a change that is large, significant and lasting. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef enum SignalKind {
    SIGNAL_LABEL_RATE,
    SIGNAL_TARGET_MEAN,
    SIGNAL_PRESENT, /* the share of records that have a field */
    SIGNAL_KNOWN,   /* the share of a field's values that have been seen before */

    /* These measure the model's predictions. */
    SIGNAL_CALIBRATION,  /* actual minus predicted positives, in units of log odds */
    SIGNAL_LOG_LOSS,     /* the logarithm of the normalised entropy */
    SIGNAL_SQUARED_ERROR /* the logarithm of the mean squared error */
} SignalKind;

enum { BLOCK_RECORDS = 512 };

/* The measurements of one block. */
typedef struct Block {
    double count, sum;
    double squares; /* of the values, or what they would be; not needed for a share */
} Block;

typedef struct Baseline {
    double mean, variance; /* of one record */
    double count, blocks;  /* that it rests on */
    double dispersions[2]; /* of single blocks, and of runs of blocks */
} Baseline;

/* A test's excursion lasts for as long as its score is above zero. */
typedef struct Excursion {
    double score;
    Baseline baseline; /* as it was before the excursion */
    uint64_t since;    /* the position of its first block */
    uint64_t blocks;
    double count;
} Excursion;

enum { MOST_TESTS = 3 };

/* Start from a zeroed one. It has no pointers, and is saved as it is. */
typedef struct Signal {
    Baseline baseline;
    double smoothed_residual;
    double recent; /* the mean of the last two or three blocks */
    Excursion excursions[MOST_TESTS];
    uint64_t is_out; /* it has reached its threshold, and has not come back */
} Signal;

/* Adds the block that starts at `position`. With `is_frozen` the baseline does not follow it. */
void signal_add(Signal *signal, SignalKind kind, Block block, uint64_t position, bool is_frozen);

/* The excursion with the highest score. */
const Excursion *signal_worst(const Signal *signal);

/* That score as a share of the threshold, from 0 to 1. */
double signal_level(const Signal *signal);

/* Gives the signal the baseline that it had before its excursions. */
void signal_freeze(Signal *signal);

/* Ends its excursions, and keeps its baseline. */
void signal_clear(Signal *signal);

/* A position before which no change began, of those that the signal has seen or is yet to see.
 * `position` is that of its next block. A signal that cannot trip yet gives UINT64_MAX. */
uint64_t signal_sound_until(const Signal *signal, SignalKind kind, uint64_t position);
