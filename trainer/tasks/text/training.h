/* The members of a TrainingTask that are the same for all text tasks. */
#pragma once

#include "trainer/tasks/training_task.h"

bool text_check_settings(const Config *config, Error *error);
OptimizerHints text_optimizer_hints(const Config *config);
bool text_scan_data(const Model *model, uint64_t *steps, Error *error);
bool text_initialise(Model *model, const Devices *devices, Error *error);
const Codec *text_training_codec(Model *model, bool has_own_inputs);
bool text_check_challenger(const Model *champion, const Model *challenger, Error *error);
bool text_check_batch(Model *model, const Features *features, Error *error);
void text_review(const Model *model, const MetricAccumulator *totals, bool is_finished);
void text_summarise(const Model *model, json_t *summary);

#define TEXT_TRAINING_FUNCTIONS                                                 \
    .check_settings = text_check_settings, .scan_data = text_scan_data,         \
    .initialise = text_initialise, .training_codec = text_training_codec,       \
    .check_challenger = text_check_challenger, .check_batch = text_check_batch, \
    .summarise = text_summarise, .counts_tokens = true, .keeps_best = true,     \
    .skips_synthetic_dev = true

/* The same, for a task whose training metrics are the loss and the accuracy. */
#define TEXT_TRAINING_MEMBERS                                              \
    TEXT_TRAINING_FUNCTIONS, .running_metrics = metrics_loss_and_accuracy, \
                             .append_progress = metrics_append_recent,     \
                             .running_metric = "accuracy"

/* The start of a text task's metric_names. */
#define TEXT_METRIC_NAMES                     \
    {"loss", "loss", "Loss", 4},              \
    {                                         \
        "accuracy", "accuracy", "Accuracy", 4 \
    }
