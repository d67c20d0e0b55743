/* Class labels, as the cells of a record spell them. */
#pragma once

#include "pipeline/config/config.h"
#include "readers/formats/scan.h"

/* Trimmed, and without the zero fraction of a whole number. */
Slice label_tidy(Slice text);

/* Whether a tidy label is one that data sets write for no label, such as -1. */
bool label_is_marker(Slice text);

/* Whether it is empty; or, with data.unlabelled = skip, such a marker. */
bool label_is_missing(const Config *config, Slice text);

/* The value of a text of up to 12 digits, or -1. */
int64_t label_number(Slice text);

/* The class that a label stands for, by its name or else by its number; or -1. */
int64_t label_find(const Strings *labels, Slice text);
