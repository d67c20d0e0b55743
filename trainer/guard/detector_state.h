/* The members of a Detector, for detector.c and saved_detector.c alone. */
#pragma once

#include "pipeline/config/schema.h"
#include "trainer/guard/cusum.h"
#include "trainer/guard/recent_ids.h"

enum { MOST_CAUSES = 8 };

/* What a signal measures. It is constant. */
typedef struct Subject {
    SignalKind kind;
    const Field *field;
    uint64_t key; /* identifies it in a checkpoint */
} Subject;

typedef struct Watched {
    Signal signal;
    Block block; /* that is being filled */

    uint64_t empty_blocks; /* for SIGNAL_LABEL_RATE: the latest ones without a positive */

    /* For SIGNAL_KNOWN. */
    uint64_t last_key, changes;
    double change_rate;
    double known_in_fault; /* the share when the signal went out */
    uint32_t clock;        /* the number of the block, for recent_ids_use */
    uint32_t known_blocks; /* since the field was last unusually empty */
} Watched;

typedef struct Cause {
    uint64_t index; /* of the signal */
    double usual, recent;
} Cause;

/* The part of the state that has a fixed size. */
typedef struct Summary {
    uint64_t position, block_start, scores_start, score_blocks;
    double block_records, score_records;

    uint64_t is_tripped, needs_scores;
    uint64_t since, at, sound_until, cause_count;
    Cause causes[MOST_CAUSES];
} Summary;

struct Detector {
    const Schema *schema;
    double negatives;
    uint64_t signature; /* of the subjects and of `negatives` */

    /* Each label has three signals, of which the first is its rate or mean. A category's
     * SIGNAL_KNOWN follows its SIGNAL_PRESENT. */
    Subject *subjects;
    size_t count;
    uint32_t *of_labels,
        *of_categories; /* indexes of first signals; 0 for a category that has none */
    uint32_t *of_numbers;
    size_t number_count, ids_per_field;

    Summary summary;
    Watched *watched;
    RecentId *ids; /* [categories][ids_per_field] */
};
