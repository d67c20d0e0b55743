/* The embedding table against a plain array, and its policies. */
#include "tests/unit/support.h"

#include "pipeline/base/memory.h"
#include "pipeline/base/random.h"
#include "trainer/model/embedding/resolve.h"
#include "trainer/model/embedding/table.h"

#include <stdlib.h>

enum { BATCH = 200 };

static ThreadPool *pool;

static Table *create(TablePolicy policy)
{
    Error error;
    policy.max_memory = policy.max_memory ? policy.max_memory : 1 << 28;
    Table *table = table_create(2, policy, &error);
    assert_ok(table);
    return table;
}

static uint32_t find(const Table *table, uint64_t key)
{
    uint32_t row;
    table_find(table, &key, 1, &row);
    return row;
}

/* Returns how many of the keys got a new row. */
static size_t resolve(Table *table, KeyBatch batch)
{
    resolve_now(table, pool, &batch);
    return batch.fresh_count;
}

static size_t see(Table *table, uint64_t clock, uint64_t key, uint32_t uses)
{
    uint32_t row, fresh;
    return resolve(table, (KeyBatch){1, &key, &uses, &row, &fresh, .clock = clock});
}

/* Keys that are spread well, and keys that share their shard, their bucket or their tag. */
static void test_it_behaves_as_a_map(void **state)
{
    (void)state;
    static const uint64_t MASKS[] = {UINT64_MAX, UINT64_MAX >> 8, ~(uint64_t)0xff, 0xffff};
    for (size_t round = 0; round < COUNT_OF(MASKS); round++) {
        size_t count = round == 3 ? 600 : 60000, present = 0;
        uint32_t *rows = memory_allocate(count, sizeof *rows);
        Table *table = create((TablePolicy){0});
        for (uint64_t step = 0; step < 4 * count; step++) {
            uint64_t bits = random_at(round, step);
            size_t which = random_below(bits, (uint32_t)count);
            uint64_t key = round == 3 ? which : random_mix(which) & MASKS[round];
            assert_int_equal(find(table, key), rows[which] ? rows[which] : NO_ROW);
            if (!rows[which]) {
                rows[which] = table_add(table, key);
                assert_true(table_floats(table, rows[which])[1] == 0);
                table_floats(table, rows[which])[1] = (float)which;
                present++;
            } else if (bits % 3 == 0) {
                assert_true(table_floats(table, rows[which])[1] == (float)which);
                table_remove(table, rows[which]);
                rows[which] = 0;
                present--;
            }
        }
        assert_int_equal(table->count, present);
        table_destroy(table);
        free(rows);
    }
}

static void test_admission_counts_sightings(void **state)
{
    (void)state;
    Table *table = create((TablePolicy){.admit_after = 3});
    for (uint64_t i = 0; i < 5000; i++)
        assert_int_equal(see(table, 1, random_mix(i), 1 + (uint32_t)(i % 3)), i % 3 == 2);
    for (uint64_t i = 0; i < 5000; i++)
        assert_int_equal(see(table, 2, random_mix(i), 1), i % 3 == 1);
    for (uint64_t i = 0; i < 5000; i++)
        assert_int_equal(see(table, 3, random_mix(i), 1), i % 3 == 0);
    table_destroy(table);
}

static void test_rows_outstay_their_age_by_little(void **state)
{
    (void)state;
    enum { LIFE = 400, STEPS = 3000 };
    Table *table = create((TablePolicy){.evict_after = LIFE, .history = true});
    for (uint64_t step = 1; step <= STEPS; step++) {
        see(table, step, random_mix(step), 1);
        assert_int_equal(see(table, step, 7, 1), step == 1);
    }
    for (uint64_t age = 0; age < STEPS; age++)
        if (age <= LIFE || age > LIFE + LIFE / 8 + 1)
            assert_int_equal(find(table, random_mix(STEPS - age)) != NO_ROW, age <= LIFE);
    table_destroy(table);
}

/* Half of each batch is new, and half comes round every 20 steps. */
static void train_on_churn(Table *table, uint64_t first, uint64_t end)
{
    for (uint64_t step = first; step < end; step++) {
        uint64_t keys[BATCH];
        uint32_t rows[BATCH], fresh[BATCH];
        for (uint64_t i = 0; i < BATCH; i++)
            keys[i] = random_at(i % 2 ? 100 + step : step % 20, i);
        size_t added = resolve(table, (KeyBatch){BATCH, keys, NULL, rows, fresh, .clock = step});
        assert_true(step <= 20 || added == BATCH / 2);
        assert_true(table_bytes(table) <= table->policy.max_memory);
    }
}

/* A copy whose rows are numbered otherwise, as after a restart, must evict the same keys. */
static void test_the_limit_keeps_what_recurs(void **state)
{
    (void)state;
    for (int by_score = 0; by_score < 2; by_score++) {
        TablePolicy policy = {.max_memory = 1 << 20, .history = true, .by_score = by_score};
        Table *table = create(policy), *copy = create(policy);
        train_on_churn(table, 1, 1000);
        assert_true(table->evicted_at_limit > 0);
        table_restamp(copy, table->clock);
        for (uint32_t row = (uint32_t)table->end; row-- > 0;)
            if (table_is_live(table, row))
                *table_history(copy, table_add(copy, table_key(table, row))) =
                    *table_history(table, row);
        train_on_churn(table, 1000, 1500);
        train_on_churn(copy, 1000, 1500);
        assert_int_equal(copy->count, table->count);
        for (uint32_t row = 0; row < table->end; row++)
            assert_true(!table_is_live(table, row) || find(copy, table_key(table, row)) != NO_ROW);
        table_destroy(table);
        table_destroy(copy);
    }
}

static void test_threads_share_a_large_batch(void **state)
{
    (void)state;
    enum { KEYS = 20000, STEPS = 12 };
    static uint64_t keys[KEYS];
    static uint32_t rows[KEYS], fresh[KEYS];
    Table *table = create((TablePolicy){.history = true, .lanes = 4});
    for (uint64_t step = 1; step <= STEPS; step++) {
        for (uint64_t i = 0; i < KEYS; i++)
            keys[i] = random_at(i % 2 * step, i);
        size_t added = resolve(table, (KeyBatch){KEYS, keys, NULL, rows, fresh, .clock = step});
        assert_int_equal(added, step == 1 ? KEYS : KEYS / 2);
        for (size_t i = 0; i < KEYS; i++) {
            assert_int_equal(find(table, keys[i]), rows[i]);
            assert_int_equal(table_history(table, rows[i])->count, i % 2 ? 1 : step);
        }
    }
    table_destroy(table);
}

/* A job's challengers take memory from its table, which must still admit the same ids. */
static void test_a_share_of_the_memory_holds_fewer_rows_and_admits_alike(void **state)
{
    (void)state;
    TablePolicy policy = {.max_memory = 64 << 20, .admit_after = 2};
    Table *whole = table_create(2, policy, &(Error){0});
    policy.row_share = 0.25;
    Table *quarter = table_create(2, policy, &(Error){0});
    assert_int_equal(quarter->shard_quota, whole->shard_quota / 4);
    assert_int_equal(quarter->candidate_count, whole->candidate_count);
    table_destroy(whole);
    table_destroy(quarter);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_it_behaves_as_a_map),
        cmocka_unit_test(test_admission_counts_sightings),
        cmocka_unit_test(test_rows_outstay_their_age_by_little),
        cmocka_unit_test(test_the_limit_keeps_what_recurs),
        cmocka_unit_test(test_a_share_of_the_memory_holds_fewer_rows_and_admits_alike),
        cmocka_unit_test(test_threads_share_a_large_batch)};
    Error error;
    pool = thread_pool_create(3, &error);
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    thread_pool_destroy(pool);
    return failures;
}
