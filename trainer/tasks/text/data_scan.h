/* Reads a text job's data before training, to find its labels, its words and its number of
 * steps. */
#pragma once

#include "readers/text/codec.h"

enum { MOST_CLASSES = 100000 };

typedef struct DataScan DataScan;

/* Adds a record's labels to `labels`, and its words to the scan, if they are wanted. One thread
 * calls it at a time. False makes the record bad. */
typedef bool RecordScanner(DataScan *scan, Vocabulary *labels, const Encoding *encoding,
                           Error *error);

/* Start from a zeroed one, and say what is wanted. */
struct DataScan {
    RecordScanner *scan_record; /* NULL for records of one label, and one text or two */
    bool wants_labels, wants_words;
    Objective objective; /* if set, the records' usual names are those of this objective */

    Strings labels; /* sorted: by value if all are numbers. It may stop after MOST_CLASSES + 1 */
    bool has_several_labels; /* in some record */
    Vocabulary words[2];     /* word counts of the first and the second text */
};

bool data_scan_run(DataScan *scan, const Config *config, Error *error);
void data_scan_free(DataScan *scan);

/* The counts of both texts' words together. The caller frees them. */
Vocabulary data_scan_all_words(const DataScan *scan);

/* How many steps an epoch has. */
bool data_scan_count_steps(const Decoding *decoding, uint64_t *steps, Error *error);

/* Reads dev and test once, so that an error in them is reported before training and not after
 * it. */
bool data_scan_check_held_out(const Decoding *decoding, Error *error);
