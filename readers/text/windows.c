/* Cuts records into windows, and puts those in order. */
#include "readers/text/codec.h"

#include "pipeline/base/memory.h"

#include <stdlib.h>

/* So many windows of like length stay together. It does not depend on the size of a batch, so that
 * a job can change that in the middle of an epoch. */
enum { LENGTH_GROUP = 64 };

/* A record, and how it is cut. One text slides through the windows, and the other is in all. */
typedef struct Cut {
    const uint64_t *tokens[2];
    size_t sizes[2]; /* as far as they are kept */
    const float *numbers;
    size_t slider, room, step, windows, specials;
    bool is_truncated;
} Cut;

size_t windows_specials(const TextCodec *codec, bool is_pair)
{
    if (codec->kind == TEXT_TRANSLATE)
        return 2;
    return is_pair ? 3 + (size_t)(codec->tokenizers[0]->doubles_closing && !codec->memory) : 2;
}

/* As in Hugging Face's tokenizers: the shorter is kept if it leaves the other as much. */
static void truncate_pair(Cut *cut, size_t room)
{
    size_t *shorter = &cut->sizes[cut->sizes[0] > cut->sizes[1]],
           *longer = &cut->sizes[cut->sizes[0] <= cut->sizes[1]];
    if (!(cut->is_truncated = *shorter + *longer > room))
        return;
    *shorter = MINIMUM(*shorter, room / 2);
    *longer = room - *shorter;
}

static Cut cut_of(const TextCodec *codec, const Examples *records, size_t record)
{
    size_t first = records->offsets[record], end = records->offsets[record + 1], middle = first;
    for (size_t step = end - first; step; step /= 2)
        while (middle + step <= end && !records->fields[middle + step - 1])
            middle += step;
    Cut cut = {{records->keys + first, records->keys + middle},
               {middle - first, end - middle},
               records->numbers + record * TEXT_NUMBERS,
               .slider = codec->kind == TEXT_MRC,
               .windows = 1};
    cut.specials = windows_specials(codec, cut.sizes[1] || codec->kind == TEXT_MRC);
    cut.room = codec->longest - cut.specials;
    if (codec->kind == TEXT_TRANSLATE) {
        cut.is_truncated = cut.sizes[0] > cut.room || cut.sizes[1] > cut.room + 1;
    } else if (codec->kind == TEXT_CLASSIFY && !codec->memory) {
        truncate_pair(&cut, cut.room);
    } else {
        cut.is_truncated = cut.sizes[!cut.slider] > codec->longest_question;
        cut.room -= cut.sizes[!cut.slider] =
            MINIMUM(cut.sizes[!cut.slider], codec->longest_question);
        cut.step = MINIMUM(cut.room, codec->stride);
        if (cut.sizes[cut.slider] > cut.room)
            cut.windows += (cut.sizes[cut.slider] - cut.room + cut.step - 1) / cut.step;
    }
    return cut;
}

/* How much of the sliding text a window has. */
static size_t span_of(const Cut *cut, size_t window)
{
    return MINIMUM(cut->sizes[cut->slider] - window * cut->step, cut->room);
}

static size_t size_of(const TextCodec *codec, const Cut *cut, size_t window)
{
    if (codec->kind == TEXT_TRANSLATE)
        return MAXIMUM(cut->sizes[0] + 2, cut->sizes[1] + 1);
    return span_of(cut, window) + cut->sizes[!cut->slider] + cut->specials;
}

static bool has_answer(const Cut *cut, size_t window)
{
    return cut->numbers[NUMBER_LABEL] >= (float)(window * cut->step) &&
           cut->numbers[NUMBER_LABEL_END] < (float)(window * cut->step + span_of(cut, window));
}

/* The window in which the token is furthest from an edge; then the longest; then the first. */
static size_t owner_of(const Cut *cut, size_t token)
{
    size_t owner = 0, best = 0, first = token < cut->room ? 0 : (token - cut->room) / cut->step + 1;
    for (size_t window = first; window < cut->windows && window * cut->step <= token; window++) {
        size_t before = token - window * cut->step, size = span_of(cut, window);
        size_t merit = 100 * MINIMUM(before, size - 1 - before) + size;
        if (merit > best)
            best = merit, owner = window;
    }
    return owner;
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
    bool is_dropped =
        cut.numbers[NUMBER_FATE] == FATE_DROPPED ||
        (codec->kind == TEXT_TRANSLATE && (cut.is_truncated || !cut.sizes[0] || !cut.sizes[1]));
    count(codec, COUNT_RECORDS, 1);
    count(codec, COUNT_DROPPED, is_dropped);
    count(codec, COUNT_TRUNCATED, cut.is_truncated && !is_dropped);
    count(codec, COUNT_REPAIRED, cut.numbers[NUMBER_FATE] == FATE_REPAIRED);
    if (is_dropped || !cut.windows)
        return;
    for (uint32_t part = 0; part < cut.windows * (1 + codec->repeats); part++) {
        size_t window = part % cut.windows, size = size_of(codec, &cut, window);
        bool is_answerless = codec->kind == TEXT_MRC && !has_answer(&cut, window);
        bool is_thinned =
            is_answerless &&
            random_unit(random_at(random_at(seed, record), window)) >= codec->answerless_share;
        bool is_skimmed = codec->repeats && part < cut.windows && !codec->counts_both_readings;
        if (is_thinned && !codec->memory)
            continue;
        items_add(items, (Item){record, part, 0, (uint32_t)size, is_thinned || is_skimmed, false});
        count(codec, COUNT_WINDOWS, 1);
        count(codec, COUNT_TOKENS, size);
        count(codec, COUNT_ANSWERLESS, is_answerless);
    }
}

/* Each document goes to the lowest lane that is free, and gives it a window at each step. */
static void deal_into_lanes(const TextCodec *codec, const Items *windows, Items *items)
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

/* `lane` holds an item's place meanwhile, so that the sort is stable. */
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
             i < MINIMUM(groups.items[group].record + LENGTH_GROUP, windows->count); i++)
            windows->items[i].lane = 0, items_add(items, windows->items[i]);
    free(groups.items);
}

void windows_arrange(const Codec *base, const Examples *records, uint64_t seed, bool shuffles,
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
        deal_into_lanes(codec, &windows, items);
    else if (groups)
        group_by_length(&windows, seed, items);
    free(order.items);
    free(windows.items);
}

static void put(Examples *batch, uint64_t token, uint16_t segment, TokenMark mark)
{
    uint32_t at = batch->offsets[batch->count + 1]++;
    batch->keys[at] = token;
    batch->fields[at] = segment;
    batch->values[at] = (float)mark;
}

static void put_text(Examples *batch, const Cut *cut, size_t side, size_t window, uint16_t segment,
                     float *numbers)
{
    bool is_context = cut->slider && side;
    size_t first = cut->step && side == cut->slider ? window * cut->step : 0;
    size_t size = cut->step && side == cut->slider ? span_of(cut, window) : cut->sizes[side];
    float shift =
        (float)(batch->offsets[batch->count + 1] - batch->offsets[batch->count]) - (float)first;
    for (size_t i = 0; is_context && i < 2; i++)
        numbers[NUMBER_LABEL + i] =
            has_answer(cut, window) ? cut->numbers[NUMBER_LABEL + i] + shift : 0;
    for (size_t at = first; at < first + size; at++)
        put(batch, cut->tokens[side][at], segment,
            !is_context                   ? MARK_OTHER
            : owner_of(cut, at) == window ? MARK_OWN
                                          : MARK_CONTEXT);
}

/* A model with a memory has the sliding text first, and for a class its opening token last. */
static void put_window(const TextCodec *codec, const Cut *cut, size_t window, float *numbers,
                       Examples *batch)
{
    const Tokenizer *tokenizer = codec->tokenizers[0];
    size_t first = codec->memory ? cut->slider : 0;
    bool opens_last = codec->memory && codec->kind == TEXT_CLASSIFY,
         is_translated = codec->kind == TEXT_TRANSLATE;
    if (!opens_last)
        put(batch, tokenizer->opening, 0, MARK_OTHER);
    put_text(batch, cut, first, window, 0, numbers);
    put(batch, tokenizer->closing, 0, MARK_OTHER);
    if (cut->specials == 4 || is_translated)
        put(batch, is_translated ? tokenizer->opening : tokenizer->closing, 1, MARK_OTHER);
    if (cut->specials > 2 || is_translated) {
        put_text(batch, cut, !first, window, 1, numbers);
        put(batch, tokenizer->closing, 1, MARK_OTHER);
    }
    if (opens_last)
        put(batch, tokenizer->opening, 0, MARK_OTHER);
}

void windows_emit(const Codec *base, const Examples *records, Item item, Examples *batch)
{
    const TextCodec *codec = (const TextCodec *)base;
    Cut cut = cut_of(codec, records, item.record);
    size_t at = batch->count, memory = codec->is_original ? codec->memory : 0;
    size_t padding =
        codec->is_original && codec->kind == TEXT_MRC ? codec->longest - item.tokens : 0;
    for (size_t part = item.part; memory < codec->memory && part-- > 0;)
        memory += size_of(codec, &cut, part % cut.windows);
    examples_reserve(batch, 1, 2 * (size_t)item.tokens + 1 + padding);
    batch->offsets[at + 1] = batch->offsets[at];
    batch->contexts[at] = records->contexts[item.record];
    batch->contexts[at].group = item.lane;
    batch->contexts[at].weight *= item.is_idle ? 0 : 1;
    memset(batch->labels + at * batch->label_width, 0, batch->label_width * sizeof(float));
    float *numbers =
        memcpy(batch->numbers + at * TEXT_NUMBERS, cut.numbers, TEXT_NUMBERS * sizeof(float));
    numbers[NUMBER_MEMORY] = (float)MINIMUM(memory, codec->memory);
    numbers[NUMBER_PADDING] = (float)padding;
    put_window(codec, &cut, item.part % cut.windows, numbers, batch);
    while (padding--)
        put(batch, codec->tokenizers[0]->padding, 0, MARK_OTHER);
    batch->count++;
}

json_t *windows_describe_counts(const TextCodec *codec)
{
    static const char *const NAMES[TEXT_COUNTS] = {"records", "windows",  "tokens",    "truncated",
                                                   "dropped", "repaired", "answerless"};
    json_t *counts = json_object();
    for (TextCount what = 0; what < (codec->kind == TEXT_MRC ? TEXT_COUNTS : COUNT_REPAIRED);
         what++)
        json_object_set_new(counts, NAMES[what], json_count(codec->counts[what]));
    return counts;
}
