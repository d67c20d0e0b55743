/* Feature interactions of the click models. Each thread computes one result. */
#include "kernels/cuda/common.cuh"

static __device__ __forceinline__ float dot(const float *a, const float *b, size_t width)
{
    float sum = 0;
    for (size_t j = 0; j < width; j++)
        sum += a[j] * b[j];
    return sum;
}

static __global__ void interaction_forward(Interaction of, size_t count)
{
    FOR_EACH_THREAD (i, count) {
        size_t vector = i / of.fields, field = vector % of.fields, other = i % of.fields,
               row = vector / of.fields;
        if (of.kind == INTERACTION_PRODUCT)
            of.y[i] = of.x[i] * of.other[i];
        else if (of.kind == INTERACTION_SQUARE)
            of.y[i] = dot(of.x + i * of.width, of.x + i * of.width, of.width) / 2;
        else if (other < field)
            of.y[row * interaction_pairs(of.fields) + interaction_pairs(field) + other] = dot(
                of.x + vector * of.width, of.x + (row * of.fields + other) * of.width, of.width);
    }
}

void launch_interaction_forward(Launcher *launcher, const Interaction *of)
{
    size_t count =
        of->rows * (of->kind == INTERACTION_PRODUCT ? of->width : of->fields * of->fields);
    if (count)
        LAUNCH(interaction_forward, blocks_for(count), BLOCK, launcher, *of, count);
}

static __global__ void interaction_backward(Interaction of, const float *y_gradients,
                                            float *x_gradients, bool adds)
{
    if (!of.fields)
        return;
    FOR_EACH_THREAD (i, of.rows * of.fields * of.width) {
        size_t field = i / of.width % of.fields, row = i / of.width / of.fields;
        float sum = 0;
        if (of.kind == INTERACTION_PRODUCT)
            sum = y_gradients[i] * of.other[i];
        else if (of.kind == INTERACTION_SQUARE)
            sum = y_gradients[row] * of.x[i];
        for (size_t other = 0; other < of.fields; other++)
            if (other != field)
                sum += y_gradients[row * interaction_pairs(of.fields) +
                                   (other < field ? interaction_pairs(field) + other
                                                  : interaction_pairs(other) + field)] *
                       of.x[(row * of.fields + other) * of.width + i % of.width];
        x_gradients[i] = adds ? x_gradients[i] + sum : sum;
    }
}

void launch_interaction_backward(Launcher *launcher, const Interaction *of,
                                 const float *y_gradients, float *x_gradients, bool adds)
{
    size_t count = of->rows * of->fields * of->width;
    if (count)
        LAUNCH(interaction_backward, blocks_for(count), BLOCK, launcher, *of, y_gradients,
               x_gradients, adds);
}
