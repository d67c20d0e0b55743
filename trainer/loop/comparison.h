/* The paired difference between two models' losses on the same batches, with a 95% confidence
 * interval.
 *
 * Neighbouring batches are correlated, because of users, hours and the models' own state. So the
 * interval comes from batch means: consecutive batches are summed into blocks, and Student's t is
 * applied to the blocks. The whole comparison has up to 2 * BLOCKS of them, and pairs are merged
 * when there are more. The recent one has the last BLOCKS, which are of a fixed size. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum { COMPARISON_BLOCKS = 32, FEWEST_COMPARED_BLOCKS = 10 };

/* Sums over some consecutive batches. The losses are sums by weight. */
typedef struct LossBlock {
    double examples, weight, champion, difference, last_step;
} LossBlock;

typedef struct LossBlocks {
    double count; /* of closed blocks. The one after them is open */
    LossBlock items[2 * COMPARISON_BLOCKS + 1];
} LossBlocks;

/* Start from a zeroed one. It is nothing but doubles, and a checkpoint has it as it is. */
typedef struct Comparison {
    double block_examples; /* a block of `whole` closes once it has so many */
    LossBlocks whole, recent;
} Comparison;

/* `window` is how many examples count as recent. */
void comparison_add(Comparison *comparison, LossBlock batch, double window);

/* For one that was read from a file. */
bool comparison_is_valid(const Comparison *comparison);

typedef enum Verdict { VERDICT_UNDECIDED, VERDICT_BETTER, VERDICT_WORSE } Verdict;

/* Means by weight. The difference is the challenger's loss minus the champion's, and `low` and
 * `high` bound it. Each is NaN until there is enough to measure. */
typedef struct Difference {
    double examples, champion, mean, low, high;
    Verdict verdict;
} Difference;

Difference comparison_measure(const LossBlocks *blocks);
