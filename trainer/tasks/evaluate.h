/* Runs a model over inputs without learning from them. */
#pragma once

#include "pipeline/loader/data_loader.h"
#include "trainer/model/model.h"
#include "trainer/tasks/metrics.h"

/* One pass over these inputs. */
LoaderOptions reading_of(const Decoding *decoding, const Strings *names);

/* The same, with each batch's Features prepared for the model. */
LoaderOptions reading_for(Model *model, const Decoding *decoding, const Strings *names);

/* As the two functions below need it. A text model gets whole records, and cuts them itself. */
LoaderOptions reading_to_score(Model *model, const Decoding *decoding, const Strings *names);

/* Makes it one of all the epochs, in the batches that [train] asks for. */
void reading_set_training(LoaderOptions *loading);

/* In place of its Preparer.prepare, this keeps only the featurer's slice of each batch. */
void reading_prepare_slice(void *collator, Batch *batch);

/* Gets a line for each record, even a bad one. It gets none when there is about to be a wait. */
typedef bool Printing(const Bytes *lines, Error *error);

/* A stop signal ends either with an error that has no message. */
bool predict(Pass *pass, Model *model, const LoaderOptions *loading, Printing *print, Error *error);

/* The metrics, with `examples` and `bad_records`; and `synthetic`, if the generator made them. With
 * a `prefix`, answers to questions are written to predictions.json and nbest_predictions.json under
 * it. */
json_t *evaluate(Pass *pass, Model *model, const LoaderOptions *loading, const char *prefix,
                 Error *error);
