#include "trainer/model/text/collate.h"

#include "pipeline/base/memory.h"
#include "trainer/model/text/text.h"

#include <math.h>
#include <stdlib.h>

/* More than a piece has of each, in words of the parcel. */
enum { PER_TOKEN = 12, PER_WINDOW = 32, PER_MEMORY = 5, PER_PIECE = 40 * CACHE_LINE };

typedef struct Packer {
    const TextModel *text;
    const Examples *windows;
    Features *features;
    bool sorts;
    uint64_t first_position; /* in the batch of all trainers */
    size_t first_lane;
    const uint32_t *members; /* of the piece */
    size_t count;
} Packer;

typedef struct Extent {
    uint32_t first, size;
} Extent;

static const float *numbers_of(const Packer *packer, size_t member)
{
    return packer->windows->numbers + packer->members[member] * (size_t)TEXT_NUMBERS;
}

/* A target's closing token is only ever a label. */
static Extent extent_of(const Packer *packer, size_t member, size_t side)
{
    const uint32_t *offsets = packer->windows->offsets + packer->members[member];
    uint32_t middle = packer->text->codec.kind == TEXT_TRANSLATE ? offsets[0] : offsets[1];
    while (middle < offsets[1] && !packer->windows->fields[middle])
        middle++;
    return side ? (Extent){middle, offsets[1] - middle - 1}
                : (Extent){offsets[0], middle - offsets[0]};
}

static uint32_t *take(const Packer *packer, size_t count)
{
    return features_append(packer->features, count, sizeof(uint32_t));
}

static SequenceSpan *take_spans(const Packer *packer)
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
    uint32_t *order = packer->sorts ? take(packer, count) : NULL;
    for (uint32_t i = 0; order && i < count; i++)
        order[i] = i;
    if (order)
        qsort_r(order, count, sizeof *order, compare_places, numbers);
    return (Choice){count, numbers, order};
}

static PackedSequences pack_stream(const Packer *packer, size_t side)
{
    const ModelConfig *shape = &packer->text->shape;
    uint32_t *offsets = take(packer, packer->count + 1), key = offsets[0] = 0;
    for (size_t i = 0; i < packer->count; i++)
        offsets[i + 1] = offsets[i] + extent_of(packer, i, side).size;
    size_t tokens = offsets[packer->count];
    uint32_t *words = take(packer, tokens), *positions = take(packer, tokens),
             *segments = take(packer, tokens), *row_keys = take(packer, tokens);
    SequenceSpan *spans = take_spans(packer);
    View view = {.spans = spans, .row_keys = row_keys};
    for (size_t i = 0; i < packer->count; key += spans[i++].keys) {
        Extent extent = extent_of(packer, i, side);
        const float *numbers = numbers_of(packer, i);
        uint64_t sequences = random_at(packer->first_position + packer->members[i], side);
        for (uint32_t place = 0, to = offsets[i]; place < extent.size; place++, to++) {
            words[to] = token_id(packer->windows->keys[extent.first + place]);
            positions[to] = place + (uint32_t)shape->first_position;
            segments[to] = shape->segments > 1 ? packer->windows->fields[extent.first + place] : 0;
            row_keys[to] = (uint32_t)random_at(sequences, place);
        }
        spans[i] = (SequenceSpan){offsets[i], extent.size, key,
                                  extent.size + (uint32_t)numbers[NUMBER_MEMORY],
                                  (uint32_t)numbers[NUMBER_PADDING]};
        view.most_queries = MAXIMUM(view.most_queries, extent.size);
        view.most_keys = MAXIMUM(view.most_keys, spans[i].keys);
    }
    PackedSequences sequences = {.offsets = offsets, .view = view};
    sequences.words = with_repeats(packer, words, tokens);
    sequences.positions = with_repeats(packer, positions, tokens);
    sequences.segments = with_repeats(packer, segments, tokens);
    return sequences;
}

static void pack_labels(const Packer *packer, Piece *piece)
{
    TextKind kind = packer->text->codec.kind;
    size_t rows = kind == TEXT_TRANSLATE ? piece->sequences[1].words.count
                                         : packer->count * (kind == TEXT_MRC ? 2 : 1);
    uint32_t *labels = take(packer, rows);
    float *weights = (float *)take(packer, rows);
    piece->labels = labels;
    piece->weights = weights;
    for (size_t i = 0; i < packer->count; i++) {
        Extent target = kind == TEXT_TRANSLATE ? extent_of(packer, i, 1)
                                               : (Extent){0, kind == TEXT_MRC ? 2 : 1};
        for (uint32_t j = 0; j < target.size; j++) {
            float label = kind == TEXT_TRANSLATE
                              ? (float)token_id(packer->windows->keys[target.first + j + 1])
                              : numbers_of(packer, i)[NUMBER_LABEL + j];
            *labels++ = isnan(label) ? 0 : (uint32_t)label;
            packer->features->weight += *weights++ =
                isnan(label) ? 0 : packer->windows->contexts[packer->members[i]].weight;
        }
        packer->features->tokens += extent_of(packer, i, kind == TEXT_TRANSLATE).size -
                                    (size_t)numbers_of(packer, i)[NUMBER_PADDING];
    }
}

static void pack_summaries(const Packer *packer, Piece *piece)
{
    const PackedSequences *sequences = &piece->sequences[0];
    uint32_t *rows = take(packer, packer->count), *row_keys = take(packer, packer->count);
    SequenceSpan *spans = take_spans(packer);
    for (uint32_t i = 0; i < packer->count; i++) {
        rows[i] =
            packer->text->codec.memory ? sequences->offsets[i + 1] - 1 : sequences->offsets[i];
        row_keys[i] = sequences->view.row_keys[rows[i]];
        spans[i] =
            (SequenceSpan){i, 1, sequences->view.spans[i].key, sequences->view.spans[i].keys, 0};
    }
    piece->summaries = (Choice){packer->count, rows, NULL};
    piece->narrow = (View){1, sequences->view.most_keys, spans, row_keys};
}

static void pack_across(const Packer *packer, Piece *piece)
{
    const View *source = &piece->sequences[0].view, *target = &piece->sequences[1].view;
    SequenceSpan *spans = take_spans(packer);
    for (size_t i = 0; i < packer->count; i++)
        spans[i] = (SequenceSpan){target->spans[i].query, target->spans[i].queries,
                                  source->spans[i].key, source->spans[i].keys, 0};
    piece->across = (View){target->most_queries, source->most_keys, spans, target->row_keys};
}

static uint32_t first_slot(const Packer *packer, size_t member)
{
    const TextModel *text = packer->text;
    return (
        uint32_t)((packer->windows->contexts[packer->members[member]].group - packer->first_lane) *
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
    uint32_t *earlier = take(packer, rows), *present = take(packer, rows);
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

static void pack_memory(const Packer *packer, Piece *piece)
{
    size_t memory = packer->text->codec.memory;
    uint32_t *slots = take(packer, packer->count * memory);
    for (size_t i = 0; i < packer->count * memory; i++)
        slots[i] = first_slot(packer, i / memory) + (uint32_t)(i % memory);
    piece->slots = slots;
    piece->keys = pack_joint(packer, piece->sequences[0].view.spans, true);
    piece->remembered = pack_joint(packer, piece->sequences[0].view.spans, false);
}

static Piece pack_piece(const Packer *packer)
{
    const TextCodec *codec = &packer->text->codec;
    Piece piece = {.count = packer->count, .sequences = {pack_stream(packer, 0)}};
    if (codec->kind == TEXT_TRANSLATE) {
        piece.sequences[1] = pack_stream(packer, 1);
        pack_across(packer, &piece);
    }
    if (codec->kind == TEXT_CLASSIFY)
        pack_summaries(packer, &piece);
    if (codec->memory)
        pack_memory(packer, &piece);
    pack_labels(packer, &piece);
    return piece;
}

/* A lane stays with one trainer, who has its memory. */
static bool is_own(const Collator *collator, const Examples *windows, size_t index)
{
    const TextModel *text = collator->text;
    Partition share = collator->slice;
    if (text->codec.memory)
        return windows->contexts[index].group - text->first_lane < text->lanes;
    return index >= windows->count * share.rank / share.size &&
           index < windows->count * (share.rank + 1) / share.size;
}

void packing_prepare(const Collator *collator, const Examples *windows, bool is_whole,
                     Features *features)
{
    const TextModel *text = collator->text;
    uint32_t *members = memory_resize(NULL, windows->count, sizeof *members);
    size_t count = 0, words = 0;
    for (uint32_t i = 0; i < windows->count; i++)
        if (!is_whole || is_own(collator, windows, i)) {
            members[count++] = i;
            words += PER_WINDOW + PER_MEMORY * text->codec.memory +
                     PER_TOKEN * (size_t)(windows->offsets[i + 1] - windows->offsets[i]);
        }
    size_t pieces = MAXIMUM(MINIMUM(collator->pieces, count), 1);
    Packer packer = {text,
                     windows,
                     features,
                     collator->device->groups_ids,
                     is_whole ? 0 : (uint64_t)collator->slice.rank << 32,
                     .first_lane = is_whole ? text->first_lane : 0};
    features->rows = count;
    features->weight = 0;
    features->tokens = 0;
    features->time = NO_TIME;
    features->pieces = memory_resize(features->pieces, pieces, sizeof(Piece));
    features->piece_count =
        features_reserve(collator, features, (words + pieces * PER_PIECE) * sizeof(uint32_t))
            ? pieces
            : 0;
    for (size_t i = 0; i < features->piece_count; i++) {
        packer.members = members + count * i / pieces;
        packer.count = count * (i + 1) / pieces - count * i / pieces;
        features->pieces[i] = pack_piece(&packer);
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

Piece piece_staged(Piece piece, ptrdiff_t moved)
{
    for (PackedSequences *sequences = piece.sequences; sequences < piece.sequences + 2;
         sequences++) {
        move_choice(&sequences->words, moved);
        move_choice(&sequences->positions, moved);
        move_choice(&sequences->segments, moved);
        move_view(&sequences->view, moved);
        sequences->offsets = staged_at(sequences->offsets, moved);
    }
    Choice *others[] = {&piece.summaries, &piece.keys.earlier, &piece.keys.present,
                        &piece.remembered.earlier, &piece.remembered.present};
    for (size_t i = 0; i < COUNT_OF(others); i++)
        move_choice(others[i], moved);
    move_view(&piece.narrow, moved);
    move_view(&piece.across, moved);
    piece.labels = staged_at(piece.labels, moved);
    piece.weights = staged_at(piece.weights, moved);
    piece.slots = staged_at(piece.slots, moved);
    return piece;
}
