#include "trainer/tasks/text/classify_survey.h"

#include "pipeline/base/memory.h"
#include "readers/formats/labels.h"
#include "readers/text/classify_targets.h"
#include "trainer/tasks/text/classify_label_kinds.h"
#include "trainer/tasks/text/data_scan.h"

#include <stdlib.h>

typedef struct ListSurvey {
    DataScan scan;
    const TextCodec *codec;
    size_t shortest, longest; /* of the lists that are not empty */
    bool has_other_items;     /* than numbers from 0 to 1 */
    bool has_non_list;        /* a record that no list of labels' numbers could be */
} ListSurvey;

static bool note_list(DataScan *scan, Vocabulary *labels, const Encoding *encoding, Error *error)
{
    (void)error;
    ListSurvey *survey = (ListSurvey *)scan;
    Strings items = {0};
    Bytes padded = {0};
    classify_list_labels(encoding, (char[]){survey->codec->label_separator, '\0'}, &items);
    for (size_t i = 0; i < items.count; i++) {
        padded.size = 0;
        bytes_append(&padded, items.items[i], strlen(items.items[i]));
        Slice item = {padded.data, padded.size};
        if (items.count == 1 && label_is_missing(encoding->decoding->config, item))
            break;
        float share;
        survey->has_other_items |= !classify_read_share(item, &share);
        survey->has_non_list |=
            label_number(item) < 0 || i > 1 || (i && !strcmp(items.items[0], items.items[1]));
        survey->shortest = MINIMUM(survey->shortest, items.count);
        survey->longest = MAXIMUM(survey->longest, items.count);
        if (labels->count <= MOST_CLASSES)
            *vocabulary_add(labels, item) = 0;
    }
    bytes_free(&padded);
    strings_free(&items);
    return true;
}

bool classify_survey_lists(const Config *config, const TextCodec *codec, ListedLabels *listed,
                           Error *error)
{
    ListSurvey survey = {{note_list, .objective = codec->objective}, codec, .shortest = SIZE_MAX};
    bool is_read = data_scan_run(&survey.scan, config, error);
    bool are_multi_hot =
        survey.shortest == survey.longest && !survey.has_other_items && survey.has_non_list;
    listed->are_scores = !are_multi_hot && survey.shortest == survey.longest &&
                         survey.longest > 1 && classes_look_like_scores(&survey.scan.labels);
    if (codec->objective != OBJECTIVE_MULTI_LABEL || are_multi_hot) {
        listed->vector_size = survey.longest;
    } else {
        listed->labels = survey.scan.labels;
        survey.scan.labels = (Strings){0};
    }
    data_scan_free(&survey.scan);
    return is_read;
}

typedef struct Balance {
    DataScan scan;
    const TextCodec *codec;
    double records, *positives;
    float *targets;
} Balance;

/* A record whose labels are wrong is left out here, and is reported when it is trained. */
static bool count_positives(DataScan *scan, Vocabulary *labels, const Encoding *encoding,
                            Error *error)
{
    (void)labels, (void)error;
    Balance *balance = (Balance *)scan;
    const TextCodec *codec = balance->codec;
    Encoding quiet = *encoding;
    quiet.blame = &(Blame){0};
    if (!classify_read_labels(codec, &quiet, &(Error){0}))
        return true;
    balance->records++;
    int32_t label = encoding_example(encoding)->label;
    if (codec->objective == OBJECTIVE_SINGLE_LABEL) {
        balance->positives[label]++;
        return true;
    }
    const Examples *records = &encoding->block->examples;
    Slice note;
    note.size = examples_note(records, records->count, &note.text);
    classify_expand_targets(codec, note, label, balance->targets);

    /* Rounded so that the sum is exact, and does not depend on the order of the threads. */
    for (size_t i = 0; i < codec->labels.count; i++)
        balance->positives[i] += (double)(int)(balance->targets[i] * 0x1p16F) * 0x1p-16;
    return true;
}

bool classify_survey_balance(const Config *config, const TextCodec *codec, double *weights,
                             Error *error)
{
    size_t count = codec->labels.count;
    Balance balance = {{count_positives, .objective = codec->objective},
                       codec,
                       .positives = memory_allocate(count, sizeof(double)),
                       .targets = memory_allocate(count, sizeof(float))};
    bool is_read = data_scan_run(&balance.scan, config, error);
    for (size_t i = 0; i < count; i++) {
        double positives = balance.positives[i], negatives = balance.records - positives;
        if (positives == 0 || negatives == 0)
            weights[i] = 1;
        else if (codec->objective == OBJECTIVE_SINGLE_LABEL)
            weights[i] = balance.records / ((double)count * positives);
        else
            weights[i] = negatives / positives;
    }
    free(balance.positives);
    free(balance.targets);
    data_scan_free(&balance.scan);
    return is_read;
}
