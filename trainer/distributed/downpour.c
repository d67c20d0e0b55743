#include "trainer/distributed/downpour.h"

#include "pipeline/base/memory.h"

#include <math.h>

static const double MOMENTUM_DECAY = 0.99, SQUARES_DECAY = 0.9999, EPSILON = 1e-8;

/* Downpour's statistics of an id, at the end of its row. Saved checkpoints depend on this
 * order. */
typedef struct RowStats {
    float shows, clicks, unpublished_score, unseen_days;
    float has_embedding, g2sums[SPARSE_KINDS];
} RowStats;

typedef __typeof__(((Config *)0)->downpour) Rules;

void downpour_adjust(Optimizer *optimizer, ModelOptions *options)
{
    optimizer->rules[KIND_WIDE] = optimizer->rules[KIND_EMBEDDING] = RULE_SGD;
    optimizer->rules[KIND_DENSE] = RULE_ADAM;
    options->extra_floats = sizeof(RowStats) / sizeof(float);
}

void downpour_start(Model *model)
{
    for (Group group = 0; group < GROUPS; group++)
        for (Kind kind = 0; kind < SPARSE_KINDS; kind++)
            model->embeddings[group].segments[kind].center =
                model->embeddings[group].segments[kind].radius = 0;
}

static RowStats *stats_of(const Table *table, uint32_t row)
{
    return (RowStats *)(table_row(table, row) + table->row_bytes) - 1;
}

static float score_of(const Rules *rules, float shows, float clicks)
{
    return (shows - clicks) * (float)rules->nonclk_coeff + clicks * (float)rules->click_coeff;
}

/* AdaGrad, with one sum for the whole vector, on the mean gradient of the shows. */
static void step_vector(const Rules *rules, float rate, float *weights, size_t width, float *g2sum,
                        const float *gradients, float shows)
{
    float initial = (float)rules->initial_g2sum, bound = (float)rules->weight_bound, squares = 0;
    rate *= sqrtf(initial / (initial + *g2sum));
    for (size_t j = 0; j < width; j++) {
        float gradient = gradients[j] / shows, weight = weights[j] - rate * gradient;
        if (weight > bound)
            weight = bound;
        else if (weight < -bound)
            weight = -bound;
        weights[j] = weight;
        squares += gradient * gradient;
    }
    *g2sum += squares / (float)width;
}

/* Initialises a new embedding. Weights that are already set, as by model.init, are kept. */
static void draw_embedding(const Rules *rules, uint64_t stream, float *weights, size_t width)
{
    for (size_t j = 0; j < width; j++)
        if (weights[j] == 0)
            weights[j] = (float)rules->initial_range * (2 * random_unit(random_at(stream, j)) - 1);
}

static void update_rows(const Learner *learner, Group group)
{
    const Rules *rules = &learner->settings->config->downpour;
    const Embeddings *embeddings = &learner->model->embeddings[group];
    const Ids *ids = &learner->pass.looked_up->groups[group];
    for (size_t i = 0; i < ids->bags.distinct; i++) {
        if (ids->rows[i] == NO_ROW || !ids->uses[i])
            continue;
        RowStats *stats = stats_of(embeddings->table, ids->rows[i]);
        float shows = (float)ids->uses[i];
        stats->shows += shows;
        stats->clicks += ids->clicks[i];
        stats->unpublished_score += score_of(rules, shows, ids->clicks[i]);
        stats->unseen_days = 0;
        for (Kind kind = 0; kind < SPARSE_KINDS; kind++) {
            size_t width = embeddings->segments[kind].width;
            float *weights =
                table_floats(embeddings->table, ids->rows[i]) + embeddings->segments[kind].offset;
            if (!model_learns(learner->model, group, kind))
                continue;
            if (kind == KIND_WIDE || stats->has_embedding != 0) {
                step_vector(
                    rules, (float)rules->learning_rate, weights, width, &stats->g2sums[kind],
                    learner->pass.lookups[group].vectors[kind]->gradient + i * width, shows);
            } else if (score_of(rules, stats->shows, stats->clicks) >= rules->embedx_threshold) {
                draw_embedding(rules, ids->keys[i] + embeddings->seed, weights, width);
                stats->has_embedding = 1;
            }
        }
    }
}

/* Downpour's "adam" has no bias correction of the momentum, and adds epsilon under the square
 * root. Its decayed sum of squares over its decayed count equals Adam's corrected second moment,
 * so Adam's state is used to store it. */
static void update_layer(const Learner *learner, const Parameter *parameter, const float *gradients)
{
    size_t count = parameter->rows * parameter->columns;
    double age = (double)(learner_step(learner) + 1 - learner->optimizer.since[KIND_DENSE]);
    float rate = (float)optimizer_rate(&learner->optimizer, KIND_DENSE, learner_step(learner)),
          correction = (float)(1 / (1 - pow(SQUARES_DECAY, age)));
    float *restrict weights = parameter->value, *restrict momenta = parameter->state,
                    *restrict squares = parameter->state + count;
    for (size_t i = 0; i < count; i++) {
        momenta[i] =
            momenta[i] * (float)MOMENTUM_DECAY + gradients[i] * (float)(1 - MOMENTUM_DECAY);
        squares[i] = squares[i] * (float)SQUARES_DECAY +
                     gradients[i] * gradients[i] * (float)(1 - SQUARES_DECAY);
        weights[i] -= rate * momenta[i] / sqrtf(squares[i] * correction + (float)EPSILON);
    }
}

static void shrink(const Rules *rules, Table *table)
{
    for (uint32_t row = 1; row < table->end; row++) {
        if (!table_is_live(table, row))
            continue;
        RowStats *stats = stats_of(table, row);
        table_touch(table, &row, 1);
        stats->shows *= (float)rules->show_click_decay_rate;
        stats->clicks *= (float)rules->show_click_decay_rate;
        if (++stats->unseen_days > (float)rules->delete_after_unseen_days ||
            score_of(rules, stats->shows, stats->clicks) < rules->delete_threshold)
            table_remove(table, row);
    }
}

/* When days follow the data's time, the first day seen after a start does not trigger a shrink. */
static bool ends_day(const Learner *learner, const BatchTotals *totals, uint64_t *day)
{
    Interval length = learner->settings->config->downpour.day;
    if (length.seconds == 0 || totals->time < 0)
        return length.steps && (learner_step(learner) + 1) % length.steps == 0;
    uint64_t before = *day;
    *day = MAXIMUM(before, (uint64_t)((double)totals->time / 1000 / length.seconds) + 1);
    return before && *day > before;
}

void downpour_update(Learner *learner, const BatchTotals *totals, uint64_t *day)
{
    Model *model = learner->model;
    for (size_t i = 0; i < model->parameter_count; i++)
        if (learner->pass.parameters[i].has_gradient)
            update_layer(learner, &model->parameters[i], learner->pass.parameters[i].gradient);
    bool shrinks = ends_day(learner, totals, day);
    for (Group group = 0; group < GROUPS; group++) {
        if (!model->embeddings[group].table)
            continue;
        update_rows(learner, group);
        if (shrinks)
            shrink(&learner->settings->config->downpour, model->embeddings[group].table);
    }
}

uint64_t *downpour_choose(const Model *model, Group group, bool is_delta, bool is_head)
{
    const Rules *rules = &model->config->downpour;
    Table *table = model->embeddings[group].table;
    uint64_t *chosen = memory_allocate(table ? table->end / 64 + 1 : 0, sizeof *chosen);
    for (uint32_t row = 1; table && row < table->end; row++) {
        RowStats *stats = stats_of(table, row);
        if (!table_is_live(table, row) ||
            score_of(rules, stats->shows, stats->clicks) < rules->base_threshold ||
            stats->unseen_days > (float)rules->delta_keep_days ||
            (is_delta && stats->unpublished_score < rules->delta_threshold))
            continue;
        chosen[row / 64] |= (uint64_t)1 << row % 64;
        if (is_head) {
            table_touch(table, &row, 1);
            stats->unpublished_score = 0;
        }
    }
    return chosen;
}
