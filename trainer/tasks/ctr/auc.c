#include "trainer/tasks/ctr/auc.h"

#include "pipeline/base/memory.h"
#include "pipeline/base/random.h"
#include "trainer/model/predictor.h"

#include <math.h>
#include <stdlib.h>

enum { MOST_RANKS = 4 << 20, MERGED_RANKS = 1 << 19 };

typedef struct Rank {
    float probability, negative, positive;
} Rank;

static int compare_ranks(const void *one, const void *other)
{
    float a = ((const Rank *)one)->probability, b = ((const Rank *)other)->probability;
    return (a > b) - (a < b);
}

/* Sorts, and merges equal scores and any neighbours whose total weight is at most `max_weight`. */
static void merge_ranks(Ranking *ranking, double max_weight)
{
    if (ranking->count)
        qsort(ranking->ranks, ranking->count, sizeof(Rank), compare_ranks);
    size_t kept = 0;
    for (size_t i = 0; i < ranking->count; kept++) {
        float probability = ranking->ranks[i].probability;
        double negative = 0, positive = 0;
        do {
            negative += ranking->ranks[i].negative;
            positive += ranking->ranks[i++].positive;
        } while (i < ranking->count &&
                 (ranking->ranks[i].probability == probability ||
                  negative + positive + ranking->ranks[i].negative + ranking->ranks[i].positive <=
                      max_weight));
        ranking->ranks[kept] = (Rank){probability, (float)negative, (float)positive};
    }
    ranking->count = kept;
}

double log_loss(float logit, float label)
{
    return MAXIMUM(logit, 0) - (double)logit * label + log1p(exp(-fabs((double)logit)));
}

void ranking_add(Ranking *ranking, float logit, float label, float weight)
{
    if (!(label <= 1)) /* it is missing, or late */
        return;
    if (ranking->count == MOST_RANKS)
        merge_ranks(ranking, ranking->weight / MERGED_RANKS);
    ARRAY_RESERVE(ranking->ranks, ranking->capacity, ranking->count + 1);
    float probability = probability_of(logit);
    ranking->ranks[ranking->count++] = (Rank){probability, weight * (1 - label), weight * label};
    ranking->weight += weight;
    ranking->loss += weight * log_loss(logit, label);
    ranking->correct += (logit > 0) == (label > 0.5F) ? weight : 0;
    ranking->predicted += (double)weight * probability;
    ranking->actual += (double)weight * label;
}

static json_t *describe_deciles(const Ranking *sorted)
{
    Deciles deciles = {.total = sorted->weight};
    for (size_t i = 0; i < sorted->count; i++) {
        const Rank *rank = &sorted->ranks[i];
        deciles_add(&deciles, rank->probability, rank->negative, rank->positive);
    }
    return deciles_finish(&deciles);
}

Metrics ranking_finish(Ranking *ranking, json_t **deciles)
{
    Roc roc = {0};
    merge_ranks(ranking, 0);
    for (size_t i = 0; i < ranking->count; i++)
        roc_add(&roc, ranking->ranks[i].negative, ranking->ranks[i].positive);
    if (deciles)
        *deciles = describe_deciles(ranking);
    free(ranking->ranks);
    ranking->ranks = NULL;
    return metrics_of_sums(ranking->weight, ranking->loss, ranking->correct, ranking->predicted,
                           ranking->actual, roc);
}

typedef struct Grouped {
    uint64_t group;
    Rank rank;
} Grouped;

static bool is_sampled(const Grouping *grouping, uint64_t group)
{
    return !(random_mix(group) & (((uint64_t)1 << grouping->halvings) - 1));
}

void grouping_add(Grouping *grouping, uint64_t group, float logit, float label, float weight)
{
    while (grouping->count == MOST_RANKS) {
        grouping->halvings++;
        grouping->count = 0;
        for (size_t i = 0; i < MOST_RANKS; i++)
            if (is_sampled(grouping, grouping->members[i].group))
                grouping->members[grouping->count++] = grouping->members[i];
    }
    if (!group || !(label <= 1) || !is_sampled(grouping, group))
        return;
    ARRAY_RESERVE(grouping->members, grouping->capacity, grouping->count + 1);
    grouping->members[grouping->count++] =
        (Grouped){group, {probability_of(logit), weight * (1 - label), weight * label}};
}

static int compare_members(const void *one, const void *other)
{
    const Grouped *a = one, *b = other;
    return a->group != b->group ? (a->group > b->group) - (a->group < b->group)
                                : compare_ranks(&a->rank, &b->rank);
}

double grouping_finish(Grouping *grouping)
{
    Grouped *members = grouping->members;
    double sum = 0, weight = 0, negative = 0, positive = 0;
    Roc roc = {0};
    if (grouping->count)
        qsort(members, grouping->count, sizeof *members, compare_members);
    for (size_t i = 0; i < grouping->count; i++) {
        bool is_last = i + 1 == grouping->count || members[i + 1].group != members[i].group;
        negative += members[i].rank.negative;
        positive += members[i].rank.positive;
        if (is_last || members[i + 1].rank.probability != members[i].rank.probability) {
            roc_add(&roc, negative, positive);
            negative = positive = 0;
        }
        if (is_last && roc.negatives * roc.positives > 0) {
            sum += (roc.negatives + roc.positives) * roc.area / (roc.negatives * roc.positives);
            weight += roc.negatives + roc.positives;
        }
        roc = is_last ? (Roc){0} : roc;
    }
    free(members);
    *grouping = (Grouping){0};
    return sum / weight;
}
