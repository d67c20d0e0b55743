#include "trainer/loop/comparison.h"

#include <math.h>
#include <string.h>

static LossBlock sum_of(LossBlock earlier, LossBlock later)
{
    return (LossBlock){earlier.examples + later.examples, earlier.weight + later.weight,
                       earlier.champion + later.champion, earlier.difference + later.difference,
                       fmax(earlier.last_step, later.last_step)};
}

/* Returns how many blocks are closed. */
static size_t add_batch(LossBlocks *blocks, LossBlock batch, double block_examples)
{
    size_t count = (size_t)blocks->count;
    blocks->items[count] = sum_of(blocks->items[count], batch);
    if (blocks->items[count].examples >= block_examples && blocks->items[count].weight > 0)
        blocks->items[++count] = (LossBlock){0};
    blocks->count = (double)count;
    return count;
}

static void merge_pairs(Comparison *comparison)
{
    LossBlock *items = comparison->whole.items;
    double examples = 0;
    for (size_t i = 0; i < COMPARISON_BLOCKS; i++) {
        items[i] = sum_of(items[2 * i], items[2 * i + 1]);
        examples += items[i].examples;
    }
    memset(items + COMPARISON_BLOCKS, 0, COMPARISON_BLOCKS * sizeof *items);
    comparison->whole.count = COMPARISON_BLOCKS;
    comparison->block_examples = floor(examples / COMPARISON_BLOCKS);
}

void comparison_add(Comparison *comparison, LossBlock batch, double window)
{
    LossBlocks *recent = &comparison->recent;
    if (add_batch(&comparison->whole, batch, comparison->block_examples) ==
        (size_t)2 * COMPARISON_BLOCKS)
        merge_pairs(comparison);
    if (add_batch(recent, batch, window / COMPARISON_BLOCKS) > COMPARISON_BLOCKS) {
        memmove(recent->items, recent->items + 1, (COMPARISON_BLOCKS + 1) * sizeof(LossBlock));
        recent->count = COMPARISON_BLOCKS;
    }
}

bool comparison_is_valid(const Comparison *comparison)
{
    return comparison->whole.count >= 0 && comparison->whole.count < 2 * COMPARISON_BLOCKS &&
           comparison->recent.count >= 0 && comparison->recent.count <= COMPARISON_BLOCKS;
}

/* The 97.5th percentile of Student's t, by its Cornish-Fisher expansion. From 9 degrees of freedom
 * on, the error is below 2e-5. */
static double t_quantile(double freedom)
{
    const double z = 1.959963984540054, s = z * z;
    const double terms[] = {1, (s + 1) / 4, ((5 * s + 16) * s + 3) / 96,
                            (((3 * s + 19) * s + 17) * s - 15) / 384,
                            ((((79 * s + 776) * s + 1482) * s - 1920) * s - 945) / 92160};
    return z * (terms[0] +
                (terms[1] + (terms[2] + (terms[3] + terms[4] / freedom) / freedom) / freedom) /
                    freedom);
}

/* The standard error is that of a ratio, since blocks differ in weight. The open block counts as
 * part of the last closed one. */
static double margin_of(const LossBlocks *blocks, double mean, double weight)
{
    size_t count = (size_t)blocks->count;
    double squares = 0;
    for (size_t i = 0; i < count; i++) {
        LossBlock block = blocks->items[i];
        if (i + 1 == count)
            block = sum_of(block, blocks->items[count]);
        double residual = block.difference - mean * block.weight;
        squares += residual * residual;
    }
    double freedom = blocks->count - 1;
    return t_quantile(freedom) * sqrt(squares * blocks->count / freedom) / weight;
}

Difference comparison_measure(const LossBlocks *blocks)
{
    LossBlock all = {0};
    for (size_t i = 0; i <= (size_t)blocks->count; i++)
        all = sum_of(all, blocks->items[i]);
    Difference difference = {all.examples, NAN, NAN, NAN, NAN, VERDICT_UNDECIDED};
    if (!(all.weight > 0))
        return difference;
    difference.champion = all.champion / all.weight;
    difference.mean = all.difference / all.weight;
    if (blocks->count < FEWEST_COMPARED_BLOCKS)
        return difference;
    double margin = margin_of(blocks, difference.mean, all.weight);
    difference.low = difference.mean - margin;
    difference.high = difference.mean + margin;
    if (difference.high < 0)
        difference.verdict = VERDICT_BETTER;
    else if (difference.low > 0)
        difference.verdict = VERDICT_WORSE;
    return difference;
}
