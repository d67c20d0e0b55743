/* A format turns bytes into examples. It sees whole records in memory, and knows nothing of where
 * they came from or of the model. The formats are listed in readers/formats/formats.c. */
#pragma once

#include "pipeline/loader/codec.h"
#include "pipeline/loader/input_layout.h"
#include "pipeline/loader/value_counts.h"

/* Receives what decoding discards, for `inspect` and `init`: the text behind each hashed key, and
 * the names that [fields] does not list. Any thread may call it. */
typedef struct DecodeObserver {
    void (*key_text)(void *context, uint64_t key, const char *text, size_t size);
    void (*unlisted)(void *context, const char *name, size_t size); /* may be NULL */
    void *context;
    const Field *only; /* if set, key_text is called for this field alone */
} DecodeObserver;

/* The options for decoding an input. They must outlive the decoders opened with them. If the schema
 * has no fields, a decoder only reports the input's names as unlisted, and numbers the columns that
 * have no name. */
typedef struct Decoding {
    const Config *config;
    const Schema *schema;
    bool labels_optional;       /* when scoring, a row one cell short lacks the label */
    const Strings *columns;     /* if set, the order of headerless cells; else the schema's */
    const InputLayout *trained; /* if set, it settles whatever an input leaves open */
    const ValueCounts *trained_values; /* if set, a list is refused where training had none */
    const DecodeObserver *observer;    /* usually NULL */
    const Codec *codec;                /* for a text task */
    const struct FormatList *formats;  /* those that the task reads; NULL for ALL_FORMATS */
    bool is_scored;                    /* the examples will be scored, and need their notes */
    bool keeps_ids; /* each example's note ends with its id field's text, and a NUL */
    bool is_quiet;  /* the input is only being sampled, so nothing is logged about it */
} Decoding;

/* What an earlier run has settled about an input. The name is empty if there is nothing. */
typedef struct SavedFormat {
    char name[16]; /* Format.name */
    Separator separator;
} SavedFormat;

/* The start of an input, from which its format and layout are learned. For Avro and Protobuf it is
 * the schema instead, and `saved` names the format. */
enum { SAMPLE_SIZE = 64 << 10 };
typedef struct Sample {
    const char *name;  /* for messages. Its suffix is never trusted */
    const char *bytes; /* padded like Bytes; UTF-8, or Windows-1252 */
    size_t size;
    bool whole;               /* it ends with a whole record, whether or not with a newline */
    bool framed;              /* it is one message or container record, so nothing spans its end */
    const SavedFormat *saved; /* if set, it replaces the guess at the format and the separator */
    const struct TableSample *table; /* for a columnar file, in place of any bytes */
} Sample;

/* Where an example's record ends, counted from Block.base. If one record holds many examples,
 * all but the last give the place where it starts. */
typedef struct Place {
    uint32_t bytes, lines;
    uint32_t taken; /* for those, if data.explode made them: the record's examples so far */
} Place;

/* A record that could not be decoded. */
typedef struct Reject {
    uint32_t before; /* how many of the block's examples precede it */
    Place start, end;
    uint32_t reason; /* where in Block.reasons: field I4: "12,5" is not a number */
} Reject;

/* The examples and bad records decoded from one chunk. Blocks are reused, so the steady state
 * allocates nothing. */
typedef struct Block {
    const char *base;
    uint32_t lines; /* decoded so far; the format counts them */
    Examples examples;
    Place *places; /* one for each example */
    size_t place_capacity;
    Reject *rejects;
    size_t reject_count, reject_capacity;
    ValueNote *notes; /* those from `settled_notes` on are of the record being decoded */
    size_t note_count, settled_notes, note_capacity;
    size_t unlisted;   /* how many values were passed over, since their names are not fields */
    Bytes reasons;     /* C strings, end to end */
    Bytes scratch[13]; /* for the format's own use */
    void *workspace;   /* for the codec's own use */
    void (*free_workspace)(void *workspace);
} Block;

void block_init(Block *block, const Schema *schema);
void block_reset(Block *block, const char *base);
void block_free(Block *block);

/* As examples_reserve, for the places too. */
void block_reserve(Block *block, size_t more, size_t more_ids);
void block_reject(Block *block, Place start, Place end, const char *reason);

/* Adds a note on a value of the record being decoded. Without a field it does nothing. */
void block_note(Block *block, const Field *field, ValueKind kind);

/* Notes that a record, or an element of one, gives no example. `label` is that which it lacks. */
void block_note_drop(Block *block, const Field *label, Drop why);

/* Ends the notes of a record. */
void block_settle_notes(Block *block, Place end);

/* One input's layout. A format's own struct starts with this. It never changes once opened, so
 * any number of threads may decode with it. */
typedef struct Decoder {
    const struct Format *format;
    const Decoding *decoding;
    size_t preamble; /* bytes of the sample before its first record: BOM, titles, header */
    InputLayout layout;
} Decoder;

/* How well a sample fits a format. */
typedef enum Fit { FIT_NO, FIT_POSSIBLE, FIT_LIKELY, FIT_CERTAIN } Fit;

typedef struct Format {
    const char *name;
    Fit (*fit)(const Decoding *decoding, const Sample *sample); /* NULL: it is never guessed */
    Decoder *(*open)(const Decoding *decoding, const Sample *sample, Error *error);

    /* `bytes` starts at a record. Returns the length of its whole records, which may be 0.
     * A whole record ends with a newline. */
    size_t (*boundary)(const Decoder *decoder, const char *bytes, size_t size);

    /* Appends whole records to the block; the last may lack its newline. `bytes` lies at or after
     * block->base, and BYTES_PADDING arbitrary bytes past its end are readable. It never fails:
     * a bad record becomes a Reject. The result is the same however the input was cut. */
    void (*decode)(const Decoder *decoder, const char *bytes, size_t size, Block *block);

    void (*close)(Decoder *decoder);

    /* Optional. Whether this decoder can be reused for the sample, provided that it then finds no
     * bad record. The scorer calls it for each small request, so it must be quick. */
    bool (*suits)(const Decoder *decoder, const Sample *sample);
} Format;

/* Format.boundary for records that are single lines. It does not use the decoder. */
size_t lines_boundary(const Decoder *decoder, const char *bytes, size_t size);

/* A format that a task reads. */
typedef struct FormatOption {
    const char *name;     /* the word of data.format that selects it, or NULL */
    const Format *format; /* NULL: the word is accepted with a warning, and the format is guessed */
    Fit (*fit)(const Decoding *decoding, const Sample *sample); /* NULL: it is never guessed */
} FormatOption;

typedef struct FormatList {
    const FormatOption *options;
    size_t count;

    /* Returns the format that overrides data.format for this sample, or NULL. This lets a config
     * read the records that `pipeline convert` wrote with it. */
    const Format *(*evident)(const Decoding *decoding, const Sample *sample);
    bool refuses_binary;     /* a sample that is full of control characters is an error */
    bool scores_first_text;  /* a record to be scored needs only the first of its two texts */
    bool scores_any_text;    /* or, in place of the first, any other */
    bool has_optional_score; /* a label is a number, and a table without one has only texts */
} FormatList;

/* Picks the format that data.format names, or the one that fits, and opens it. */
typedef Decoder *DecoderOpen(const Decoding *decoding, const Sample *sample, Error *error);
