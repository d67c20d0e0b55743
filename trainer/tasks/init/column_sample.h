/* The start of the inputs as columns, from which every task makes its guesses. It is read twice
 * through the ordinary data loader: once with no fields, to learn the format and the names, and
 * once with every name as a category, to see the values. So it accepts every input that training
 * does. */
#pragma once

#include "trainer/tasks/browse.h"
#include "trainer/tasks/init/column.h"

enum { SAMPLE_ROWS = 50000, SAMPLE_IDS = 4 << 20 };

typedef struct ColumnSample {
    Error error; /* why there are no columns, if its kind is set */
    InputLayout layout;
    KeyNames key_names; /* the names that the first reading found, and the values' texts */
    Column *columns;    /* none for a format of sparse features, such as libsvm */
    size_t count, rows, bad;
    bool is_whole;    /* the inputs have no more rows than these */
    bool has_changes; /* the records are Debezium's, whose deletions have no values */
    char *exploded; /* the list that was read as data.explode, since it holds the label; or NULL */
    Bytes notes;    /* comment lines about the columns that [fields] cannot list */
} ColumnSample;

/* A failure is kept in the sample, since a task with formats of its own may not need columns. */
void column_sample_read(ColumnSample *sample, const Config *config, const Strings *inputs);
void column_sample_free(ColumnSample *sample);

/* `formats` is a list of words, as in words.h. */
bool column_sample_has_format(const ColumnSample *sample, const char *formats);
bool column_sample_is_sparse(const ColumnSample *sample);

/* Whether the input names its columns. Otherwise they are column1, column2 and so on. */
bool column_sample_has_names(const ColumnSample *sample);

/* By name, whatever the letter case, or else by bare name. NULL if there is none. */
Column *column_sample_find(const ColumnSample *sample, const char *name);

/* Fails with the complaint, and shows how the first row was split into columns. */
bool column_sample_refuse(const ColumnSample *sample, const char *complaint, Error *error);

/* Appends [fields] with the roles that the columns have been given. */
void column_sample_append_fields(const ColumnSample *sample, Bytes *out);
