#include "trainer/model/text/embed_collate.h"

#include "pipeline/base/memory.h"
#include "trainer/model/text/embed_modules.h"

#include <math.h>
#include <stdlib.h>

/* Records of the global batch. */
typedef struct RecordRange {
    size_t first, end;
} RecordRange;

static RecordRange share_of(size_t records, Partition share)
{
    return (RecordRange){records * share.rank / share.size,
                         records * (share.rank + 1) / share.size};
}

static size_t count_texts(const Examples *records, RecordRange range)
{
    size_t texts = 0;
    for (size_t record = range.first; record < range.end; record++)
        texts += embed_text_count(records, record);
    return texts;
}

/* Makes an example of each text. Its label is the number of its tokens that are not pooled. */
static void separate_texts(const SentenceModel *model, const Examples *records, RecordRange range,
                           Examples *texts)
{
    if (!texts->offsets)
        examples_init(texts, &(Schema){0});
    texts->count = 0;
    examples_reserve(texts, count_texts(records, range), 0);
    for (size_t record = range.first; record < range.end; record++) {
        size_t count = embed_text_count(records, record), start = records->text.offsets[record];
        for (size_t text = 0; text < count; text++) {
            size_t end = embed_text_end(records, record, text, start);
            texts->offsets[texts->count + 1] = 0;
            texts->contexts[texts->count] = records->contexts[record];
            examples_begin_text(texts)->label =
                (int32_t)model->unpooled[embed_text_use(text, count)];
            examples_add_tokens(texts, records->text.tokens + start, end - start, 0);
            texts->count++;
            start = end;
        }
    }
}

void embed_pack_unpooled(const Packer *packer, MicroBatch *batch)
{
    uint32_t *unpooled = packer_take(packer, packer->sizes.sequences);
    for (size_t i = 0; i < packer->count; i++)
        unpooled[i] = (uint32_t)packer_example(packer, i)->label;
    batch->unpooled = unpooled;
}

/* Divides each trainer's share of the range into micro-batches. `own` is this trainer among those
 * that share it. Returns the number of micro-batches. */
static size_t divide_records(const Examples *records, RecordRange range, Partition own, size_t most,
                             EmbedStart *starts, EmbedBatch *batch)
{
    size_t count = 0;
    starts[0] = (EmbedStart){0, 0};
    for (uint32_t rank = 0; rank < own.size; rank++) {
        RecordRange share = share_of(range.end - range.first, (Partition){rank, own.size});
        size_t size = share.end - share.first, parts = MINIMUM(most, size);
        if (rank == own.rank) {
            parts = MAXIMUM(parts, 1);
            batch->first_own = count;
            batch->end_own = count + parts;
        }
        for (size_t part = 1; part <= parts; part++, count++) {
            size_t end = share.first + size * part / parts;
            RecordRange added = {range.first + starts[count].record, range.first + end};
            starts[count + 1] = (EmbedStart){
                (uint32_t)end, starts[count].text + (uint32_t)count_texts(records, added)};
        }
    }
    return count;
}

static size_t loss_bytes(const EmbedBatch *batch, size_t micro_batches)
{
    return sizeof *batch + (micro_batches + 1) * sizeof(EmbedStart) +
           (3 * batch->records + batch->texts) * sizeof(uint32_t) + 8 * (size_t)CACHE_LINE;
}

/* Returns whether all records have equally many texts. */
static bool add_loss_inputs(const Examples *records, size_t first, float max_score,
                            EmbedBatch *batch, Features *features)
{
    uint32_t *anchors = features_append(features, batch->records, sizeof *anchors),
             *candidates =
                 features_append(features, batch->texts - batch->records, sizeof *candidates),
             *positives = features_append(features, batch->records, sizeof *positives);
    float *weights = features_append(features, batch->records, sizeof *weights),
          *scores = features_append(features, batch->records, sizeof *scores);
    bool is_even = true;
    for (uint32_t i = 0, text = 0, candidate = 0; i < batch->records; i++) {
        size_t count = embed_text_count(records, first + i);
        anchors[i] = text++;
        positives[i] = candidate;
        for (size_t other = 1; other < count; other++)
            candidates[candidate++] = text++;
        weights[i] = records->contexts[first + i].weight;
        scores[i] = records->text.examples[first + i].target / max_score;
        batch->scored += isnan(scores[i]) ? 0 : 1;
        is_even &= count == embed_text_count(records, first);
    }
    batch->anchors = anchors;
    batch->candidates = candidates;
    batch->positives = positives;
    batch->weights = weights;
    batch->scores = scores;
    return is_even;
}

/* The step's counts are those of this trainer's own records. */
static void count_own(const EmbedBatch *batch, const Examples *texts, Features *features)
{
    EmbedStart first = batch->starts[batch->first_own], end = batch->starts[batch->end_own];
    features->rows = end.record - first.record;
    features->tokens = 0;
    if (features->rows)
        features->tokens = texts->text.offsets[end.text] - texts->text.offsets[first.text];
    features->weight = 0;
    for (size_t record = first.record; record < end.record; record++)
        features->weight += batch->weights[record];
}

/* A text's place in the global batch keys its dropout, whichever records are collated. */
static void pack_texts(const Collator *collator, const Examples *texts, uint64_t first_position,
                       const EmbedStart *starts, Packing packing, Features *features)
{
    ARRAY_RESERVE(features->members, features->member_capacity,
                  texts->count + packing.micro_batches + 1);
    for (uint32_t i = 0; i < texts->count; i++)
        features->members[i] = i;
    uint32_t *first_texts = features->members + texts->count;
    for (size_t i = 0; i <= packing.micro_batches; i++)
        first_texts[i] = starts[i].text;
    features->rows = texts->count;
    packing.starts = first_texts;
    packing.first_position = first_position;
    text_pack(collator, texts, packing, features);
}

void embed_collate(const Collator *collator, const Examples *records, bool is_global,
                   Features *features)
{
    const Config *config = collator->model->config;
    bool is_mse = config->embed.loss == SENTENCE_LOSS_MSE;
    bool needs_others =
        collator->slice.size > 1 && !is_mse && config->embed.compare_within == COMPARE_WITHIN_BATCH;
    EmbedBatch batch = {.is_incomplete = needs_others && !is_global && records->count,
                        .is_shared = needs_others && is_global};
    RecordRange range = {0, records->count};
    if (is_global && !batch.is_shared)
        range = share_of(records->count, collator->slice);
    Examples *texts = &features->expanded[0];
    separate_texts(sentence_model(text_model(collator->model)), records, range, texts);
    batch.records = range.end - range.first;
    batch.texts = texts->count;

    Partition own = batch.is_shared ? collator->slice : (Partition){0, 1};
    EmbedStart *starts = memory_resize(NULL, batch.records + 2, sizeof *starts);
    size_t count = divide_records(records, range, own, collator->micro_batches, starts, &batch);
    uint64_t first_position = is_global ? count_texts(records, (RecordRange){0, range.first})
                                        : (uint64_t)collator->slice.rank << 32;
    pack_texts(collator, texts, first_position, starts,
               (Packing){.micro_batches = count, .spare_bytes = loss_bytes(&batch, count)},
               features);
    if (features->staging) {
        float max_score = is_mse ? (float)config->embed.max_score : 1;
        bool is_even = add_loss_inputs(records, range.first, max_score, &batch, features);
        features->is_bucketed &= is_even && !config->train.batch_tokens;
        batch.starts = memcpy(features_append(features, count + 1, sizeof *starts), starts,
                              (count + 1) * sizeof *starts);
        features->head_inputs =
            memcpy(features_append(features, 1, sizeof batch), &batch, sizeof batch);
        count_own(&batch, texts, features);
    }
    free(starts);
}
