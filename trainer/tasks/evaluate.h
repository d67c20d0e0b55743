/* Runs a model of any task over inputs, without learning from them. A stop signal ends each
 * function with an error that has no message. */
#pragma once

#include "trainer/model/pass.h"
#include "trainer/tasks/loading.h"
#include "trainer/tasks/training_task.h"

/* Prints a line for each record, even for a bad one. It flushes whenever it has to wait. */
bool predict_to_text(Model *model, Pass *pass, LoaderOptions loading, Printing *print,
                     Error *error);

/* Fills `all` with what predict_to_text would print. */
bool predict_to_memory(Model *model, Pass *pass, LoaderOptions loading, Predictions *all,
                       Error *error);

/* Writes a row for each record, as prediction_rows.h describes. `name` is a path or an s3:// URL.
 */
bool predict_to_parquet(Model *model, Pass *pass, LoaderOptions loading, const char *name,
                        Error *error);

/* Both return the task's metrics, with `examples` and `bad_records`; and `synthetic`, if the
 * generator made the examples. */

/* For a job's dev or test. `prefix` is as in EvaluatorOptions. */
json_t *evaluate_for_job(Model *model, Pass *pass, LoaderOptions loading, const char *prefix,
                         Error *error);

/* As `pipeline eval`: the task's files go to the folder answer.output, if that is set. */
json_t *evaluate_to_answer_folder(Model *model, Pass *pass, LoaderOptions loading, Error *error);
