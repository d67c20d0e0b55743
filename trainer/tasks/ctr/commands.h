/* The task ctr's part of `init`, `inspect` and `convert`. */
#pragma once

#include "trainer/tasks/training_task.h"

bool ctr_guess(const InitRequest *request, ConfigGuess *guess, Error *error);
bool ctr_inspect(const Config *config, uint64_t count, Printing *print, Error *error);
bool ctr_convert(const Config *config, RecordWriter *writer, Error *error);

/* The config's [fields], of which there must be some. Free the schema even if this fails. */
bool ctr_command_schema(Schema *schema, const Config *config, Error *error);

/* Leaves `store` NULL for a config without [features] and [lookups]. The caller destroys it, even
 * after a failure. The observer may be NULL. */
bool ctr_command_store(FeatureStore **store, const Config *config, const Schema *schema,
                       const DecodeObserver *observer, Error *error);
