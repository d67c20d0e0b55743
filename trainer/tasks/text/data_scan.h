/* Reads a text job's data before training, to find its labels, its words and its number of
 * steps. */
#pragma once

#include "readers/text/codec.h"

enum { MOST_CLASSES = 100000 };

/* Start from a zeroed one, and say what is wanted. */
typedef struct DataScan {
    bool wants_labels, wants_words;
    Objective objective; /* if set, the records' usual names are those of this objective */

    /* If set, it is called for each record that has a text, one call at a time and in any order. */
    void (*visit)(void *context, const Encoding *encoding);
    void *context;

    Strings labels; /* as data_scan_list_labels gives them, and up to one more than MOST_CLASSES */
    bool has_several_labels; /* in some record */
    Vocabulary words[2]; /* word counts of the first and the second text */
} DataScan;

bool data_scan_run(DataScan *scan, const Config *config, Error *error);
void data_scan_free(DataScan *scan);

/* Adds the strings, sorted: by value if they are numbers. */
void data_scan_list_labels(const Vocabulary *found, Strings *labels);

/* The counts of both texts' words together. The caller frees them. */
Vocabulary data_scan_all_words(const DataScan *scan);

/* How many steps an epoch has. */
bool data_scan_count_steps(const Decoding *decoding, uint64_t *steps, Error *error);

/* Reads dev and test once, so that an error in them is reported before training and not after
 * it. */
bool data_scan_check_held_out(const Decoding *decoding, Error *error);
