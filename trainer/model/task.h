/* The scoring half of a task: how its records are decoded and collated, its model, its loss and its
 * predictions. libpipeline links only this half. The other half is a TrainingTask.
 *
 * Code outside a task's own files calls these functions, and never asks which task it has. To add a
 * task, define `const Task task_NAME` and add NAME to ALL_TASKS in pipeline/config/registry.h. */
#pragma once

#include "kernels/devices.h"
#include "pipeline/loader/format.h"
#include "trainer/model/features.h"

struct Model;
struct ModelDir;
struct Pass;
struct Predictor;

typedef struct LossOptions {
    bool is_learning; /* the backward pass is run, and leaves the gradients on the pass */

    const LossScale *loss_scale;    /* on the device; NULL unless the precision is fp16 */
    MetricAccumulator *accumulator; /* on the device, one for each of Model.outputs; or NULL */
} LossOptions;

typedef struct Task {
    const char *name;
    const char *model_types;    /* the words of model.type that it builds, each before a space */
    const KeyDefault *defaults; /* or NULL */
    const char *architecture;   /* how the names of its Hugging Face classes end; or NULL */

    /* Whether a model that another program wrote is for this task. If this is set, the model's
     * class never chooses the task. `files` are as in hf_files.h, and `has_head` says that the
     * class has another task's head. */
    bool (*claims_files)(const json_t *files, bool has_head);

    const void *variant; /* for functions that several tasks share */

    /* Decoding. A task that needs more than a schema gives its model a codec. */
    bool (*build_schema)(Schema *schema, const Config *config, Error *error);
    const FormatList *formats;                  /* NULL for ALL_FORMATS */
    const struct NestedRecords *nested_records; /* or NULL */

    Collate *collate;

    /* Adds the parameters to a model that has its schema. Whatever else the task needs goes in
     * Model.body, which `destroy` then frees, even if the build has failed. */
    bool (*build)(struct Model *model, Error *error);
    void (*destroy)(struct Model *model);

    /* Is called once the parameters have their memory. It sets values that are not zero, and
     * allocates the tables and any large buffer that `build` has declared. May be NULL. */
    bool (*fill)(struct Model *model, const Devices *devices, Error *error);

    /* Adds to model.json the settings that scoring needs. See metadata.h. May be NULL. */
    void (*describe)(const struct Model *model, json_t *metadata);

    /* Takes from such metadata what `describe` wrote of the model's first training records, unless
     * the model knows it already. May be NULL. */
    bool (*recall)(struct Model *model, const json_t *metadata, Error *error);

    /* Reads the weights for scoring. NULL if they are only ever in this program's own layout. */
    bool (*load)(struct Model *model, const struct ModelDir *dir, const char *folder, Error *error);

    /* Runs the network on the batch that the pass has been sent, and accumulates its loss. */
    void (*loss)(struct Pass *pass, const LossOptions *options);

    /* The predictor runs on the device of the pass, which outlives it. */
    struct Predictor *(*open_predictor)(struct Model *model, struct Pass *pass, Error *error);

    /* The line that `predict` prints for a bad record. NULL if the predictions are probabilities.
     */
    const char *missing_line;

    bool scores_ensembles; /* its predictor runs Model.next_member too */
} Task;

#define TASK_DECLARE(name) extern const Task task_##name;
ALL_TASKS(TASK_DECLARE)

/* In the order of ALL_TASKS. Ends with NULL. */
extern const Task *const TASKS[];

/* The task of a resolved config, and its place in TASKS. */
const Task *task_of(const Config *config);
size_t task_index(const Config *config);

/* config_resolve, with the defaults of the config's task. */
bool task_resolve_config(Config *config, Error *error);

/* config_describe, with the defaults of every task. */
void task_describe_keys(Bytes *out, bool markdown);

/* Fails unless the task can build model.type. */
bool task_check_model_type(const Config *config, Error *error);
