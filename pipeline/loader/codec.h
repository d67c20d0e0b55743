/* What a text task adds to the data loader. A format finds a record's cells, and the codec turns
 * them into one example of tokens. For training, the codec then arranges a shuffle window of such
 * records into items, and writes each item into a batch when the batcher asks. A long record may
 * give many items. */
#pragma once

#include "pipeline/loader/examples.h"

/* A value of a field. Its text is UTF-8, and padded like Bytes. */
typedef struct Cell {
    const Field *field;
    const char *text;
    size_t size;
} Cell;

typedef struct Item {
    uint32_t record, part, lane;
    uint32_t tokens; /* as train.batch_tokens counts them */
    bool is_idle;    /* it is run, but has no loss */
    bool ends_batch;
} Item;

/* Start from a zeroed one. */
typedef struct Items {
    Item *items;
    size_t count, capacity;
} Items;

void items_add(Items *items, Item item);
void items_shuffle(Items *items, uint64_t seed);

/* The reason of a record that has no label. */
#define LABEL_MISSING "the label is missing; data.unlabelled = skip would skip such records"

/* What a codec may say of a record that it refuses. */
typedef struct Blame {
    const Field *field;
    bool is_unlabelled; /* `field` is a label that the record lacks */
} Blame;

typedef struct Codec Codec;
typedef struct Encoding {
    const struct Decoding *decoding;
    const Cell *cells; /* in the order written */
    size_t count;
    struct Block *block;
    Blame *blame;
} Encoding;

struct Codec {
    /* Writes the text columns of the block's next example, which has been begun. False, with the
     * reason, makes it a bad record. Any thread. */
    bool (*encode)(const Codec *codec, const Encoding *encoding, Error *error);

    /* The rest are needed only for training. The order depends on the arguments and `shape`
     * alone. */
    void (*arrange)(const Codec *codec, const Examples *records, uint64_t seed, bool shuffles,
                    Items *items);
    void (*emit)(const Codec *codec, const Examples *records, Item item, Examples *batch);
    uint64_t shape;

    const Strings *labels; /* those that are known, or NULL */
    uint32_t id_limits[2]; /* for records that come as ids: of the source and the target */
};
