/* The inner loops of text models, each over rows that are independent of one another. */
#pragma once

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/vector_math.h"

static void gelu(size_t count, float *y, float *derivatives)
{
    FOR_VECTORS(count, {
        Vector derivative;
        vector_store(y + at, vector_gelu(vector_load(y + at, lanes), &derivative), lanes);
        if (derivatives)
            vector_store(derivatives + at, derivative, lanes);
    });
}

static void multiply_by(size_t count, const float *factors, float *x)
{
    FOR_VECTORS(
        count,
        vector_store(x + at, vector_load(x + at, lanes) * vector_load(factors + at, lanes), lanes));
}

static void add_multiple(size_t count, float scale, const float *x, float *sums)
{
    FOR_VECTORS(count,
                vector_store(sums + at,
                             vector_load(sums + at, lanes) + vector_load(x + at, lanes) * scale,
                             lanes));
}

static float dot(size_t count, const float *a, const float *b)
{
    Vector even = {0}, odd = {0};
    FOR_VECTORS(count, {
        Vector sum = vector_fma(vector_load(a + at, lanes), vector_load(b + at, lanes), even);
        even = odd, odd = sum;
    });
    return vector_sum(even + odd);
}

static void norm_forward(const Norm *given, size_t row)
{
    const Norm norm = *given;
    size_t width = norm.width;
    const float *x = norm.x + row * width;
    float *y = norm.y + row * width;
    uint32_t stream = arithmetic_stream(&norm.dropout, row, 0);
    Vector sum = {0}, squares = {0};
    FOR_VECTORS(width, {
        Vector value =
            vector_load(x + at, lanes) * vector_dropout_factor(&norm.dropout, stream, at);
        if (norm.residual)
            value += vector_load(norm.residual + row * width + at, lanes);
        vector_store(y + at, value, lanes);
        sum += value;
    });
    if (!norm.gain)
        return;
    float mean = vector_sum(sum) / (float)width;
    FOR_VECTORS(width, {
        Vector deviation = vector_first(lanes, vector_load(y + at, lanes) - mean, 0);
        squares = vector_fma(deviation, deviation, squares);
    });
    float inverse = 1 / sqrtf(vector_sum(squares) / (float)width + norm.epsilon);
    if (norm.normed)
        norm.inverses[row] = inverse;
    FOR_VECTORS(width, {
        Vector normed = (vector_load(y + at, lanes) - mean) * inverse;
        if (norm.normed)
            vector_store(norm.normed + row * width + at, normed, lanes);
        Vector bias = norm.bias ? vector_load(norm.bias + at, lanes) : vector_splat(0);
        vector_store(y + at, vector_fma(normed, vector_load(norm.gain + at, lanes), bias), lanes);
    });
}

VECTOR_FUNCTION void put_gradient(float *to, size_t at, Vector value, bool adds, size_t lanes)
{
    if (to && adds)
        value += vector_load(to + at, lanes);
    if (to)
        vector_store(to + at, value, lanes);
}

static void norm_backward(const Norm *given, const NormGradients *wanted, size_t row)
{
    const Norm norm = *given;
    const NormGradients gradients = *wanted;
    size_t width = norm.width, start = row * width;
    Vector sum = {0}, products = {0};
    FOR_VECTORS(norm.gain ? width : 0, {
        Vector value =
            vector_load(gradients.y + start + at, lanes) * vector_load(norm.gain + at, lanes);
        sum += value;
        products = vector_fma(value, vector_load(norm.normed + start + at, lanes), products);
    });
    float mean = vector_sum(sum) / (float)width, derivative = vector_sum(products) / (float)width;
    uint32_t stream = arithmetic_stream(&norm.dropout, row, 0);
    FOR_VECTORS(width, {
        Vector value = vector_load(gradients.y + start + at, lanes);
        if (norm.gain)
            value = (value * vector_load(norm.gain + at, lanes) - mean -
                     vector_load(norm.normed + start + at, lanes) * derivative) *
                    norm.inverses[row];
        put_gradient(gradients.residual, start + at, value, gradients.adds_residual, lanes);
        put_gradient(gradients.x, start + at,
                     value * vector_dropout_factor(&norm.dropout, stream, at), gradients.adds_x,
                     lanes);
    });
}

static void sum_products(size_t rows, size_t columns, size_t stride, const float *a, const float *b,
                         float *sums)
{
    for (size_t row = 0; row < rows; row++, a += stride, b += stride)
        FOR_VECTORS(columns,
                    vector_store(sums + at,
                                 vector_fma(vector_load(a + at, lanes), vector_load(b + at, lanes),
                                            vector_load(sums + at, lanes)),
                                 lanes));
}

VECTOR_FUNCTION float largest_of(size_t count, const float *x, float *sum)
{
    Vector largest = vector_splat(-INFINITY), sums = {0};
    FOR_VECTORS(count, {
        Vector value = vector_load(x + at, lanes);
        sums += value;
        value = vector_first(lanes, value, -INFINITY);
        largest = vector_select((Mask)(value > largest), value, largest);
    });
    *sum = vector_sum(sums);
    return vector_largest(largest);
}

static LogitStats exponentiate(size_t count, const float *x, float *y)
{
    LogitStats found;
    Vector total = {0};
    found.largest = largest_of(count, x, &found.sum);
    FOR_VECTORS(count, {
        Vector value =
            vector_first(lanes, vector_exp(vector_load(x + at, lanes) - found.largest), 0);
        total += value;
        if (y)
            vector_store(y + at, value, lanes);
    });
    found.total = vector_sum(total);
    return found;
}

static void scale_and_shift(size_t count, float scale, float shift, float *x)
{
    FOR_VECTORS(count, vector_store(x + at,
                                    vector_fma(vector_load(x + at, lanes), vector_splat(scale),
                                               vector_splat(shift)),
                                    lanes));
}

VECTOR_FUNCTION Mask visible_lanes(Positions visible, size_t at)
{
    Words keys = (Words)vector_lane_numbers() + (uint32_t)at;
    return (Mask)(keys - visible.first < visible.end - visible.first);
}

/* Rows of scores are padded to whole vectors, so the next two functions need no partial vectors. */
static float softmax_scores(const ScoreRow *row, float *scores)
{
    const Dropout dropout = *row->dropout;
    Vector largest = vector_splat(-INFINITY), total = {0};
    for (size_t at = 0; at < row->keys; at += LANES) {
        Vector score =
            vector_select(visible_lanes(row->visible, at),
                          vector_load(scores + at, LANES) * row->scale, vector_splat(-INFINITY));
        largest = vector_select((Mask)(score > largest), score, largest);
        vector_store(scores + at, score, LANES);
    }
    float top = vector_largest(largest);
    for (size_t at = 0; at < row->keys; at += LANES) {
        Vector weight = vector_exp(vector_load(scores + at, LANES) - top);
        total += weight;
        vector_store(scores + at, weight, LANES);
    }
    float sum = vector_sum(total);
    for (size_t at = 0; at < row->keys; at += LANES)
        vector_store(scores + at,
                     vector_load(scores + at, LANES) * (1 / sum) *
                         vector_dropout_factor(&dropout, row->stream, at),
                     LANES);
    return top + logf(sum);
}

static void softmax_scores_backward(const ScoreRow *row, float log_sum, float shift, float scale,
                                    float *scores, float *gradients)
{
    const Dropout dropout = *row->dropout;
    for (size_t at = 0; at < row->keys; at += LANES) {
        Mask is_visible = visible_lanes(row->visible, at);
        Vector weight = vector_exp(vector_load(scores + at, LANES) * row->scale - log_sum);
        Vector factor = vector_dropout_factor(&dropout, row->stream, at);
        Vector gradient = weight * (vector_load(gradients + at, LANES) * factor - shift) * scale;
        vector_store(scores + at, (Vector)((Mask)(weight * factor) & is_visible), LANES);
        vector_store(gradients + at, (Vector)((Mask)gradient & is_visible), LANES);
    }
}

static void rotate(const Rotary *rotary, size_t row)
{
    size_t size = rotary->head_size, half = size / 2, width = rotary->heads * size;
    float *const parts[] = {rotary->q, rotary->k, rotary->v};
    float direction = rotary->is_backward ? -1 : 1;
    for (size_t part = 0; part < 3; part++) {
        float *fused = rotary->fused + (3 * row + part) * width, *split = parts[part] + row * width;
        const float *from = rotary->is_backward ? split : fused;
        float *to = rotary->is_backward ? fused : split;
        if (rotary->positions[row] == NO_ROW) {
            memset(to, 0, width * sizeof *to);
            continue;
        }
        if (part == 2) {
            memcpy(to, from, width * sizeof *to);
            continue;
        }
        const float *angles = rotary->angles + rotary->positions[row] * size;
        for (size_t head = 0; head < rotary->heads; head++, from += size, to += size)
            FOR_VECTORS(half, {
                Vector cosine = vector_load(angles + at, lanes);
                Vector sine = vector_load(angles + half + at, lanes) * direction;
                Vector a = vector_load(from + at, lanes), b = vector_load(from + half + at, lanes);
                vector_store(to + at, a * cosine - b * sine, lanes);
                vector_store(to + half + at, b * cosine + a * sine, lanes);
            });
    }
}

/* The activation is computed again in the backward pass, which is faster than storing it. */
static void gate(const Gate *given, const float *y_gradients, float *x_gradients, size_t row)
{
    const Gate job = *given;
    size_t width = job.width, left = 2 * row * width, right = left + width;
    FOR_VECTORS(width, {
        Vector x = vector_load(job.x + left + at, lanes);
        Vector other = vector_load(job.x + right + at, lanes);
        Vector value = vector_relu(x);
        Vector derivative = (Vector)((Mask)vector_splat(1) & (Mask)(x > 0.0F));
        if (job.activation == ACTIVATION_GELU)
            value = vector_gelu(x, &derivative);
        if (y_gradients) {
            Vector gradient = vector_load(y_gradients + row * width + at, lanes);
            vector_store(x_gradients + left + at, gradient * other * derivative, lanes);
            vector_store(x_gradients + right + at, gradient * value, lanes);
        } else {
            vector_store(job.y + row * width + at, value * other, lanes);
        }
    });
}

#define ROW_KERNELS                                                                              \
    {                                                                                            \
        gelu, multiply_by, add_multiple, dot, norm_forward, norm_backward, sum_products,         \
            exponentiate, scale_and_shift, softmax_scores, softmax_scores_backward, rotate, gate \
    }
