#include "trainer/model/embedding/eviction.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "pipeline/base/random.h"

#include <math.h>
#include <stdlib.h>

/* A full shard evicts an eighth of its rows at once, which spreads the cost of ranking them
 * all. */
enum { SWEEPS_PER_LIFETIME = 8, EVICTED_ONE_IN = 8, AHEAD = 16 };

typedef struct Ranked {
    float score;
    uint32_t row;
    uint64_t key; /* breaks ties, so that the result does not depend on row numbers */
} Ranked;

static uint32_t age_of(const Table *table, uint32_t row)
{
    return (uint32_t)table->clock - table_history(table, row)->last;
}

static float score_of(const Table *table, uint32_t row)
{
    if (!table->policy.history)
        return fabsf(*table_floats(table, row));
    float count = table->policy.by_score ? (float)table_history(table, row)->count : 1;
    return count / ((float)age_of(table, row) + 1);
}

static uint32_t *list_shard(const Table *table, size_t shard, size_t *count)
{
    uint32_t *rows =
        memory_allocate((*count = table->index.shards[shard].count) + AHEAD, sizeof *rows);
    index_list(&table->index, shard, rows);
    return rows;
}

static void sweep(Table *table, size_t shard)
{
    size_t count;
    uint32_t *rows = list_shard(table, shard, &count);
    for (size_t i = 0; i < count; i++) {
        __builtin_prefetch(table_row(table, rows[i + AHEAD]));
        if (age_of(table, rows[i]) > table->policy.evict_after) {
            table_remove(table, rows[i]);
            table->evicted_by_age++;
        }
    }
    free(rows);
}

void eviction_advance(Table *table, uint64_t clock)
{
    uint64_t lifetime = table->policy.evict_after,
             sweeps = (uint64_t)SWEEPS_PER_LIFETIME * INDEX_SHARDS;
    uint64_t from = lifetime ? table->clock * sweeps / lifetime : 0,
             to = lifetime ? clock * sweeps / lifetime : 0;
    table->clock = clock;
    for (uint64_t next = from; next < MINIMUM(to, from + INDEX_SHARDS); next++)
        sweep(table, next % INDEX_SHARDS);
}

/* Keys are hashed again, or the rows that survive a tie would fall into the same few buckets. */
static bool has_lower_score(const Ranked *one, const Ranked *other)
{
    if (one->score != other->score)
        return one->score < other->score;
    return random_mix(one->key) < random_mix(other->key);
}

/* Quickselect: moves the `count` lowest scores to the front. */
static void select_lowest(Ranked *ranked, size_t size, size_t count)
{
    for (size_t low = 0, high = size; low < count && count < high;) {
        Ranked *middle = &ranked[low + (high - low) / 2], pivot = *middle;
        size_t less = low;
        *middle = ranked[high - 1];
        for (size_t i = low; i + 1 < high; i++) {
            Ranked one = ranked[i];
            ranked[i] = ranked[less];
            ranked[less] = one;
            less += has_lower_score(&one, &pivot);
        }
        ranked[high - 1] = ranked[less];
        ranked[less] = pivot;
        if (less < count)
            low = less + 1;
        else
            high = less;
    }
}

static const char *describe_evicted(const TablePolicy *policy)
{
    if (!policy->history)
        return "the ids with the smallest weights";
    return policy->by_score ? "the ids with the fewest uses for their age"
                            : "the least recently used ids";
}

static void evict(Table *table, size_t shard, size_t keep)
{
    size_t count;
    uint32_t *rows = list_shard(table, shard, &count);
    Ranked *ranked = memory_resize(NULL, count, sizeof *ranked);
    for (size_t i = 0; i < count; i++) {
        __builtin_prefetch(table_row(table, rows[i + AHEAD]));
        ranked[i] = (Ranked){score_of(table, rows[i]), rows[i], table_key(table, rows[i])};
    }
    select_lowest(ranked, count, count - keep);
    for (size_t i = 0; i < count - keep; i++)
        table_remove(table, ranked[i].row);
    if (!table->evicted_at_limit)
        log_warning("the table has reached its memory limit at %zu ids, and now evicts %s; "
                    "table.max_memory sets the limit",
                    table->count + count - keep, describe_evicted(&table->policy));
    table->evicted_at_limit += count - keep;
    free(rows);
    free(ranked);
}

void eviction_make_room(Table *table, const uint64_t *keys, size_t count)
{
    size_t quota = table->shard_quota, fullest = 0;
    for (size_t shard = 0; shard < INDEX_SHARDS; shard++)
        fullest = MAXIMUM(fullest, table->index.shards[shard].count);
    if (fullest + count <= quota)
        return;
    uint32_t incoming[INDEX_SHARDS] = {0};
    for (size_t i = 0; i < count; i++)
        incoming[index_shard_of(keys[i])]++;
    for (size_t shard = 0; shard < INDEX_SHARDS; shard++) {
        size_t held = table->index.shards[shard].count;
        if (held && held + incoming[shard] > quota)
            evict(table, shard,
                  quota - MINIMUM(quota, MAXIMUM(quota / EVICTED_ONE_IN, incoming[shard])));
    }
}

static uint32_t *candidates_for(const Table *table, uint64_t key)
{
    return table->candidates +
           (size_t)random_below(key, (uint32_t)(table->candidate_count / CANDIDATE_WAYS)) *
               CANDIDATE_WAYS;
}

/* Counts the uses of a key that has no row yet. A set of candidates is kept newest first, so a key
 * that no longer occurs drops off its end. */
static bool count_and_admit(Table *table, uint64_t key, uint32_t uses)
{
    uint32_t *set = candidates_for(table, key), tag = (uint32_t)key << 8;
    size_t at = 0;
    while (at + 1 < CANDIDATE_WAYS && set[at] && (set[at] ^ tag) >> 8)
        at++;
    uint32_t seen = uses + ((set[at] ^ tag) >> 8 ? 0 : set[at] & 0xff);
    if (seen < table->policy.admit_after) {
        memmove(set + 1, set, at * sizeof *set);
        set[0] = tag | seen;
    } else if (seen > uses) {
        memmove(set + at, set + at + 1, (CANDIDATE_WAYS - 1 - at) * sizeof *set);
        set[CANDIDATE_WAYS - 1] = 0;
    }
    return seen >= table->policy.admit_after;
}

size_t eviction_admit(Table *table, const uint64_t *keys, const uint32_t *uses, uint32_t *absent,
                      size_t count)
{
    size_t admitted = 0;
    for (size_t i = 0; i < count; i++) {
        uint32_t at = absent[i];
        if (i + AHEAD < count)
            __builtin_prefetch(candidates_for(table, keys[absent[i + AHEAD]]), 1);
        absent[admitted] = at;
        admitted += count_and_admit(table, keys[at], uses[at]);
    }
    return admitted;
}
