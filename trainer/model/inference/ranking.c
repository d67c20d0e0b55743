#include "trainer/model/inference/ranking.h"

#include "kernels/arithmetic.h"
#include "pipeline/base/memory.h"

#include <stdlib.h>

/* A number that is lower for a higher score. */
static uint32_t descending_key(float score)
{
    if (isnan(score))
        return UINT32_MAX;
    uint32_t bits = arithmetic_bits(score == 0 ? 0 : score);
    return bits >> 31 ? bits : ~bits & INT32_MAX;
}

/* A stable radix sort by the upper 32 bits. `spare` has room for as many keys. */
static void sort_keys(uint64_t *keys, uint64_t *spare, size_t count)
{
    for (int shift = 32; shift < 64; shift += 8) {
        uint32_t starts[257] = {0};
        for (size_t i = 0; i < count; i++)
            starts[(uint8_t)(keys[i] >> shift) + 1]++;
        for (size_t digit = 1; digit < 256; digit++)
            starts[digit] += starts[digit - 1];
        for (size_t i = 0; i < count; i++)
            spare[starts[(uint8_t)(keys[i] >> shift)]++] = keys[i];
        uint64_t *sorted = spare;
        spare = keys;
        keys = sorted;
    }
}

void ranking_select(Ranking *ranking, const RankRequest *request, const Predictions *predictions)
{
    size_t labels = ranking->labels = predictions->width, good = 0;
    ARRAY_RESERVE(ranking->keys, ranking->key_capacity, 2 * request->count + 1);
    for (size_t i = 0; i < request->count; i++)
        if (!request->candidates[i].is_bad)
            ranking->keys[good++] =
                (uint64_t)descending_key(predictions->probabilities[i * labels]) << 32 | i;
    sort_keys(ranking->keys, ranking->keys + good, good);

    ranking->count = MINIMUM(good, request->top);
    ARRAY_RESERVE(ranking->indices, ranking->index_capacity, ranking->count + 1);
    ARRAY_RESERVE(ranking->scores, ranking->score_capacity, ranking->count * labels + 1);
    for (size_t place = 0; place < ranking->count; place++) {
        size_t index = ranking->indices[place] = (uint32_t)ranking->keys[place];
        for (size_t label = 0; label < labels; label++)
            ranking->scores[place * labels + label] =
                predictions->probabilities[index * labels + label];
    }
}

static inline void append_text(Bytes *out, const char *text)
{
    bytes_append(out, text, strlen(text));
}

static void append_index(Bytes *out, size_t index)
{
    char digits[20], *end = digits + sizeof digits, *at = end;
    do {
        *--at = (char)('0' + index % 10);
    } while (index /= 10);
    bytes_append(out, at, (size_t)(end - at));
}

/* JSON has no NaN and no infinity. */
static void append_score(Bytes *out, float score)
{
    if (!isfinite(score)) {
        append_text(out, "null");
        return;
    }
    probability_append(out, score);
    out->size--; /* its newline */
}

static void append_result(const Ranking *ranking, const RankRequest *request, size_t place,
                          Bytes *out)
{
    const float *scores = ranking->scores + place * ranking->labels;
    append_text(out, place ? ",{\"index\":" : "{\"index\":");
    append_index(out, ranking->indices[place]);
    append_text(out, ",\"score\":");
    append_score(out, scores[0]);
    if (ranking->labels > 1) {
        for (size_t label = 0; label < ranking->labels; label++) {
            append_text(out, label ? "," : ",\"scores\":[");
            append_score(out, scores[label]);
        }
        append_text(out, "]");
    }
    if (rank_request_has_ids(request)) {
        Slice id = rank_request_id(request, ranking->indices[place]);
        append_text(out, ",\"id\":");
        bytes_append(out, id.text, id.size);
    }
    append_text(out, "}");
}

void ranking_print(const Ranking *ranking, const RankRequest *request, Bytes *out)
{
    append_text(out, "{\"results\":[");
    for (size_t place = 0; place < ranking->count; place++)
        append_result(ranking, request, place, out);
    for (size_t i = 0, listed = 0; listed < request->bad_count; i++) {
        if (!request->candidates[i].is_bad)
            continue;
        append_text(out, listed++ ? "," : "],\"skipped\":[");
        append_index(out, i);
    }
    append_text(out, "]}\n");
}

void ranking_free(Ranking *ranking)
{
    free(ranking->indices);
    free(ranking->scores);
    free(ranking->keys);
    *ranking = (Ranking){0};
}
