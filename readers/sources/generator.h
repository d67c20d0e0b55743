/* A synthetic click log in Criteo's layout. Ids are skewed, clicks depend on single ids, on counts
 * and on pairs of ids, and some of those effects drift over time. A row is a function of the seed
 * and its number. The effects do not depend on the seed, so a model that was trained on one seed
 * can be tested on another. */
#pragma once

#include "pipeline/base/bytes.h"

#include <stdint.h>

typedef struct Generator {
    uint64_t rows, seed;
    uint64_t skip;          /* the number of the first row */
    uint64_t ids;           /* the most values that a field may have; 0 for Criteo's own counts */
    uint64_t drift;         /* rows over which the drifting effects are replaced; 0 for never */
    uint64_t churn;         /* rows after which a rare id is replaced by a new one; 0 for never */
    uint64_t before, after; /* see synthetic_texts.h */
} Generator;

extern const Generator GENERATOR_DEFAULTS;

/* Reads "ROWS[,seed=S][,skip=N][,ids=N][,drift=N][,churn=N][,before=N][,after=N]". */
bool generator_parse(const char *text, Generator *generator, Error *error);

/* Appends `count` rows, starting `first` rows into the log. */
void generator_append(const Generator *generator, uint64_t first, uint64_t count, Bytes *out);

/* The AUC that the true click probabilities are expected to reach, from a sample of the rows. */
double generator_best_auc(const Generator *generator);
