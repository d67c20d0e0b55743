/* Which rule and rate each kind of weight gets, and the update that ends a step. */
#pragma once

#include "pipeline/base/json.h"
#include "trainer/model/pass.h"
#include "trainer/tasks/training_task.h"

typedef struct Optimizer {
    const Config *config;
    UpdateRule rules[KINDS];
    double rates[KINDS];
    bool only_subtracts, adds_epsilon_early;
    bool uses_muon;          /* for the hidden matrices. The dense rule is then Adam */
    float *muon_scratch;     /* on the device */
    uint64_t since[KINDS];   /* the step at which the rule's state was last reset */
    LossScale *loss_scale;   /* on the device; NULL unless it trains in fp16 */
    double *squares;         /* on the device; NULL unless it clips */
    uint64_t origin, length; /* of the schedule, in steps. The length is 0 if it is not known */
    uint64_t skipped_steps;  /* of the job, which the guard has discarded or passed over */
} Optimizer;

/* Where several config keys set a rule or a rate, the most specific one applies. */
bool optimizer_init(Optimizer *optimizer, const Config *config, const TrainingTask *task,
                    Device *device, Error *error);
/* Call it once the model is built. It fails if the model does not suit the chosen optimiser. */
bool optimizer_fit_model(Optimizer *optimizer, const Model *model, Error *error);

/* Whether the schedule needs a length that train.max_steps does not give. */
bool optimizer_lacks_length(const Optimizer *optimizer);

/* From now on an update just subtracts the gradient. */
void optimizer_subtract(Optimizer *optimizer);

void optimizer_free(Optimizer *optimizer, Device *device);

/* For the step that follows `step` finished ones. */
double optimizer_rate(const Optimizer *optimizer, Kind kind, uint64_t step);
StepRates optimizer_step_rates(const Optimizer *optimizer, Kind kind, uint64_t step);

/* In fp16, divides the gradients by the loss scale. Call it before any update, because one overflow
 * skips the whole step. */
void optimizer_unscale(const Optimizer *optimizer, const Pass *pass);

/* Applies the gradients that are on the pass's tape, at the rates of the pass's step. */
void optimizer_update(const Optimizer *optimizer, Pass *pass);

json_t *optimizer_save(const Optimizer *optimizer, Device *device);

/* Whether `saved` is a valid result of optimizer_save at that step. */
bool optimizer_can_restore(const json_t *saved, uint64_t step);
void optimizer_restore(Optimizer *optimizer, Device *device, const json_t *saved, uint64_t step);
