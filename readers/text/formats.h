/* The fields and formats that the text tasks share. */
#pragma once

#include "pipeline/loader/format.h"

/* The names under which a role is looked for when the config has no [fields]. */
typedef struct UsualFields {
    const char *role;
    const char *names; /* between commas. Texts are taken in this order */
} UsualFields;

typedef struct TextFields {
    UsualFields usual[8];
    unsigned roles; /* those that the task uses beside text, id, weight and time */
    size_t fewest_texts;
    const char *needed;        /* completes "[fields] needs ..." */
    bool takes_target;         /* its label may be a number, and have the role target */
    bool takes_several_labels; /* columns, which its codec reads. Schema.labels is then 1 */
    bool takes_words;          /* it has a use for the roles words and tags */
    bool may_lack_label;
    size_t most_texts; /* 0 stands for two */
} TextFields;

/* The config's [fields], if they suit the task; or, if it has none, all the usual names. */
bool text_schema_build(Schema *schema, const Config *config, const TextFields *fields,
                       Error *error);

/* JSON Lines, csv, tsv, plain lines and fastText. */
extern const FormatList TEXT_FORMATS;

/* The parts of that list, for a task that adds formats to it. */
Fit text_fit_json(const Decoding *decoding, const Sample *sample);
Fit text_fit_table(const Decoding *decoding, const Sample *sample);
const Format *text_evident_format(const Decoding *decoding, const Sample *sample);
#define TEXT_FORMAT_OPTIONS                                                         \
    {"jsonl", &format_jsonl, text_fit_json}, {"squad", &format_jsonl, NULL},        \
        {"avro", &format_avro, NULL}, {"protobuf", &format_protobuf, NULL},         \
        {"tfrecord", &format_tfrecord, NULL}, {"csv", &format_csv, text_fit_table}, \
        {"lines", &format_lines, NULL},                                             \
    {                                                                               \
        "tsv", &format_tsv, NULL                                                    \
    }
