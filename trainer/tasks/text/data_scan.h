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

/* Adds the files of a tokenizer that is made of the words. */
void data_scan_add_tokenizer(DataScan *scan, const Config *config, json_t *files);

/* How many steps an epoch has. */
bool data_scan_count_steps(const Config *config, const Decoding *decoding, uint64_t *steps,
                           Error *error);

/* Reads dev and test, so that a mistake in them does not wait for the end of a night's training. */
bool data_scan_check_held_out(const Decoding *decoding, Error *error);
