#include "trainer/model/embedding/eviction.h"

#include "pipeline/base/memory.h"
#include "pipeline/base/random.h"

/* A full shard evicts an eighth of its rows at once, which spreads the cost of ranking them
 * all. */
enum { SWEEPS_PER_LIFETIME = 8, EVICTED_ONE_IN = 8, AHEAD = 16 };

typedef struct Ranked {
    float score;
    uint32_t row;
    uint64_t key; /* breaks ties, so that the result does not depend on row numbers */
} Ranked;

static uint32_t age_of(const Table *table, const Lane *lane, uint32_t row)
{
    return (uint32_t)lane->clock - table_history(table, row)->last;
}

/* Without a history all rows tie, so the hashes of their keys decide. */
static float score_of(const Table *table, const Lane *lane, uint32_t row)
{
    if (!table->policy.history)
        return 0;
    float count = table->policy.by_score ? (float)table_history(table, row)->count : 1;
    return count / ((float)age_of(table, lane, row) + 1);
}

/* Puts the shard's rows in lane->listed, with zeros after them for prefetching. Returns their
 * count. */
static size_t list_shard(const Table *table, Lane *lane, size_t shard)
{
    size_t count = table->index.shards[shard].count;
    ARRAY_RESERVE(lane->listed, lane->listed_capacity, count + AHEAD);
    index_list(&table->index, shard, lane->listed);
    memset(lane->listed + count, 0, AHEAD * sizeof *lane->listed);
    return count;
}

static size_t sweep(Table *table, Lane *lane, size_t shard)
{
    size_t count = list_shard(table, lane, shard), evicted = 0;
    uint32_t *rows = lane->listed;
    for (size_t i = 0; i < count; i++) {
        __builtin_prefetch(table_row(table, rows[i + AHEAD]));
        if (age_of(table, lane, rows[i]) > table->policy.evict_after)
            rows[evicted++] = rows[i];
    }
    lane_remove(table, lane, rows, evicted);
    return evicted;
}

size_t eviction_advance(Table *table, Lane *lane, uint64_t clock)
{
    uint64_t lifetime = table->policy.evict_after, before = lane->clock;
    lane->clock = clock;
    if (!lifetime)
        return 0;
    uint64_t sweeps = (uint64_t)SWEEPS_PER_LIFETIME * INDEX_SHARDS;
    uint64_t from = before * sweeps / lifetime,
             to = MINIMUM(clock * sweeps / lifetime, from + INDEX_SHARDS);
    size_t evicted = 0;
    for (uint64_t next = from; next < to; next++) {
        size_t shard = next % INDEX_SHARDS;
        if (shard >= lane->first_shard && shard < lane->end_shard)
            evicted += sweep(table, lane, shard);
    }
    return evicted;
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

static size_t evict(Table *table, Lane *lane, size_t shard, size_t keep)
{
    size_t count = list_shard(table, lane, shard);
    ARRAY_RESERVE(lane->ranked, lane->ranked_capacity, count);
    uint32_t *rows = lane->listed;
    Ranked *ranked = lane->ranked;
    for (size_t i = 0; i < count; i++) {
        __builtin_prefetch(table_row(table, rows[i + AHEAD]));
        ranked[i] = (Ranked){score_of(table, lane, rows[i]), rows[i], table_key(table, rows[i])};
    }
    select_lowest(ranked, count, count - keep);
    for (size_t i = 0; i < count - keep; i++)
        rows[i] = ranked[i].row;
    lane_remove(table, lane, rows, count - keep);
    return count - keep;
}

size_t eviction_make_room(Table *table, Lane *lane, const uint64_t *keys, size_t count)
{
    size_t quota = table->shard_quota, fullest = 0, evicted = 0;
    for (size_t shard = lane->first_shard; shard < lane->end_shard; shard++)
        fullest = MAXIMUM(fullest, table->index.shards[shard].count);
    if (fullest + count <= quota)
        return 0;
    uint32_t incoming[INDEX_SHARDS] = {0};
    for (size_t i = 0; i < count; i++)
        incoming[index_shard_of(keys[i])]++;
    for (size_t shard = lane->first_shard; shard < lane->end_shard; shard++) {
        size_t held = table->index.shards[shard].count;
        size_t room = MINIMUM(quota, MAXIMUM(quota / EVICTED_ONE_IN, incoming[shard]));
        if (held && held + incoming[shard] > quota)
            evicted += evict(table, lane, shard, quota - room);
    }
    return evicted;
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
