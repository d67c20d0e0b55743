/* Sums each row's items by their scores. Each warp takes one row. */
#include "kernels/cuda/common.cuh"

static __global__ void weighted_sum_forward(WeightedSum sum)
{
    FOR_EACH_WARP (row, sum.rows) {
        SummedItems items = arithmetic_summed_items(&sum, row);
        for (size_t column = threadIdx.x % WARP; column < sum.width; column += WARP) {
            float total = 0;
            for (size_t i = items.first; i < items.end; i++)
                total += arithmetic_item_weight(&sum, items, i) * sum.x[i * sum.width + column];
            sum.y[row * sum.width + column] = total;
        }
    }
}

void launch_weighted_sum_forward(Launcher *launcher, const WeightedSum *sum)
{
    if (sum->rows)
        LAUNCH(weighted_sum_forward, blocks_for(sum->rows * WARP), BLOCK, launcher, *sum);
}

static __global__ void weighted_sum_backward(WeightedSum sum, WeightedSumGradients out)
{
    FOR_EACH_WARP (row, sum.rows) {
        SummedItems items = arithmetic_summed_items(&sum, row);
        size_t lane = threadIdx.x % WARP, width = sum.width;
        for (size_t i = items.first + lane; out.scores && i < items.end; i += WARP)
            out.scores[i] = arithmetic_score_gradient(&sum, out.y, items, row, i);
        for (size_t at = items.first * width + lane; out.x && at < items.end * width; at += WARP) {
            float gradient =
                arithmetic_item_weight(&sum, items, at / width) * out.y[row * width + at % width];
            out.x[at] = out.adds_x ? out.x[at] + gradient : gradient;
        }
    }
}

void launch_weighted_sum_backward(Launcher *launcher, const WeightedSum *sum,
                                  const WeightedSumGradients *gradients)
{
    if (sum->rows)
        LAUNCH(weighted_sum_backward, blocks_for(sum->rows * WARP), BLOCK, launcher, *sum,
               *gradients);
}
