/* The confidence interval of a paired difference, on simulated batches whose true mean is known. */
#include "tests/unit/support.h"

#include "pipeline/base/memory.h"
#include "pipeline/base/random.h"
#include "trainer/loop/comparison.h"

#include <math.h>

enum { RUNS = 1000, BATCH = 100, WINDOW = 640 * BATCH };

static const double TRUE_MEAN = 0.002;

typedef struct Stream {
    const char *name;
    size_t batches;
    double correlation; /* of neighbouring batches */
    bool is_skewed, has_uneven_batches;
} Stream;

static double normal(uint64_t seed)
{
    double radius = sqrt(-2 * log(1 - (double)random_unit(random_at(seed, 1))));
    return radius * cos(2 * M_PI * random_unit(random_at(seed, 2)));
}

/* `naive` gets the margin that treats batches as independent. */
static Comparison simulate(const Stream *stream, uint64_t seed, double *naive)
{
    Comparison comparison = {0};
    double noise = normal(seed), squares = 0, weight = 0, past = stream->correlation;
    for (size_t i = 0; i < stream->batches; i++) {
        uint64_t draw = random_at(seed, i + 3);
        double rows = stream->has_uneven_batches ? 1 + random_below(draw, 2 * BATCH) : BATCH;
        double shock = stream->is_skewed ? -log(1 - (double)random_unit(random_at(draw, 3))) - 1
                                         : normal(draw);
        noise = past * noise + sqrt(1 - past * past) * shock;
        double error = 0.05 * sqrt(rows) * noise;
        squares += error * error;
        weight += rows;
        comparison_add(&comparison,
                       (LossBlock){rows, rows, rows / 2, rows * TRUE_MEAN + error, (double)i + 1},
                       WINDOW);
    }
    *naive = 1.96 * sqrt(squares) / weight;
    return comparison;
}

static bool covers(Difference difference)
{
    return difference.low <= TRUE_MEAN && TRUE_MEAN <= difference.high;
}

/* Three standard errors of a coverage of 95% are 21 of the runs. */
static void test_the_interval_covers_the_true_mean_in_95_percent_of_runs(void **state)
{
    (void)state;
    static const Stream STREAMS[] = {{"ten batches", 10, 0, false, false},
                                     {"independent", 333, 0, false, false},
                                     {"uneven", 700, 0, false, true},
                                     {"skewed", 700, 0, true, false},
                                     {"correlated", 1500, 0.6, false, true}};
    for (const Stream *stream = STREAMS; stream < STREAMS + COUNT_OF(STREAMS); stream++) {
        int whole = 0, recent = 0, naive = 0;
        for (uint64_t run = 0; run < RUNS; run++) {
            double margin;
            Comparison comparison = simulate(stream, random_at(stream->batches, run), &margin);
            Difference difference = comparison_measure(&comparison.whole);
            whole += covers(difference);
            recent += covers(comparison_measure(&comparison.recent));
            naive += fabs(difference.mean - TRUE_MEAN) <= margin;
        }
        print_message("%s: %d, recently %d, and by single batches %d of %d\n", stream->name, whole,
                      recent, naive, RUNS);
        assert_in_range(whole, 925, 975);
        if (stream->batches * BATCH > WINDOW / 2)
            assert_in_range(recent, 925, 975);
        if (stream->correlation > 0) /* so the simulation can tell an interval that is too narrow */
            assert_in_range(naive, 0, 800);
    }
}

static void test_the_blocks_lose_no_batch_and_the_recent_ones_forget(void **state)
{
    (void)state;
    Comparison comparison = {0};
    for (size_t i = 1; i <= 5000; i++) {
        double difference = i <= 4000 ? -BATCH : 3 * BATCH;
        comparison_add(&comparison, (LossBlock){BATCH, BATCH, BATCH, difference, (double)i},
                       WINDOW);
        assert_true(comparison_is_valid(&comparison));
        Difference whole = comparison_measure(&comparison.whole);
        assert_true(whole.examples == (double)(i * BATCH));
        assert_true(isnan(whole.low) == (i < FEWEST_COMPARED_BLOCKS));
        if (i == 4000)
            assert_int_equal(whole.verdict, VERDICT_BETTER);
    }
    Difference recent = comparison_measure(&comparison.recent);
    assert_true(recent.examples == WINDOW && recent.mean == 3 && recent.champion == 1);
    assert_int_equal(recent.verdict, VERDICT_WORSE);
    assert_true(fabs(comparison_measure(&comparison.whole).mean + 0.2) < 1e-12);
}

/* A rare label may be missing from whole batches. */
static void test_batches_without_labels_make_no_blocks(void **state)
{
    (void)state;
    Comparison comparison = {0};
    for (size_t i = 1; i <= 100; i++)
        comparison_add(&comparison, (LossBlock){BATCH, 0, 0, 0, (double)i}, WINDOW);
    assert_true(isnan(comparison_measure(&comparison.whole).mean));
    comparison_add(&comparison, (LossBlock){BATCH, 1, 1, -1, 101}, WINDOW);
    Difference difference = comparison_measure(&comparison.whole);
    assert_true(difference.mean == -1 && difference.verdict == VERDICT_UNDECIDED);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_interval_covers_the_true_mean_in_95_percent_of_runs),
        cmocka_unit_test(test_the_blocks_lose_no_batch_and_the_recent_ones_forget),
        cmocka_unit_test(test_batches_without_labels_make_no_blocks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
