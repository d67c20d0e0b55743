#include "readers/text/windows.h"

#include "pipeline/base/memory.h"

#include <stdlib.h>
#include <xxhash.h>

/* The number of windows of similar length that stay together. It does not depend on the batch
 * size, so that a job can change that size in the middle of an epoch. */
enum { LENGTH_GROUP = 64 };

size_t windows_specials(const TextCodec *codec, bool is_pair)
{
    return is_pair ? 3 + (size_t)(codec->tokenizers[0]->doubles_closing && !codec->memory) : 2;
}

void cut_sliding(const TextCodec *codec, Cut *cut, size_t slider)
{
    size_t *fixed = &cut->sizes[!slider];
    cut->slider = slider;
    cut->is_truncated = *fixed > codec->longest_fixed;
    *fixed = MINIMUM(*fixed, codec->longest_fixed);
    cut->room = codec->longest - cut->specials - *fixed;
    cut->step = MINIMUM(cut->room, codec->stride);
    if (cut->sizes[slider] > cut->room)
        cut->windows += divide_up(cut->sizes[slider] - cut->room, cut->step);
}

static Cut cut_of(const TextCodec *codec, const Examples *records, size_t record)
{
    const TextColumns *text = &records->text;
    size_t first = text->offsets[record], size = text->offsets[record + 1] - first;
    size_t middle = examples_first_segment(records, record);
    Cut cut = {.records = records,
               .record = record,
               .sizes = {middle, size - middle},
               .example = text->examples[record],
               .windows = 1,
               .is_dropped = text->examples[record].status == RECORD_DROPPED};
    cut.note.size = examples_note(records, record, &cut.note.text);
    if (size) {
        cut.tokens[0] = text->tokens + first;
        cut.tokens[1] = text->tokens + first + middle;
    }
    codec->records->cut(codec, &cut);
    return cut;
}

/* Also notes which of the record's texts will be cut short. */
static bool encode(const Codec *base, const Encoding *encoding, Error *error)
{
    if (!text_codec_encode(base, encoding, error))
        return false;
    const Examples *records = &encoding->block->examples;
    size_t at = records->count, first = examples_first_segment(records, at);
    size_t sizes[] = {first, records->text.offsets[at + 1] - records->text.offsets[at] - first};
    Cut cut = cut_of((const TextCodec *)base, records, at);
    const Cell *texts[2];
    cells_find_texts(encoding, texts);
    for (size_t i = 0; cut.is_truncated && i < 2; i++)
        if (texts[i] && (cut.is_dropped ? sizes[i] >= sizes[!i] : cut.sizes[i] < sizes[i]))
            block_note(encoding->block, texts[i]->field, VALUE_CUT);
    return true;
}

size_t cut_span(const Cut *cut, size_t window)
{
    return MINIMUM(cut->sizes[cut->slider] - window * cut->step, cut->room);
}

size_t cut_owner(const Cut *cut, size_t token)
{
    size_t owner = 0, best = 0, first = token < cut->room ? 0 : (token - cut->room) / cut->step + 1;
    for (size_t window = first; window < cut->windows && window * cut->step <= token; window++) {
        size_t before = token - window * cut->step, size = cut_span(cut, window);
        size_t score = 100 * MINIMUM(before, size - 1 - before) + size;
        if (score > best) {
            best = score;
            owner = window;
        }
    }
    return owner;
}

static size_t size_of(const Cut *cut, size_t window)
{
    return cut->step ? cut_span(cut, window) + cut->sizes[!cut->slider] + cut->specials : cut->size;
}

static void count(const TextCodec *codec, TextCount what, size_t more)
{
    if (codec->counts)
        codec->counts[what] += more;
}

static void add_windows(const TextCodec *codec, const Examples *records, uint32_t record,
                        uint64_t seed, Items *items)
{
    Cut cut = cut_of(codec, records, record);
    count(codec, COUNT_RECORDS, 1);
    count(codec, COUNT_DROPPED, cut.is_dropped);
    count(codec, COUNT_TRUNCATED, cut.is_truncated && !cut.is_dropped);
    count(codec, COUNT_REPAIRED, cut.example.status == RECORD_REPAIRED);
    if (cut.is_dropped || !cut.windows)
        return;
    for (uint32_t part = 0; part < cut.windows * (1 + codec->repeats); part++) {
        size_t window = part % cut.windows, size = size_of(&cut, window);
        bool is_answerless =
            codec->records->has_answer && !codec->records->has_answer(&cut, window);
        bool is_sampled_out =
            is_answerless &&
            random_unit(random_at(random_at(seed, record), window)) >= codec->answerless_share;
        bool is_first_reading =
            codec->repeats && part < cut.windows && !codec->counts_both_readings;
        if (is_sampled_out && !codec->memory)
            continue;
        items_add(items, (Item){record, part, 0, (uint32_t)size, is_sampled_out || is_first_reading,
                                false});
        count(codec, COUNT_WINDOWS, 1);
        count(codec, COUNT_TOKENS, size);
        count(codec, COUNT_ANSWERLESS, is_answerless);
    }
}

/* A lane is one row of successive batches. Each document takes the lowest free lane, and fills it
 * with one window at each step. */
static void assign_lanes(const TextCodec *codec, const Items *windows, Items *items)
{
    const Item **lanes = (const Item **)memory_allocate(codec->lanes, sizeof *lanes);
    const Item *next = windows->items, *end = next + windows->count;
    while (items->count < windows->count) {
        for (uint32_t lane = 0; lane < codec->lanes; lane++) {
            if (!lanes[lane] && next < end)
                for (lanes[lane] = next++; next < end && next->part;)
                    next++;
            if (!lanes[lane])
                continue;
            items_add(items, *lanes[lane]++);
            items->items[items->count - 1].lane = lane;
            lanes[lane] = lanes[lane] < end && lanes[lane]->part ? lanes[lane] : NULL;
        }
        items->items[items->count - 1].ends_batch = true;
    }
    free((void *)lanes);
}

static int compare_lengths(const void *one, const void *other)
{
    const Item *a = one, *b = other;
    return a->tokens != b->tokens ? (a->tokens > b->tokens) - (a->tokens < b->tokens)
                                  : (a->lane > b->lane) - (a->lane < b->lane);
}

/* During the sort, `lane` holds an item's original index, so that the sort is stable. */
static void group_by_length(Items *windows, uint64_t seed, Items *items)
{
    Items groups = {0};
    for (uint32_t i = 0; i < windows->count; i++) {
        windows->items[i].lane = i;
        if (i % LENGTH_GROUP == 0)
            items_add(&groups, (Item){.record = i});
    }
    if (windows->count)
        qsort(windows->items, windows->count, sizeof(Item), compare_lengths);
    items_shuffle(&groups, ~seed);
    for (size_t group = 0; group < groups.count; group++)
        for (size_t i = groups.items[group].record;
             i < MINIMUM(groups.items[group].record + LENGTH_GROUP, windows->count); i++) {
            windows->items[i].lane = 0;
            items_add(items, windows->items[i]);
        }
    free(groups.items);
}

static void arrange(const Codec *base, const Examples *records, uint64_t seed, bool shuffles,
                    Items *items)
{
    const TextCodec *codec = (const TextCodec *)base;
    bool groups = shuffles && codec->groups_by_length;
    Items order = {0}, windows = {0}, *cut = codec->memory || groups ? &windows : items;
    items->count = 0;
    for (uint32_t record = 0; record < records->count; record++)
        items_add(&order, (Item){.record = record});
    if (shuffles && codec->memory)
        items_shuffle(&order, seed);
    for (size_t i = 0; i < order.count; i++)
        add_windows(codec, records, order.items[i].record, seed, cut);
    if (shuffles && !codec->memory)
        items_shuffle(cut, seed);
    if (codec->memory)
        assign_lanes(codec, &windows, items);
    else if (groups)
        group_by_length(&windows, seed, items);
    free(order.items);
    free(windows.items);
}

void window_add_special(Examples *batch, uint32_t id, uint8_t segment)
{
    examples_add_tokens(batch, &(uint64_t){id}, 1, segment);
}

/* Returns where the text starts among the batch's tokens. */
static size_t add_text(Examples *batch, const Cut *cut, size_t side, size_t window, uint8_t segment)
{
    size_t start = batch->text.offsets[batch->count + 1];
    if (cut->step && side == cut->slider && cut->sizes[side])
        examples_add_tokens(batch, cut->tokens[side] + window * cut->step, cut_span(cut, window),
                            segment);
    else
        examples_add_tokens(batch, cut->tokens[side], cut->sizes[side], segment);
    return start;
}

size_t window_add_texts(const TextCodec *codec, const Cut *cut, size_t window, Examples *batch)
{
    uint32_t closing = codec->tokenizers[0]->closing;
    size_t first = codec->memory ? cut->slider : 0, starts[2] = {0};
    starts[first] = add_text(batch, cut, first, window, 0);
    window_add_special(batch, closing, 0);
    if (cut->specials == 4)
        window_add_special(batch, closing, 1);
    if (cut->specials > 2) {
        starts[!first] = add_text(batch, cut, !first, window, 1);
        window_add_special(batch, closing, 1);
    }
    return starts[cut->slider];
}

static void emit(const Codec *base, const Examples *records, Item item, Examples *batch)
{
    const TextCodec *codec = (const TextCodec *)base;
    Cut cut = cut_of(codec, records, item.record);
    size_t at = batch->count, memory = codec->is_original ? codec->memory : 0;
    for (size_t part = item.part; memory < codec->memory && part-- > 0;)
        memory += size_of(&cut, part % cut.windows);

    examples_reserve(batch, 1, 0);
    batch->offsets[at + 1] = batch->offsets[at];
    batch->contexts[at] = records->contexts[item.record];
    if (item.is_idle)
        batch->contexts[at].weight = 0;
    memset(batch->labels + at * batch->label_width, 0, batch->label_width * sizeof(float));

    TextExample *example = examples_begin_text(batch);
    *example = cut.example;
    example->lane = item.lane;
    example->memory = (uint32_t)MINIMUM(memory, codec->memory);
    codec->records->emit(codec, &cut, item.part % cut.windows, batch);
    batch->count++;
}

void text_codec_finish(TextCodec *codec)
{
    const uint64_t shaping[] = {codec->longest,
                                codec->stride,
                                codec->longest_fixed,
                                codec->lanes,
                                codec->repeats,
                                codec->groups_by_length,
                                (uint64_t)(codec->answerless_share * 1e9)};
    codec->codec = (Codec){encode,
                           arrange,
                           emit,
                           XXH3_64bits(shaping, sizeof shaping),
                           &codec->labels,
                           {(uint32_t)codec->tokenizers[0]->spellings.count,
                            (uint32_t)codec->tokenizers[1]->spellings.count}};
}

json_t *windows_describe_counts(const TextCodec *codec)
{
    static const char *const NAMES[TEXT_COUNTS] = {"records", "windows",  "tokens",    "truncated",
                                                   "dropped", "repaired", "answerless"};
    json_t *counts = json_object();
    for (TextCount what = 0; what < (codec->records->has_answer ? TEXT_COUNTS : COUNT_REPAIRED);
         what++)
        json_object_set_new(counts, NAMES[what], json_count(codec->counts[what]));
    return counts;
}
