#include "trainer/model/text/collate.h"

#include "pipeline/base/memory.h"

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
    return features_append(packer->features, count, sizeof(uint32_t));
}

SequenceSpan *packer_take_spans(const Packer *packer)
{
    return features_append(packer->features, packer->count, sizeof(SequenceSpan));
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
    uint32_t *offsets = packer_take(packer, packer->count + 1), key = offsets[0] = 0;
    for (size_t i = 0; i < packer->count; i++)
        offsets[i + 1] = offsets[i] + packer_token_range(packer, i, side).size;
    size_t tokens = offsets[packer->count];
    uint32_t *words = packer_take(packer, tokens), *positions = packer_take(packer, tokens),
             *segments = packer_take(packer, tokens), *row_keys = packer_take(packer, tokens);
    SequenceSpan *spans = packer_take_spans(packer);
    AttentionLayout layout = {.spans = spans, .row_keys = row_keys};
    for (size_t i = 0; i < packer->count; key += spans[i++].keys) {
        TokenRange range = packer_token_range(packer, i, side);
        const TextExample *example = packer_example(packer, i);
        uint64_t stream = random_at(packer->first_position + packer->members[i], side);
        for (uint32_t position = 0, to = offsets[i]; position < range.size; position++, to++) {
            words[to] = token_id(packer->windows->text.tokens[range.first + position]);
            positions[to] = position + (uint32_t)shape->first_position;
            segments[to] =
                shape->segments > 1 ? packer->windows->text.segments[range.first + position] : 0;
            row_keys[to] = (uint32_t)random_at(stream, position);
        }
        spans[i] = (SequenceSpan){offsets[i], range.size, key, range.size + example->memory,
                                  example->padding};
        layout.most_queries = MAXIMUM(layout.most_queries, range.size);
        layout.most_keys = MAXIMUM(layout.most_keys, spans[i].keys);
    }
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
    batch->weights = writer.weights = features_append(packer->features, count, sizeof(float));
    return writer;
}

void packer_add_label(LabelWriter *writer, size_t member, int32_t label)
{
    const Packer *packer = writer->packer;
    float weight = label < 0 ? 0 : packer->windows->contexts[packer->members[member]].weight;
    *writer->labels++ = label < 0 ? 0 : (uint32_t)label;
    *writer->weights++ = weight;
    packer->features->weight += weight;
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
    size_t rows = 0;
    for (size_t i = 0; i < packer->count; i++)
        rows += as_keys ? spans[i].keys : memory;
    uint32_t *cached_rows = packer_take(packer, rows), *current_rows = packer_take(packer, rows);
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
    uint32_t *slots = packer_take(packer, packer->count * memory);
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
    MicroBatch batch = {.count = packer->count, .sequences = {packer_sequences(packer, 0)}};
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

void text_collate(const Collator *collator, const Examples *windows, bool is_global,
                  Features *features)
{
    const TextModel *text = text_model(collator->model);
    ARRAY_RESERVE(features->members, features->member_capacity, windows->count + 1);
    uint32_t *members = features->members;
    size_t count = 0, words = 0;
    for (uint32_t i = 0; i < windows->count; i++)
        if (!is_global || is_own(collator, windows, i)) {
            members[count++] = i;
            words += PER_WINDOW + PER_MEMORY * text->codec.memory +
                     PER_TOKEN * (size_t)(windows->text.offsets[i + 1] - windows->text.offsets[i]);
        }
    size_t micro_batches = MAXIMUM(MINIMUM(collator->micro_batches, count), 1);
    Packer packer = {.text = text,
                     .windows = windows,
                     .features = features,
                     .sorts = collator->device->groups_ids,
                     .first_position = is_global ? 0 : (uint64_t)collator->slice.rank << 32,
                     .first_lane = is_global ? text->first_lane : 0};
    features->rows = count;
    features->weight = 0;
    features->tokens = 0;
    features->time = NO_TIME;
    ARRAY_RESERVE(features->micro_batches, features->micro_batch_capacity, micro_batches);
    size_t bytes = (words + micro_batches * PER_MICRO_BATCH) * sizeof(uint32_t);
    features->micro_batch_count = features_reserve(collator, features, bytes) ? micro_batches : 0;
    for (size_t i = 0; i < features->micro_batch_count; i++) {
        packer.members = members + count * i / micro_batches;
        packer.count = count * (i + 1) / micro_batches - count * i / micro_batches;
        features->micro_batches[i] = pack_micro_batch(&packer);
    }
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
