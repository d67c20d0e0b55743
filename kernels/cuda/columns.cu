/* Copying, standardising, and the loss with its running totals. */
#include "kernels/cuda/numbers.cuh"

static __global__ void copy_columns(Columns job, NumberType type)
{
    const Numbers from = {job.from, type}, to = {job.to, type};
    FOR_EACH_THREAD (i, job.rows * job.columns) {
        size_t row = i / job.columns, column = i % job.columns;
        to.put(row * job.to_stride + column, from.load<1>(row * job.from_stride + column),
               job.accumulate);
    }
}

void launch_copy_columns(Launcher *launcher, const Columns *columns)
{
    if (columns->rows && columns->columns)
        LAUNCH(copy_columns, blocks_for(columns->rows * columns->columns), BLOCK, launcher,
               *columns, number_type(launcher, columns->is_16_bit));
}

static __global__ void convert_numbers(size_t count, Numbers from, Numbers to)
{
    FOR_EACH_THREAD (i, count)
        to.set(i, from[i]);
}

void launch_narrow_to_bf16(Launcher *launcher, size_t count, const float *from, uint16_t *to)
{
    const Numbers floats = {from, NUMBER_FP32}, rounded = {to, NUMBER_BF16};
    if (count)
        LAUNCH(convert_numbers, blocks_for(count), BLOCK, launcher, count, floats, rounded);
}

void launch_widen_from_bf16(Launcher *launcher, size_t count, const uint16_t *from, float *to)
{
    const Numbers rounded = {from, NUMBER_BF16}, floats = {to, NUMBER_FP32};
    if (count)
        LAUNCH(convert_numbers, blocks_for(count), BLOCK, launcher, count, rounded, floats);
}

/* A block to a column. */
static __global__ void learn_moments(Standardize job)
{
    __shared__ double shared[BLOCK / WARP];
    double count = 0, sum = 0, squares = 0;
    for (size_t row = threadIdx.x; row < job.rows; row += BLOCK) {
        double x = job.x[row * job.columns + blockIdx.x];
        if (!isnan(x))
            count += 1, sum += x, squares += x * x;
    }
    count = block_sum(count, shared);
    sum = block_sum(sum, shared);
    squares = block_sum(squares, shared);
    double mean = sum / fmax(count, 1.0);
    if (threadIdx.x == 0)
        arithmetic_merge_moments(job.moments, job.columns, blockIdx.x, count, mean,
                                 fmax(squares - mean * sum, 0.0));
}

static __global__ void standardize(Standardize job)
{
    FOR_EACH_THREAD (i, job.rows * job.columns) {
        size_t column = i % job.columns;
        job.y[i] =
            arithmetic_standardize(job.x[i], (float)job.moments[job.columns + column],
                                   arithmetic_inverse_deviation(job.moments, job.columns, column));
    }
}

void launch_standardize(Launcher *launcher, const Standardize *job)
{
    if (!job->rows || !job->columns)
        return;
    if (job->learn)
        LAUNCH(learn_moments, (unsigned)job->columns, BLOCK, launcher, *job);
    LAUNCH(standardize, blocks_for(job->rows * job->columns), BLOCK, launcher, *job);
}

/* One block, so that the totals need no second pass. The bins are integers, which add up the same
 * in any order. */
static __global__ void logistic_loss(Logistic job)
{
    __shared__ double shared[BLOCK / WARP];
    float scale = arithmetic_logistic_scale(&job);
    double weight = 0, loss = 0, correct = 0, predicted = 0, actual = 0;
    for (size_t i = threadIdx.x; i < job.rows; i += BLOCK) {
        LogisticResult result = arithmetic_logistic(job.logits[i], job.labels[i], job.weights[i],
                                                    scale, job.negative_rate);
        if (job.gradients)
            job.gradients[i] = result.gradient;
        weight += result.weight;
        loss += result.loss;
        correct += result.correct;
        predicted += result.predicted;
        actual += result.actual;
        for (int side = 0; job.accumulator && side < 2; side++)
            if (result.units[side])
                atomicAdd((unsigned long long *)&job.accumulator->bins[side][result.bin],
                          (unsigned long long)result.units[side]);
    }
    weight = block_sum(weight, shared);
    loss = block_sum(loss, shared);
    correct = block_sum(correct, shared);
    predicted = block_sum(predicted, shared);
    actual = block_sum(actual, shared);
    if (threadIdx.x || !job.accumulator)
        return;
    job.accumulator->weight += weight;
    job.accumulator->loss += loss;
    job.accumulator->correct += correct;
    job.accumulator->predicted += predicted;
    job.accumulator->actual += actual;
}

void launch_logistic_loss(Launcher *launcher, const Logistic *logistic)
{
    if (logistic->rows)
        LAUNCH(logistic_loss, 1, BLOCK, launcher, *logistic);
}

/* One block, as for logistic_loss. */
static __global__ void regression_loss(Regression job)
{
    __shared__ double shared[BLOCK / WARP];
    double weight = 0, loss = 0, absolute_error = 0, predicted = 0, actual = 0;
    for (size_t i = threadIdx.x; i < job.rows; i += BLOCK) {
        RegressionResult result = arithmetic_regression(&job, i);
        if (job.gradients)
            job.gradients[i] = result.gradient;
        weight += result.weight;
        loss += result.loss;
        absolute_error += result.absolute_error;
        predicted += result.predicted;
        actual += result.actual;
    }
    weight = block_sum(weight, shared);
    loss = block_sum(loss, shared);
    absolute_error = block_sum(absolute_error, shared);
    predicted = block_sum(predicted, shared);
    actual = block_sum(actual, shared);
    if (threadIdx.x || !job.accumulator)
        return;
    job.accumulator->weight += weight;
    job.accumulator->loss += loss;
    job.accumulator->absolute_error += absolute_error;
    job.accumulator->predicted += predicted;
    job.accumulator->actual += actual;
}

void launch_regression_loss(Launcher *launcher, const Regression *regression)
{
    if (regression->rows)
        LAUNCH(regression_loss, 1, BLOCK, launcher, *regression);
}
