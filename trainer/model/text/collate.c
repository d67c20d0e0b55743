#include "trainer/model/text/collate.h"

#include "pipeline/base/memory.h"

#include <math.h>
#include <stdlib.h>

/* Upper bounds on the staging buffer's 32-bit words, per token, window, memory row and micro-batch.
 */
enum { PER_TOKEN = 12, PER_WINDOW = 32, PER_MEMORY = 5, PER_MICRO_BATCH = 40 * CACHE_LINE };

const TextExample *packer_example(const Packer *packer, size_t member)
{
    return &packer->windows->text.examples[packer->members[member]];
}

/* The decoder does not read the target's closing token, which is only a label. */
TokenRange packer_token_range(const Packer *packer, size_t member, size_t side)
{
    size_t window = packer->members[member];
    const uint32_t *offsets = packer->windows->text.offsets + window;
    uint32_t middle = offsets[1];
    if (packer->text->task->has_decoder)
        middle = offsets[0] + (uint32_t)examples_first_segment(packer->windows, window);
    return side ? (TokenRange){middle, offsets[1] - middle - 1}
                : (TokenRange){offsets[0], middle - offsets[0]};
}

uint32_t *packer_take(const Packer *packer, size_t count)
{
    return memset(features_append(packer->features, count, sizeof(uint32_t)), 0,
                  count * sizeof(uint32_t));
}

uint32_t *packer_take_rows(const Packer *packer, size_t count)
{
    uint32_t *rows = features_append(packer->features, count, sizeof *rows);
    for (size_t i = 0; i < count; i++)
        rows[i] = NO_ROW;
    return rows;
}

SequenceSpan *packer_take_spans(const Packer *packer)
{
    return features_append(packer->features, packer->sizes.sequences, sizeof(SequenceSpan));
}

void packer_pad_spans(const Packer *packer, SequenceSpan *spans)
{
    for (size_t i = packer->count; i < packer->sizes.sequences; i++) {
        SequenceSpan last = spans[i - 1];
        spans[i] = (SequenceSpan){last.query + last.queries, 0, last.key + last.keys, 0, 0};
    }
}

static int compare_positions(const void *one, const void *other, void *numbers)
{
    uint32_t a = *(const uint32_t *)one, b = *(const uint32_t *)other, x = ((uint32_t *)numbers)[a],
             y = ((uint32_t *)numbers)[b];
    return x != y ? (x > y) - (x < y) : (a > b) - (a < b);
}

static RowSelection selection_with_order(const Packer *packer, uint32_t *numbers, size_t count)
{
    uint32_t *order = packer->sorts ? packer_take(packer, count) : NULL;
    for (uint32_t i = 0; order && i < count; i++)
        order[i] = i;
    if (order)
        qsort_r(order, count, sizeof *order, compare_positions, numbers);
    return (RowSelection){count, numbers, order};
}

PackedSequences packer_sequences(const Packer *packer, size_t side)
{
    const ModelConfig *shape = &packer->text->shape;
    const PackedSizes *sizes = &packer->sizes;
    uint32_t *offsets = packer_take(packer, sizes->sequences + 1), key = 0;
    for (size_t i = 0; i < sizes->sequences; i++)
        offsets[i + 1] =
            offsets[i] + (i < packer->count ? packer_token_range(packer, i, side).size : 0);
    size_t tokens = sizes->tokens[side];
    uint32_t *words = packer_take_rows(packer, tokens),
             *positions = packer_take_rows(packer, tokens),
             *segments = packer_take_rows(packer, tokens), *row_keys = packer_take(packer, tokens);
    bool has_segments = shape->segments > 1 && packer->text->codec.tokenizers[0]->has_segments;
    SequenceSpan *spans = packer_take_spans(packer);
    AttentionLayout layout = {sizes->most_queries[side], sizes->most_keys[side], spans, row_keys};
    for (size_t i = 0; i < packer->count; key += spans[i++].keys) {
        TokenRange range = packer_token_range(packer, i, side);
        const TextExample *example = packer_example(packer, i);
        uint64_t stream = random_at(packer->first_position + packer->members[i], side);
        uint32_t next_position = (uint32_t)shape->first_position;
        for (uint32_t position = 0, to = offsets[i]; position < range.size; position++, to++) {
            words[to] = token_id(packer->windows->text.tokens[range.first + position]);
            bool is_skipped =
                shape->skips_padding_positions && words[to] + 1 == shape->first_position;
            positions[to] = is_skipped ? words[to] : next_position++;
            segments[to] =
                has_segments ? packer->windows->text.segments[range.first + position] : 0;
            row_keys[to] = (uint32_t)random_at(stream, position);
        }
        spans[i] = (SequenceSpan){offsets[i], range.size, key, range.size + example->memory,
                                  example->padding};
    }
    packer_pad_spans(packer, spans);
    PackedSequences sequences = {.offsets = offsets, .layout = layout};
    sequences.words = selection_with_order(packer, words, tokens);
    sequences.positions = selection_with_order(packer, positions, tokens);
    sequences.segments = selection_with_order(packer, segments, tokens);
    return sequences;
}

LabelWriter packer_begin_labels(const Packer *packer, MicroBatch *batch, size_t count)
{
    LabelWriter writer = {.packer = packer};
    batch->labels = writer.labels = packer_take(packer, count);
    batch->weights = writer.weights = (float *)packer_take(packer, count);
    return writer;
}

void packer_add_label(LabelWriter *writer, size_t member, int32_t label)
{
    packer_add_weighted_label(writer, member, label, 1);
}

void packer_add_weighted_label(LabelWriter *writer, size_t member, int32_t label, float factor)
{
    const Packer *packer = writer->packer;
    float weight =
        label < 0 ? 0 : factor * packer->windows->contexts[packer->members[member]].weight;
    *writer->labels++ = label < 0 ? 0 : (uint32_t)label;
    *writer->weights++ = weight;
    packer->features->weight += weight;
}

void packer_add_target(LabelWriter *writer, size_t member, float target)
{
    packer_add_label(writer, member, isnan(target) ? -1 : 0);
    if (!isnan(target))
        memcpy(writer->labels - 1, &target, sizeof target);
}

static uint32_t first_slot(const Packer *packer, size_t member)
{
    const TextModel *text = packer->text;
    return (uint32_t)((packer_example(packer, member)->lane - packer->first_lane) *
                      text->shape.layers * text->codec.memory);
}

/* Treats each lane's memory followed by its window as one sequence, and selects its last rows: as
 * many as there are keys if `as_keys`, and otherwise as many as the memory holds. */
static RowMerge pack_merge(const Packer *packer, const SequenceSpan *spans, bool as_keys)
{
    uint32_t memory = (uint32_t)packer->text->codec.memory;
    size_t rows = as_keys ? packer->sizes.keys : packer->sizes.sequences * memory;
    uint32_t *cached_rows = packer_take_rows(packer, rows),
             *current_rows = packer_take_rows(packer, rows);
    RowMerge merge = {{rows, cached_rows, NULL}, {rows, current_rows, NULL}};
    for (size_t i = 0; i < packer->count; i++)
        for (uint32_t end = memory + spans[i].queries,
                      at = end - (as_keys ? spans[i].keys : memory);
             at < end; at++) {
            *cached_rows++ = at < memory ? first_slot(packer, i) + at : NO_ROW;
            *current_rows++ = at < memory ? NO_ROW : spans[i].query + at - memory;
        }
    return merge;
}

static void pack_memory(const Packer *packer, MicroBatch *batch)
{
    size_t memory = packer->text->codec.memory;
    uint32_t *slots = packer_take_rows(packer, packer->sizes.sequences * memory);
    for (size_t i = 0; i < packer->count * memory; i++)
        slots[i] = first_slot(packer, i / memory) + (uint32_t)(i % memory);
    batch->slots = slots;
    batch->keys = pack_merge(packer, batch->sequences[0].layout.spans, true);
    batch->next_memory = pack_merge(packer, batch->sequences[0].layout.spans, false);
}

/* A model with a decoder counts the tokens of the target. */
static MicroBatch pack_micro_batch(const Packer *packer)
{
    const TextModel *text = packer->text;
    MicroBatch batch = {.count = packer->sizes.sequences,
                        .sequences = {packer_sequences(packer, 0)}};
    text->task->collate(packer, &batch);
    if (text->codec.memory)
        pack_memory(packer, &batch);
    for (size_t i = 0; i < packer->count; i++)
        packer->features->tokens += packer_token_range(packer, i, text->task->has_decoder).size -
                                    packer_example(packer, i)->padding;
    return batch;
}

/* A lane always goes to the same trainer, which holds its memory. */
static bool is_own(const Collator *collator, const Examples *windows, size_t index)
{
    const TextModel *text = text_model(collator->model);
    Partition share = collator->slice;
    if (text->codec.memory)
        return windows->text.examples[index].lane - text->first_lane < text->lanes;
    return index >= windows->count * share.rank / share.size &&
           index < windows->count * (share.rank + 1) / share.size;
}

/* Raises the sizes to those of the packer's members. */
static void fit_sizes(const Packer *packer, PackedSizes *sizes)
{
    sizes->sequences = MAXIMUM(sizes->sequences, packer->count);
    for (size_t side = 0; side <= packer->text->task->has_decoder; side++) {
        size_t tokens = 0, keys = 0;
        for (size_t i = 0; i < packer->count; i++) {
            size_t size = packer_token_range(packer, i, side).size,
                   seen = size + packer_example(packer, i)->memory;
            tokens += size;
            keys += seen;
            sizes->most_queries[side] = MAXIMUM(sizes->most_queries[side], size);
            sizes->most_keys[side] = MAXIMUM(sizes->most_keys[side], seen);
        }
        sizes->tokens[side] = MAXIMUM(sizes->tokens[side], tokens);
        if (side == 0 && packer->text->codec.memory)
            sizes->keys = MAXIMUM(sizes->keys, keys);
    }
}

/* Each padded token costs as much as a real one, so tokens have fine buckets. Empty sequences and
 * tiles cost almost nothing. */
static PackedSizes bucket_sizes(PackedSizes sizes)
{
    sizes.sequences = bucket_size(sizes.sequences, 1, 8);
    sizes.keys = bucket_size(sizes.keys, 4, 16);
    for (size_t side = 0; side < 2; side++) {
        sizes.tokens[side] = bucket_size(sizes.tokens[side], 8, 16);
        sizes.most_queries[side] = bucket_size(sizes.most_queries[side], 1, 32);
        sizes.most_keys[side] = bucket_size(sizes.most_keys[side], 1, 32);
    }
    return sizes;
}

static size_t staged_bytes(const TextModel *text, PackedSizes sizes)
{
    size_t words =
        PER_MICRO_BATCH + PER_TOKEN * (sizes.tokens[0] + sizes.tokens[1]) + 2 * sizes.keys +
        (PER_WINDOW + PER_MEMORY * text->codec.memory + 2 * text->codec.targets) * sizes.sequences;
    return words * sizeof(uint32_t);
}

static size_t first_member(const Features *features, Packing packing, size_t index)
{
    return packing.starts ? packing.starts[index] : features->rows * index / packing.micro_batches;
}

static void select_members(Packer *packer, Packing packing, size_t index)
{
    const Features *features = packer->features;
    size_t first = first_member(features, packing, index);
    packer->members = features->members + first;
    packer->count = first_member(features, packing, index + 1) - first;
}

/* With buckets, all of a batch's micro-batches have the same sizes. */
void text_pack(const Collator *collator, const Examples *windows, Packing packing,
               Features *features)
{
    const TextModel *text = text_model(collator->model);
    size_t micro_batches = packing.micro_batches;
    Packer packer = {.text = text,
                     .windows = windows,
                     .features = features,
                     .sorts = collator->device->groups_ids,
                     .first_position = packing.first_position,
                     .first_lane = packing.first_lane};
    features->weight = 0;
    features->tokens = 0;
    features->time = NO_TIME;
    features->is_bucketed = collator->uses_buckets;
    PackedSizes largest = {0};
    for (size_t i = 0; i < micro_batches; i++) {
        select_members(&packer, packing, i);
        fit_sizes(&packer, &largest);
    }
    if (collator->uses_buckets)
        largest = bucket_sizes(largest);

    ARRAY_RESERVE(features->micro_batches, features->micro_batch_capacity, micro_batches);
    size_t bytes = micro_batches * staged_bytes(text, largest) + packing.spare_bytes;
    features->micro_batch_count = features_reserve(collator, features, bytes) ? micro_batches : 0;
    for (size_t i = 0; i < features->micro_batch_count; i++) {
        select_members(&packer, packing, i);
        packer.sizes = collator->uses_buckets ? largest : (PackedSizes){0};
        fit_sizes(&packer, &packer.sizes);
        features->micro_batches[i] = pack_micro_batch(&packer);
    }
}

void text_collate(const Collator *collator, const Examples *windows, bool is_global,
                  Features *features)
{
    const TextModel *text = text_model(collator->model);
    if (text->task->collate_batch) {
        text->task->collate_batch(collator, windows, is_global, features);
        return;
    }
    ARRAY_RESERVE(features->members, features->member_capacity, windows->count + 1);
    features->rows = 0;
    size_t tokens = 0, micro_batches = collator->micro_batches;
    for (uint32_t i = 0; i < windows->count; i++)
        if (!is_global || is_own(collator, windows, i)) {
            features->members[features->rows++] = i;
            tokens += windows->text.offsets[i + 1] - windows->text.offsets[i];
        }
    if (collator->most_tokens)
        micro_batches = MAXIMUM(micro_batches, divide_up(tokens, collator->most_tokens));
    Packing packing = {.micro_batches = MAXIMUM(MINIMUM(micro_batches, features->rows), 1),
                       .first_position = is_global ? 0 : (uint64_t)collator->slice.rank << 32,
                       .first_lane = is_global ? text->first_lane : 0};
    text_pack(collator, windows, packing, features);
}

static void stage_selection(RowSelection *selection, ptrdiff_t device_offset)
{
    selection->numbers = staged_at(selection->numbers, device_offset);
    selection->order = staged_at(selection->order, device_offset);
}

static void stage_layout(AttentionLayout *layout, ptrdiff_t device_offset)
{
    layout->spans = staged_at(layout->spans, device_offset);
    layout->row_keys = staged_at(layout->row_keys, device_offset);
}

MicroBatch micro_batch_staged(MicroBatch batch, ptrdiff_t device_offset)
{
    for (PackedSequences *sequences = batch.sequences; sequences < batch.sequences + 2;
         sequences++) {
        stage_selection(&sequences->words, device_offset);
        stage_selection(&sequences->positions, device_offset);
        stage_selection(&sequences->segments, device_offset);
        stage_layout(&sequences->layout, device_offset);
        sequences->offsets = staged_at(sequences->offsets, device_offset);
    }
    RowSelection *others[] = {&batch.pooled_tokens, &batch.keys.cached_rows,
                              &batch.keys.current_rows, &batch.next_memory.cached_rows,
                              &batch.next_memory.current_rows};
    for (size_t i = 0; i < COUNT_OF(others); i++)
        stage_selection(others[i], device_offset);
    stage_layout(&batch.pooled_layout, device_offset);
    stage_layout(&batch.cross, device_offset);
    batch.labels = staged_at(batch.labels, device_offset);
    batch.weights = staged_at(batch.weights, device_offset);
    batch.slots = staged_at(batch.slots, device_offset);
    return batch;
}
