/* Resolving in lanes and ahead of the steps, against resolving each batch at its step. */
#include "tests/unit/support.h"

#include "pipeline/base/memory.h"
#include "pipeline/base/random.h"
#include "trainer/model/embedding/resolve.h"

#include <stdlib.h>

enum { KEYS = 300, STEPS = 700, DEPTH = 8 };

typedef struct TestBatch {
    uint64_t keys[KEYS];
    uint32_t uses[KEYS], rows[KEYS], fresh[KEYS];
    KeyBatch resolving;
} TestBatch;

static void initialise(const void *context, uint64_t key, float *floats)
{
    (void)context;
    floats[0] = (float)(key % 1000);
}

/* A third of the keys are new, a third recur every 3 steps, and a third every 90. */
static void fill(TestBatch *batch, uint64_t step, bool is_ahead)
{
    for (uint64_t i = 0; i < KEYS; i++) {
        batch->keys[i] = random_at(i % 3 == 0 ? 1000 + step : step % (i % 3 == 1 ? 3 : 90), i);
        batch->uses[i] = 1 + (uint32_t)(random_at(step, i) % 2);
    }
    batch->resolving = (KeyBatch){KEYS,         batch->keys, batch->uses, batch->rows,
                                  batch->fresh, step + 1,    initialise,  .is_ahead = is_ahead};
}

/* Changes the batch's rows, and returns a hash of what it found in them and in the table's counts.
 */
static uint64_t take_step(Table *table, const TestBatch *batch)
{
    uint64_t hash =
        random_at(random_at(table->count, table->evicted_by_age), table->evicted_at_limit);
    for (size_t i = 0; i < KEYS; i++) {
        if (batch->rows[i] == NO_ROW)
            continue;
        float *floats = table_floats(table, batch->rows[i]);
        hash = random_at(random_at(hash, (uint64_t)floats[0]), (uint64_t)floats[1] * KEYS + i);
        floats[1] += 1;
    }
    return hash;
}

static Table *create(TablePolicy policy, uint32_t lanes)
{
    Error error;
    policy.lanes = lanes;
    Table *table = table_create(2, policy, &error);
    assert_ok(table);
    return table;
}

static void train_in_step(TablePolicy policy, uint64_t hashes[STEPS])
{
    Error error;
    ThreadPool *pool = thread_pool_create(1, &error);
    Table *table = create(policy, 1);
    TestBatch *batch = memory_allocate(1, sizeof *batch);
    for (uint64_t step = 0; step < STEPS; step++) {
        fill(batch, step, false);
        resolve_now(table, pool, &batch->resolving);
        hashes[step] = take_step(table, batch);
    }
    assert_int_equal(table->evicted_by_age > 0, policy.evict_after > 0);
    assert_int_equal(table->evicted_at_limit > 0, policy.max_memory < 1 << 28);
    free(batch);
    table_destroy(table);
    thread_pool_destroy(pool);
}

/* The seed decides at each turn which lane goes on, or whether the step does. */
static void train_ahead(TablePolicy policy, uint32_t lanes, uint64_t seed,
                        const uint64_t hashes[STEPS])
{
    Table *table = create(policy, lanes);
    TestBatch *ring = memory_allocate(DEPTH, sizeof *ring);
    uint64_t next[MOST_LANES] = {0}, step = 0;
    for (uint64_t i = 0; i < DEPTH; i++)
        fill(&ring[i], i, true);
    for (uint64_t turn = 0; step < STEPS; turn++) {
        size_t lane = random_below(random_at(seed, turn), (uint32_t)table->lane_count + 1);
        if (lane < table->lane_count) {
            if (next[lane] < step + DEPTH)
                resolve_lane(table, lane, &ring[next[lane]++ % DEPTH].resolving);
            continue;
        }
        bool is_ready = true;
        for (size_t i = 0; i < table->lane_count; i++)
            is_ready &= next[i] > step;
        if (!is_ready)
            continue;
        TestBatch *batch = &ring[step % DEPTH];
        resolve_finish(table, &batch->resolving);
        assert_int_equal(take_step(table, batch), hashes[step]);
        fill(batch, step++ + DEPTH, true);
    }
    free(ring);
    table_destroy(table);
}

static void test_lanes_and_depth_change_no_result(void **state)
{
    (void)state;
    static const TablePolicy POLICIES[] = {
        {.max_memory = 1 << 28},
        {.max_memory = 1 << 28, .admit_after = 3},
        {.max_memory = 1 << 28, .evict_after = 2, .history = true},
        {.max_memory = 1 << 28, .evict_after = 40, .history = true},
        {.max_memory = 1 << 19},
        {.max_memory = 1 << 19, .history = true},
        {.max_memory = 1 << 19, .history = true, .by_score = true}};
    for (size_t i = 0; i < COUNT_OF(POLICIES); i++) {
        uint64_t hashes[STEPS];
        train_in_step(POLICIES[i], hashes);
        for (uint32_t lanes = 1; lanes <= MOST_LANES; lanes *= 4)
            train_ahead(POLICIES[i], lanes, i * MOST_LANES + lanes, hashes);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_lanes_and_depth_change_no_result)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
