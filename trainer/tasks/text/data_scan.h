/* Reads a text job's training data ahead of training, for what the config leaves to the data. */
#pragma once

#include "readers/text/codec.h"

/* Start from a zeroed one, and say what is wanted. */
typedef struct DataScan {
    bool wants_labels, wants_words;
    Strings labels;      /* sorted: by value if all are numbers */
    Vocabulary words[2]; /* the counts of each text's */
} DataScan;

bool data_scan_run(DataScan *scan, const Config *config, Error *error);
void data_scan_free(DataScan *scan);

/* The counts of both texts' words together. The caller frees them. */
Vocabulary data_scan_all_words(const DataScan *scan);

/* How many steps an epoch has. */
bool data_scan_count_steps(const Decoding *decoding, uint64_t *steps, Error *error);

/* Reads dev and test, so that a mistake in them does not wait for the end of a night's training. */
bool data_scan_check_held_out(const Decoding *decoding, Error *error);
