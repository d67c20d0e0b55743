#include "pipeline/loader/sampling.h"

#include "pipeline/base/random.h"

/* An example's first token or id, or 0. It tells apart the examples of different inputs that have
 * the same ordinal. */
static uint64_t first_key(const Examples *examples, size_t example)
{
    bool is_text = examples->text.offsets;
    const uint32_t *offsets = (is_text ? examples->text.offsets : examples->offsets) + example;
    const uint64_t *keys = is_text ? examples->text.tokens : examples->keys;
    return offsets[0] < offsets[1] ? keys[offsets[0]] : 0;
}

/* The split does not depend on the seed, so jobs with different seeds have the same dev set. */
static bool is_in_split(const Sampling *sampling, uint64_t key, uint64_t ordinal)
{
    if (sampling->split == SPLIT_ALL)
        return true;
    bool is_dev = random_unit(random_at(key, ordinal)) < sampling->dev_share;
    return is_dev == (sampling->split == SPLIT_DEV);
}

void sampling_apply_to_last(const Sampling *sampling, Examples *examples, uint64_t draw)
{
    size_t last = examples->count - 1;
    if (sampling->negatives == 0 || examples->labels[last * examples->label_width] != 0)
        return;
    if (random_unit(random_at(random_at(sampling->seed, 'n'), draw)) < sampling->negatives)
        examples->contexts[last].weight /= (float)sampling->negatives;
    else
        examples->count--;
}

static void append(const Sampling *sampling, const Taken *taken, size_t first, size_t count,
                   Examples *to)
{
    if (sampling->features)
        enrich(&sampling->features->enricher, taken->examples, taken->first + first, count, to);
    else
        examples_append(to, taken->examples, taken->first + first, count);
}

void sampling_append(const Sampling *sampling, const Scheduled *scheduled, Examples *to)
{
    const Taken *taken = &scheduled->taken;
    if (sampling->split == SPLIT_ALL && sampling->negatives == 0) {
        append(sampling, taken, 0, taken->count, to);
        return;
    }
    uint64_t pass = scheduled->input_state->epoch_states[AHEAD].passes;
    for (size_t i = 0; i < taken->count; i++) {
        uint64_t key = first_key(taken->examples, taken->first + i);
        uint64_t ordinal = scheduled->ordinal + i;
        if (!is_in_split(sampling, key, ordinal))
            continue;
        append(sampling, taken, i, 1, to);
        sampling_apply_to_last(sampling, to, random_at(key, (pass << 48) + ordinal));
    }
}
