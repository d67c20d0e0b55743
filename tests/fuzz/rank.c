/* Fuzzes the body of a POST /rank, put to a sound model. An answer must be valid JSON, with the
 * right number of different candidates in order. If Jansson can merge the request's records without
 * respelling a value, their scores must also be those of POST /score. */
#include "tests/fuzz/samples.h"

#include <assert.h>
#include <stdlib.h>

/* Lists are summed in one order in both routes, but a fuzzer's may be long. */
static const double TOLERANCE = 1e-5;

static bool is_single_value(const json_t *value)
{
    return json_is_string(value) || json_is_null(value) ||
           (json_is_integer(value) && json_integer_value(value));
}

/* Jansson would tell apart keys that differ in letter case, and would respell fractions and -0. */
static bool is_simple(json_t *record)
{
    const char *key;
    json_t *value, *item;
    size_t index;
    json_object_foreach (record, key, value) {
        if (strspn(key, "abcdefghijklmnopqrstuvwxyz") != strlen(key))
            return false;
        if (!json_is_array(value) && !is_single_value(value))
            return false;
        json_array_foreach(value, index, item) if (!is_single_value(item)) return false;
    }
    return true;
}

/* Appends the merged records as JSON Lines. Returns false if some record is not simple. */
static bool merge_records(const json_t *request, Bytes *lines)
{
    json_t *context = json_object_get(request, "context"), *candidate;
    size_t index;
    json_array_foreach(json_object_get(request, "candidates"), index, candidate)
    {
        if (!is_simple(context) || !is_simple(candidate))
            return false;
        json_t *merged = json_object();
        json_object_update(merged, context);
        json_object_update(merged, candidate);
        char *line = json_dumps(merged, JSON_COMPACT);
        bytes_print(lines, "%s\n", line);
        free(line);
        json_decref(merged);
    }
    return lines->size > 0;
}

/* Returns the answer's results. */
static json_t *check_answer(const Scores *scores)
{
    Bytes text = {0};
    ranking_print(scores->ranking, scores->request, &text);
    json_t *answer =
        json_loadb(text.data, text.size, JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, NULL);
    bytes_free(&text);
    assert(answer);
    const Ranking *ranking = scores->ranking;
    size_t count = scores->request->count, top = scores->request->top;
    assert(ranking->count == (top < count ? top : count));
    for (size_t i = 1; i < ranking->count; i++) {
        float before = ranking->scores[i - 1], score = ranking->scores[i];
        assert(before > score || isnan(score) ||
               (before == score && ranking->indices[i - 1] < ranking->indices[i]));
    }
    json_t *results = json_incref(json_object_get(answer, "results"));
    assert(json_array_size(results) == ranking->count);
    json_decref(answer);
    return results;
}

static void compare_with_score(Scorer *scorer, const Bytes *text, const json_t *results)
{
    json_t *request = json_loadb(text->data, text->size, JSON_REJECT_DUPLICATES, NULL), *result;
    Bytes lines = {0};
    if (request && merge_records(request, &lines)) {
        Scores scores;
        Error error;
        bool scored = scorer_score(scorer, lines.data, lines.size, &scores, &error);
        assert(scored);
        size_t place;
        json_array_foreach(results, place, result)
        {
            size_t index = (size_t)json_number_value(json_object_get(result, "index"));
            double score = json_number_value(json_object_get(result, "score"));
            assert(index < scores.predictions->count);
            assert(fabs(score - scores.predictions->probabilities[index]) <= TOLERANCE);
        }
    }
    bytes_free(&lines);
    json_decref(request);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    Damage damage;
    if (!damage_take(&damage, data, size))
        return 0;
    Scorer *scorer = damage_scorer(&damage);
    Bytes text = {0};
    Scores scores;
    Error error = {0};
    damage_read(&damage, "rank.json", &text);
    if (explained(scorer_rank(scorer, text.data, text.size, &scores, &error), &error)) {
        json_t *results = check_answer(&scores);
        compare_with_score(scorer, &text, results);
        json_decref(results);
    }
    bytes_free(&text);
    json_decref(damage.files);
    return 0;
}
