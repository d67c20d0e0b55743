#include "trainer/loop/optimizer.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "trainer/loop/muon.h"
#include "trainer/model/io/tensor_manifest.h"

#include <math.h>

static const char *const KIND_NAMES[KINDS] = {"wide", "embedding", "dense"};

static const UpdateRule RULES[] = {[OPTIMIZER_SGD] = RULE_SGD,
                                   [OPTIMIZER_ADAGRAD] = RULE_ADAGRAD,
                                   [OPTIMIZER_FTRL] = RULE_FTRL,
                                   [OPTIMIZER_ADAM] = RULE_ADAM,
                                   [OPTIMIZER_MUON] = RULE_ADAM};

/* For a loss that is summed over the batch. By kind, then by rule: sgd, adagrad, ftrl, adam. */
static const double DEFAULT_RATES[KINDS][4] = {
    {0.005, 0.07, 0.07, 0.005}, {0.005, 0.02, 0.02, 0.001}, {0.0003, 0.02, 0.02, 0.001}};

/* The first choice that is set. */
static OptimizerChoice choose(const OptimizerChoice choices[3], Kind kind)
{
    for (size_t i = 0; i < 3; i++)
        if (choices[i] != OPTIMIZER_AUTO)
            return choices[i];
    return kind == KIND_DENSE ? OPTIMIZER_ADAM : OPTIMIZER_ADAGRAD;
}

static bool ends_at_zero(const Config *config)
{
    return config->train.schedule == SCHEDULE_LINEAR ||
           config->train.schedule == SCHEDULE_LINEAR_WARMUP_DECAY;
}

bool optimizer_lacks_length(const Optimizer *optimizer)
{
    return !optimizer->length &&
           (ends_at_zero(optimizer->config) || optimizer->config->train.warmup.share > 0);
}

bool optimizer_init(Optimizer *optimizer, const Config *config, const TrainingTask *task,
                    Device *device, Error *error)
{
    const __typeof__(config->train) *train = &config->train;
    const OptimizerChoice rules[KINDS][3] = {
        {train->wide_optimizer, train->sparse_optimizer, train->optimizer},
        {train->sparse_optimizer, train->optimizer},
        {train->dense_optimizer, train->optimizer}};
    const double rates[KINDS][3] = {
        {train->wide_learning_rate, train->sparse_learning_rate, train->learning_rate},
        {NAN, train->sparse_learning_rate, train->learning_rate},
        {NAN, train->dense_learning_rate, train->learning_rate}};
    OptimizerHints hints =
        task->optimizer_hints ? task->optimizer_hints(config) : (OptimizerHints){0};
    *optimizer = (Optimizer){.config = config,
                             .adds_epsilon_early = hints.adds_epsilon_early,
                             .uses_muon = choose(rules[KIND_DENSE], KIND_DENSE) == OPTIMIZER_MUON,
                             .length = train->max_steps};
    for (Kind kind = 0; kind < KINDS; kind++) {
        UpdateRule rule = optimizer->rules[kind] = RULES[choose(rules[kind], kind)];
        optimizer->rates[kind] = DEFAULT_RATES[kind][rule];
        if (rule == RULE_ADAM && hints.adam_rate > 0)
            optimizer->rates[kind] = hints.adam_rate;
        if (rule == RULE_SGD && kind == KIND_WIDE && hints.most_wide_sgd_rate > 0)
            optimizer->rates[kind] = fmin(optimizer->rates[kind], hints.most_wide_sgd_rate);
        if (rule == RULE_SGD && hints.scales_sgd_by_batch)
            optimizer->rates[kind] *= (double)train->batch_size;
        for (size_t i = 3; i-- > 0;)
            if (!isnan(rates[kind][i]))
                optimizer->rates[kind] = rates[kind][i];
    }
    if (!task->scan_data && (optimizer_lacks_length(optimizer) ||
                             (ends_at_zero(config) && train->max_steps <= train->warmup.count)))
        return error_usage(error, "%s needs a train.max_steps beyond the warm-up",
                           ends_at_zero(config) ? "train.schedule = linear"
                                                : "a share as train.warmup");
    if (train->clip > 0 && !(optimizer->squares = device->allocate(device, sizeof(double), error)))
        return false;
    if (!device->unscale)
        return true;
    if (!(optimizer->loss_scale = device->allocate(device, sizeof(LossScale), error)))
        return false;
    device->upload(device, optimizer->loss_scale, &(LossScale){.scale = LOSS_SCALE_FIRST},
                   sizeof(LossScale));
    return true;
}

bool optimizer_fit_model(Optimizer *optimizer, const Model *model, Error *error)
{
    bool names_muon =
        optimizer->uses_muon ||
        (model_has_sparse_features(model) && optimizer->config->train.optimizer == OPTIMIZER_MUON);
    size_t floats = muon_scratch_floats(model);
    if (names_muon && !floats)
        return error_usage(error, "muon trains the matrices of a Transformer's layers, and this "
                                  "model learns none; choose adam");
    if (!optimizer->uses_muon)
        return true;
    optimizer->muon_scratch = model->device->allocate(model->device, floats * sizeof(float), error);
    return optimizer->muon_scratch;
}

void optimizer_subtract(Optimizer *optimizer)
{
    optimizer->only_subtracts = true;
    optimizer->uses_muon = false;
    for (Kind kind = 0; kind < KINDS; kind++)
        optimizer->rules[kind] = RULE_SGD;
}

void optimizer_free(Optimizer *optimizer, Device *device)
{
    if (optimizer->loss_scale)
        device->release(device, optimizer->loss_scale);
    if (optimizer->squares)
        device->release(device, optimizer->squares);
    if (optimizer->muon_scratch)
        device->release(device, optimizer->muon_scratch);
}

double optimizer_rate(const Optimizer *optimizer, Kind kind, uint64_t step)
{
    const Config *config = optimizer->config;
    Schedule schedule = config->train.schedule;
    double at = (double)(step - optimizer->origin), end = (double)optimizer->length,
           left = MAXIMUM(end - at, 0);
    double warmup = (double)config->train.warmup.count + floor(config->train.warmup.share * end);
    double factor = 1;
    if (at < warmup)
        factor = (at + (schedule != SCHEDULE_LINEAR_WARMUP_DECAY)) / warmup;
    else if (ends_at_zero(config) && end > 0)
        factor = left / MAXIMUM(schedule == SCHEDULE_LINEAR ? end - warmup : end, 1);
    else if (!ends_at_zero(config) && schedule != SCHEDULE_CONSTANT)
        factor = sqrt(MAXIMUM(warmup, 1) / (at + 1));
    return optimizer->rates[kind] * factor;
}

StepRates optimizer_step_rates(const Optimizer *optimizer, Kind kind, uint64_t step)
{
    StepRates rates = {.rate = 1, .correction1 = 1, .correction2 = 1};
    if (optimizer->only_subtracts)
        return rates;
    rates.rate = (float)optimizer_rate(optimizer, kind, step);
    if (optimizer->rules[kind] != RULE_ADAM)
        return rates;
    const Config *config = optimizer->config;
    double age = (double)(step + 1 - optimizer->since[kind]);
    double correction2 = 1 - pow(config->train.beta2, age);
    rates.correction1 = (float)(1 - pow(config->train.beta1, age));
    rates.correction2 = (float)correction2;
    rates.epsilon =
        (float)(config->train.epsilon / (optimizer->adds_epsilon_early ? sqrt(correction2) : 1));
    return rates;
}

static Update update_for(const Optimizer *optimizer, Kind kind, const StepDescriptor *step)
{
    _Static_assert((int)KINDS == (int)STEP_RATE_GROUPS, "each kind of weight has its own rates");
    if (optimizer->only_subtracts)
        return (Update){.rule = RULE_SGD, .rates = &step->rates[kind], .rate_factor = 1};
    const __typeof__(optimizer->config->train) *train = &optimizer->config->train;
    bool has_sparse_l2 = kind != KIND_DENSE && !isnan(train->sparse_l2);
    return (Update){.rule = optimizer->rules[kind],
                    .rates = &step->rates[kind],
                    .rate_factor = 1,
                    .decay = (float)train->weight_decay,
                    .l1 = (float)train->l1,
                    .beta1 = (float)train->beta1,
                    .beta2 = (float)train->beta2,
                    .loss_scale = optimizer->loss_scale,
                    .squares = optimizer->squares,
                    .clip = (float)train->clip,
                    .l2 = (float)(has_sparse_l2 ? train->sparse_l2 : train->l2)};
}

static void unscale(const Optimizer *optimizer, Device *device, const Tensor *tensor)
{
    if (tensor_has_gradient(tensor))
        device->unscale(device, optimizer->loss_scale, tensor->rows * tensor->columns,
                        tensor->gradient);
}

void optimizer_unscale(const Optimizer *optimizer, const Pass *pass)
{
    Device *device = pass->model->device;
    if (!optimizer->loss_scale)
        return;
    device->unscale(device, optimizer->loss_scale, pass->gradient_count, pass->gradients);
    for (Group group = 0; group < GROUPS; group++) {
        Tensor *const *vectors =
            pass->looked_up ? pass->lookups[group].vectors : pass->vectors[group];
        for (Kind kind = 0; kind < SPARSE_KINDS; kind++)
            unscale(optimizer, device, vectors[kind]);
    }
}

/* Returns the word table's tensor, with all its used rows marked; or NULL if all rows are updated
 * alike. The tape marks the rows that it gathers. Those that an earlier run or another process has
 * used are found by their values. */
static const Tensor *mark_used_words(Pass *pass, const Update *update)
{
    const Parameter *table = pass->model->word_table;
    const Tensor *tensor = pass_parameter(pass, table);
    Device *device = pass->model->device;
    if (!tensor_has_gradient(tensor) || !device->is_host || !used_rows_suit(update))
        return NULL;
    UsedRows *used = &pass->used_words;
    bool is_first = !used->is_used;
    if (is_first)
        *used = (UsedRows){table->rows, table->columns, memory_allocate(table->rows, sizeof(bool))};
    for (size_t i = 0; is_first && i < rule_states(update->rule); i++)
        used_rows_mark_nonzero(device, used, table->state + i * table->rows * table->columns);
    if (is_first || !pass->is_alone)
        used_rows_mark_nonzero(device, used, tensor->gradient);
    return tensor;
}

static void update_dense(const Optimizer *optimizer, Pass *pass)
{
    const Model *model = pass->model;
    Device *device = model->device;
    bool is_fused = device->uses[OPTIMIZATION_FUSED_OPTIMIZER];
    Update dense = update_for(optimizer, KIND_DENSE, pass->tape.step);
    const Tensor *words = mark_used_words(pass, &dense);
    if (dense.squares && words)
        used_rows_sum_squares(device, &pass->used_words,
                              (size_t)(words->gradient - pass->gradients), pass->gradient_count,
                              pass->gradients, optimizer->squares);
    else if (dense.squares)
        device->sum_squares(device, pass->gradient_count, pass->gradients, optimizer->squares);
    for (size_t i = 0; i < model->parameter_count; i++) {
        const Parameter *parameter = &model->parameters[i];
        const Tensor *tensor = &pass->parameters[i];
        size_t count = parameter->rows * parameter->columns;
        if (!tensor->has_gradient)
            continue;
        Update own = dense;
        own.rate_factor = optimizer->only_subtracts ? 1 : parameter->rate_factor;
        own.decay = parameter->is_bias ? 0 : dense.decay / parameter->rate_factor;
        own.l1 = parameter->is_bias ? 0 : dense.l1;
        own.l2 = parameter->is_bias ? 0 : dense.l2;
        if (tensor == words)
            used_rows_update(device, &pass->used_words, &own, parameter->value, parameter->state,
                             tensor->gradient);
        else if (optimizer->uses_muon && parameter->is_hidden)
            muon_update(device, &own, parameter, tensor->gradient, optimizer->muon_scratch);
        else if (is_fused)
            weight_table_add(&pass->updated,
                             (WeightTensor){parameter->value, parameter->state, tensor->gradient,
                                            NULL, count, 0, own.rate_factor, own.decay, own.l1,
                                            own.l2});
        else
            device->update(device, &own, count, parameter->value, parameter->state,
                           tensor->gradient);
    }
    if (is_fused) {
        WeightList list = weight_table_send(&pass->updated, device);
        device->update_all(device, &dense, &list);
    }
}

void optimizer_update(const Optimizer *optimizer, Pass *pass)
{
    Model *model = pass->model;
    Device *device = model->device;
    update_dense(optimizer, pass);
    for (Kind kind = 0; kind < SPARSE_KINDS; kind++) {
        Update update = update_for(optimizer, kind, pass->tape.step);
        for (Group group = 0; group < GROUPS; group++)
            if (tensor_has_gradient(pass->lookups[group].vectors[kind]))
                embeddings_update(device, kind, &update, &pass->lookups[group]);
    }
    if (optimizer->loss_scale)
        device->rescale(device, optimizer->loss_scale);
    for (Group group = 0; group < GROUPS; group++)
        embeddings_end_step(&model->embeddings[group]);
}

json_t *optimizer_save(const Optimizer *optimizer, Device *device)
{
    json_t *saved = json_object();
    for (Kind kind = 0; kind < KINDS; kind++)
        json_object_set_new(saved, KIND_NAMES[kind],
                            json_pack("{ss so}", "rule", RULE_NAMES[optimizer->rules[kind]],
                                      "since", json_count(optimizer->since[kind])));
    if (optimizer->origin)
        json_object_set_new(saved, "origin", json_count(optimizer->origin));
    if (optimizer->skipped_steps)
        json_object_set_new(saved, "skipped_steps", json_count(optimizer->skipped_steps));
    if (optimizer->loss_scale) {
        LossScale scale = {0};
        device->download(device, &scale, optimizer->loss_scale, sizeof scale);
        json_object_set_new(saved, "loss_scale",
                            json_pack("{so so so}", "scale", json_count((uint64_t)scale.scale),
                                      "good_steps", json_count(scale.good_steps), "skipped_steps",
                                      json_count(scale.skipped_steps)));
    }
    return saved;
}

bool optimizer_can_restore(const json_t *saved, uint64_t step)
{
    for (Kind kind = 0; kind < KINDS; kind++) {
        const json_t *entry = json_object_get(saved, KIND_NAMES[kind]);
        if (!*json_get_string(entry, "rule") || json_get_count(entry, "since") > step)
            return false;
    }
    return json_get_count(saved, "origin") <= step &&
           json_get_count(saved, "skipped_steps") <= step;
}

void optimizer_restore(Optimizer *optimizer, Device *device, const json_t *saved, uint64_t step)
{
    optimizer->skipped_steps = json_get_count(saved, "skipped_steps");
    step -= optimizer->skipped_steps;
    for (Kind kind = 0; kind < KINDS; kind++) {
        const json_t *entry = json_object_get(saved, KIND_NAMES[kind]);
        const char *now = RULE_NAMES[optimizer->rules[kind]],
                   *then = json_get_string(entry, "rule");
        optimizer->since[kind] = string_equals(then, now) ? json_get_count(entry, "since") : step;
        if (!string_equals(then, now) && !optimizer->only_subtracts)
            log_info("the %s weights go from %s to %s, whose state starts empty", KIND_NAMES[kind],
                     then, now);
    }
    optimizer->origin = json_get_count(saved, "origin");
    const json_t *entry = json_object_get(saved, "loss_scale");
    LossScale scale = {(float)json_get_count(entry, "scale"), 0,
                       (uint32_t)json_get_count(entry, "good_steps"),
                       (uint32_t)json_get_count(entry, "skipped_steps")};
    if (entry && optimizer->loss_scale)
        device->upload(device, optimizer->loss_scale, &scale, sizeof scale);
}
