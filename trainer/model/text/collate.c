#include "trainer/model/text/collate.h"

#include "pipeline/base/memory.h"

#include <stdlib.h>

/* More than a piece has of each, in words of the parcel. */
enum { PER_TOKEN = 12, PER_WINDOW = 32, PER_MEMORY = 5, PER_MICRO_BATCH = 40 * CACHE_LINE };

const TextExample *packer_example(const Packer *packer, size_t member)
{
    return &packer->windows->text.examples[packer->members[member]];
}

/* The decoder does not read the target's closing token, which is only a label. */
Extent packer_extent(const Packer *packer, size_t member, size_t side)
{
    size_t window = packer->members[member];
    const uint32_t *offsets = packer->windows->text.offsets + window;
    uint32_t middle = offsets[1];
    if (packer->text->task->has_decoder)
        middle = offsets[0] + (uint32_t)examples_first_segment(packer->windows, window);
    return side ? (Extent){middle, offsets[1] - middle - 1}
                : (Extent){offsets[0], middle - offsets[0]};
}

uint32_t *packer_take(const Packer *packer, size_t count)
{
    return features_append(packer->features, count, sizeof(uint32_t));
}

SequenceSpan *packer_take_spans(const Packer *packer)
{
    return features_append(packer->features, packer->count, sizeof(SequenceSpan));
}

static int compare_places(const void *one, const void *other, void *numbers)
{
    uint32_t a = *(const uint32_t *)one, b = *(const uint32_t *)other, x = ((uint32_t *)numbers)[a],
             y = ((uint32_t *)numbers)[b];
    return x != y ? (x > y) - (x < y) : (a > b) - (a < b);
}

static Choice with_repeats(const Packer *packer, uint32_t *numbers, size_t count)
{
    uint32_t *order = packer->sorts ? packer_take(packer, count) : NULL;
    for (uint32_t i = 0; order && i < count; i++)
        order[i] = i;
    if (order)
        qsort_r(order, count, sizeof *order, compare_places, numbers);
    return (Choice){count, numbers, order};
}

PackedSequences packer_sequences(const Packer *packer, size_t side)
{
    const ModelConfig *shape = &packer->text->shape;
    uint32_t *offsets = packer_take(packer, packer->count + 1), key = offsets[0] = 0;
    for (size_t i = 0; i < packer->count; i++)
        offsets[i + 1] = offsets[i] + packer_extent(packer, i, side).size;
    size_t tokens = offsets[packer->count];
    uint32_t *words = packer_take(packer, tokens), *positions = packer_take(packer, tokens),
             *segments = packer_take(packer, tokens), *row_keys = packer_take(packer, tokens);
    SequenceSpan *spans = packer_take_spans(packer);
    View view = {.spans = spans, .row_keys = row_keys};
    for (size_t i = 0; i < packer->count; key += spans[i++].keys) {
        Extent extent = packer_extent(packer, i, side);
        const TextExample *example = packer_example(packer, i);
        uint64_t stream = random_at(packer->first_position + packer->members[i], side);
        for (uint32_t place = 0, to = offsets[i]; place < extent.size; place++, to++) {
            words[to] = token_id(packer->windows->text.tokens[extent.first + place]);
            positions[to] = place + (uint32_t)shape->first_position;
            segments[to] =
                shape->segments > 1 ? packer->windows->text.segments[extent.first + place] : 0;
            row_keys[to] = (uint32_t)random_at(stream, place);
        }
        spans[i] = (SequenceSpan){offsets[i], extent.size, key, extent.size + example->memory,
                                  example->padding};
        view.most_queries = MAXIMUM(view.most_queries, extent.size);
        view.most_keys = MAXIMUM(view.most_keys, spans[i].keys);
    }
    PackedSequences sequences = {.offsets = offsets, .view = view};
    sequences.words = with_repeats(packer, words, tokens);
    sequences.positions = with_repeats(packer, positions, tokens);
    sequences.segments = with_repeats(packer, segments, tokens);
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

/* A lane's memory and then its window are one run of rows. This takes the last of them: as many as
 * are keys, or else as many as the memory holds. */
static Joint pack_joint(const Packer *packer, const SequenceSpan *spans, bool as_keys)
{
    uint32_t memory = (uint32_t)packer->text->codec.memory;
    size_t rows = 0;
    for (size_t i = 0; i < packer->count; i++)
        rows += as_keys ? spans[i].keys : memory;
    uint32_t *earlier = packer_take(packer, rows), *present = packer_take(packer, rows);
    Joint joint = {{rows, earlier, NULL}, {rows, present, NULL}};
    for (size_t i = 0; i < packer->count; i++)
        for (uint32_t end = memory + spans[i].queries,
                      at = end - (as_keys ? spans[i].keys : memory);
             at < end; at++) {
            *earlier++ = at < memory ? first_slot(packer, i) + at : NO_ROW;
            *present++ = at < memory ? NO_ROW : spans[i].query + at - memory;
        }
    return joint;
}

static void pack_memory(const Packer *packer, MicroBatch *batch)
{
    size_t memory = packer->text->codec.memory;
    uint32_t *slots = packer_take(packer, packer->count * memory);
    for (size_t i = 0; i < packer->count * memory; i++)
        slots[i] = first_slot(packer, i / memory) + (uint32_t)(i % memory);
    batch->slots = slots;
    batch->keys = pack_joint(packer, batch->sequences[0].view.spans, true);
    batch->remembered = pack_joint(packer, batch->sequences[0].view.spans, false);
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
        packer->features->tokens += packer_extent(packer, i, text->task->has_decoder).size -
                                    packer_example(packer, i)->padding;
    return batch;
}

/* A lane stays with one trainer, who has its memory. */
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
    uint32_t *members = memory_resize(NULL, windows->count, sizeof *members);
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
    features->micro_batches =
        memory_resize(features->micro_batches, micro_batches, sizeof(MicroBatch));
    features->micro_batch_count =
        features_reserve(collator, features,
                         (words + micro_batches * PER_MICRO_BATCH) * sizeof(uint32_t))
            ? micro_batches
            : 0;
    for (size_t i = 0; i < features->micro_batch_count; i++) {
        packer.members = members + count * i / micro_batches;
        packer.count = count * (i + 1) / micro_batches - count * i / micro_batches;
        features->micro_batches[i] = pack_micro_batch(&packer);
    }
    free(members);
}

static void move_choice(Choice *choice, ptrdiff_t moved)
{
    choice->numbers = staged_at(choice->numbers, moved);
    choice->order = staged_at(choice->order, moved);
}

static void move_view(View *view, ptrdiff_t moved)
{
    view->spans = staged_at(view->spans, moved);
    view->row_keys = staged_at(view->row_keys, moved);
}

MicroBatch micro_batch_staged(MicroBatch batch, ptrdiff_t moved)
{
    for (PackedSequences *sequences = batch.sequences; sequences < batch.sequences + 2;
         sequences++) {
        move_choice(&sequences->words, moved);
        move_choice(&sequences->positions, moved);
        move_choice(&sequences->segments, moved);
        move_view(&sequences->view, moved);
        sequences->offsets = staged_at(sequences->offsets, moved);
    }
    Choice *others[] = {&batch.summaries, &batch.keys.earlier, &batch.keys.present,
                        &batch.remembered.earlier, &batch.remembered.present};
    for (size_t i = 0; i < COUNT_OF(others); i++)
        move_choice(others[i], moved);
    move_view(&batch.narrow, moved);
    move_view(&batch.across, moved);
    batch.labels = staged_at(batch.labels, moved);
    batch.weights = staged_at(batch.weights, moved);
    batch.slots = staged_at(batch.slots, moved);
    return batch;
}
