/* The cases of test_kernels for attention. */
#include "tests/unit/mirrored.h"

#include "pipeline/base/memory.h"

/* In the order of AttentionGradients, with y first. */
enum { Y, Q, K, V, RELATIVE_Q, R, MATRICES, BIAS = MATRICES };

/* T5's formula, with logarithms. */
static size_t reference_bucket(size_t query, size_t key)
{
    double distance = fabs((double)key - (double)query);
    double bucket = distance < 8 ? distance : fmin(15, 8 + floor(2 * log2(distance / 8)));
    return (size_t)bucket + (key > query ? 16 : 0);
}

static void reference_attention(const Attention *of, const float *dy, SequenceSpan span,
                                size_t query, size_t head, double *const *sums)
{
    size_t width = of->heads * of->head_size, row = span.query + query,
           at = row * width + head * of->head_size;
    size_t position = span.keys - span.queries + query;
    bool is_padding = query >= span.queries - span.padding;
    size_t keys = of->is_causal ? position + 1 : is_padding ? span.keys : span.keys - span.padding;
    size_t first = of->window && query > of->window ? query - of->window : 0;
    if (of->window)
        keys = MINIMUM(keys, query + of->window + 1);
    double weights[200], derivatives[200], total = 0, mean = 0;
    for (size_t key = first; key < keys; key++) {
        size_t k = (span.key + key) * width + head * of->head_size,
               r = (of->origin + key - position) * width + head * of->head_size;
        double score = derivatives[key] = 0;
        for (size_t j = 0; j < of->head_size; j++) {
            score += (double)of->q[at + j] * of->k[k + j] +
                     (of->r ? (double)of->relative_q[at + j] * of->r[r + j] : 0);
            derivatives[key] +=
                (double)dy[at + j] * of->v[k + j] * dropout_factor(&of->dropout, row, head, key);
        }
        double bias = of->bias ? of->bias[reference_bucket(query, key) * of->heads + head] : 0;
        total += weights[key] = is_padding ? 1 : exp(score * of->scale + bias);
        mean += weights[key] * derivatives[key];
    }
    for (size_t key = first; key < keys; key++) {
        size_t k = (span.key + key) * width + head * of->head_size,
               r = (of->origin + key - position) * width + head * of->head_size;
        double weight = weights[key] / total * dropout_factor(&of->dropout, row, head, key);
        double derivative = weights[key] / total * (derivatives[key] - mean / total) * of->scale;
        if (of->bias)
            sums[BIAS][reference_bucket(query, key) * of->heads + head] += derivative / of->scale;
        for (size_t j = 0; j < of->head_size; j++) {
            sums[Y][at + j] += weight * of->v[k + j];
            sums[V][k + j] += weight * dy[at + j];
            sums[Q][at + j] += derivative * of->k[k + j];
            sums[K][k + j] += derivative * of->q[at + j];
            if (of->r)
                sums[RELATIVE_Q][at + j] += derivative * of->r[r + j],
                    sums[R][r + j] += derivative * of->relative_q[at + j];
        }
    }
}

typedef enum Pattern {
    PATTERN_PLAIN,
    PATTERN_CAUSAL,
    PATTERN_PADDED_ONLY,
    PATTERN_WINDOW,
    PATTERN_BIAS,
    PATTERN_WINDOW_AND_BIAS,
    PATTERN_RELATIVE,
    PATTERN_PADDED,
    PATTERNS
} Pattern;

static void check_attention(size_t sequences, uint32_t longest, size_t head_size, Pattern pattern,
                            bool drops)
{
    /* A GPU also gets an empty sequence, and rows of no sequence. */
    bool fills_bucket = !device->is_host && sequences > 2;
    bool is_padded = pattern == PATTERN_PADDED || pattern == PATTERN_PADDED_ONLY;
    SequenceSpan *spans = zeros(sequences + fills_bucket, sizeof *spans);
    Attention of = {sequences + fills_bucket,
                    2,
                    head_size,
                    .spans = spans,
                    .is_causal = pattern == PATTERN_CAUSAL,
                    .scale = 0.4F,
                    .origin = longest + 9,
                    .is_16_bit = is_16_bit};
    if (pattern == PATTERN_WINDOW || pattern == PATTERN_WINDOW_AND_BIAS)
        of.window = 1 + draw_below(longest / 2 + 1);
    if (pattern == PATTERN_BIAS || pattern == PATTERN_WINDOW_AND_BIAS)
        of.bias = randoms((size_t)2 * BIAS_BUCKETS);
    uint32_t keys = 0;
    for (size_t i = 0; i < sequences; keys += spans[i].keys, of.queries += spans[i++].queries) {
        uint32_t size = i ? 1 + draw_below(longest) : longest;
        spans[i] = (SequenceSpan){(uint32_t)of.queries, size, keys,
                                  pattern ? size + draw_below(10) : 1 + draw_below(longest),
                                  is_padded ? draw_below(size) : 0};
        if (i == 2 && (of.window || of.bias)) /* a pooled token */
            spans[i].queries = 1;
        of.most_queries = longest;
        of.most_keys = MAXIMUM(of.most_keys, spans[i].keys);
    }
    if (fills_bucket) {
        spans[sequences] = (SequenceSpan){(uint32_t)of.queries, 0, keys, 0, 0};
        of.queries += 11;
        keys += 5;
    }
    of.keys = keys;
    bool is_relative = pattern >= PATTERN_RELATIVE;
    of.r_rows = is_relative ? of.origin + longest : 0;
    const size_t rows[MATRICES] = {of.queries, of.queries, keys, keys, is_relative * of.queries,
                                   of.r_rows};
    float *given[MATRICES], *found[MATRICES];
    double *sums[MATRICES + 1] = {[BIAS] = zeros((size_t)2 * BIAS_BUCKETS, sizeof(double))};
    float *found_bias = of.bias ? randoms((size_t)2 * BIAS_BUCKETS) : NULL;
    for (size_t i = 0; i < MATRICES; i++) {
        given[i] = i < RELATIVE_Q || is_relative ? activations(rows[i] * 2 * head_size) : NULL;
        found[i] = activations(rows[i] * 2 * head_size);
        sums[i] = zeros(rows[i] * 2 * head_size, sizeof(double));
    }
    of.dropout = make_dropout(of.queries, drops);
    of.q = given[Q], of.k = given[K], of.v = given[V], of.relative_q = given[RELATIVE_Q],
    of.r = given[R];
    for (size_t i = 0; i < sequences; i++)
        for (size_t each = 0; each < (size_t)2 * spans[i].queries; each++)
            reference_attention(&of, given[Y], spans[i], each / 2, each % 2, sums);

    of.q = on_device(of.q), of.k = on_device(of.k), of.v = on_device(of.v),
    of.relative_q = on_device(of.relative_q), of.r = on_device(of.r);
    of.bias = on_device(of.bias);
    of.spans = on_device(spans), of.dropout = dropout_on_device(of.dropout);
    of.y = on_device(found[Y]), of.log_sums = on_device(randoms(2 * of.queries));
    device->attention_forward(device, &of);
    device->attention_backward(
        device, &of,
        &(AttentionGradients){on_device(given[Y]), on_device(found[Q]), on_device(found[K]),
                              on_device(found[V]), on_device(found[RELATIVE_Q]),
                              on_device(found[R]), on_device(found_bias), drops});
    if (of.bias)
        check_all(found_bias, sums[BIAS], (size_t)2 * BIAS_BUCKETS, drops,
                  1e-4 + 30 * activation_tolerance());
    for (size_t i = 0; i < MATRICES; i++)
        check_all(found[i], sums[i], rows[i] * 2 * head_size, false,
                  3e-5 + 8 * activation_tolerance());
    release_all();
}

static void test_attention(void **state)
{
    (void)state;
    for (Pattern pattern = 0; pattern < PATTERNS; pattern++) {
        check_attention(0, 4, 8, pattern, true);
        check_attention(3, 1, 3, pattern, false);
        check_attention(4, 17, 32, pattern, true);
        check_attention(2, 33, 64, pattern, false);
        check_attention(2, 70, 17, pattern, true);
    }
    check_attention(3, 150, 16, PATTERN_WINDOW, true);
    check_attention(2, 140, 16, PATTERN_BIAS, false);
}

/* A GPU has two sets of kernels for 16 bits. */
static void test_attention_in_16_bits(void **state)
{
    bool *uses_tensor_cores = &device->uses[OPTIMIZATION_TENSOR_CORE_ATTENTION];
    if (!*uses_tensor_cores)
        skip();
    is_16_bit = true;
    test_attention(state);
    check_attention(3, 150, 16, PATTERN_PLAIN, true);
    check_attention(2, 150, 32, PATTERN_CAUSAL, true);
    check_attention(2, 129, 64, PATTERN_PADDED_ONLY, false);
    *uses_tensor_cores = false;
    check_attention(4, 40, 32, PATTERN_CAUSAL, true);
    *uses_tensor_cores = true;
    is_16_bit = false;
}

int run_attention_cases(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_attention),
                                       cmocka_unit_test(test_attention_in_16_bits)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
