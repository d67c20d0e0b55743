#include "trainer/guard/cusum.h"

#include <math.h>
#include <stddef.h>

/* A score of THRESHOLD is reached by chance in about one of e^THRESHOLD excursions. One block moves
 * a score by at most a quarter of that, so a shorter burst never trips. */
static const double THRESHOLD = 20, MOST_PER_BLOCK = 5;

enum {
    WARM_UP_BLOCKS = 8,
    BASELINE_BLOCKS = 32,
    DISPERSION_BLOCKS = 64,
    LONGEST_EXCURSION = 24, /* blocks; a change that has not tripped by then is the new baseline */
    MARGIN = 1024           /* records by which a change may precede its excursion */
};

/* A rare label needs longer spans, which are given as expected numbers of positives. */
enum { BASELINE_EVENTS = 1000, EXCURSION_EVENTS = 500, MARGIN_EVENTS = 40 };
enum { LONGEST_RARE_EXCURSION = 2048, LONGEST_MARGIN = 1 << 16 };

/* The boundaries. */
static const double ODDS_FACTORS[MOST_TESTS] = {1.6, 1 / 1.7, 1 / 4.0};
static const double PRESENT_FACTOR = 0.6, KNOWN_FACTOR = 0.4, SMALLEST_SHARE = 0.04;
static const double CALIBRATION_SHIFT = 0.7, SQUARED_ERROR_FACTOR = 2;
static const double LEAST_LOSS_FACTOR = 1.07, MOST_LOSS_FACTOR = 1.2, LEAST_LOSS_RISE = 0.06;
static const double TARGET_FACTOR = 0.4, LEAST_DEVIATIONS = 0.1, MOST_DEVIATIONS = 0.4;

static bool is_share(SignalKind kind)
{
    return kind == SIGNAL_LABEL_RATE || kind == SIGNAL_PRESENT || kind == SIGNAL_KNOWN;
}

/* The direction in which a change is harmful, or 0 for both. */
static double harmful_direction(SignalKind kind)
{
    if (kind == SIGNAL_PRESENT || kind == SIGNAL_KNOWN)
        return -1;
    return kind == SIGNAL_LOG_LOSS || kind == SIGNAL_SQUARED_ERROR;
}

static size_t count_tests(SignalKind kind)
{
    if (kind == SIGNAL_LABEL_RATE)
        return MOST_TESTS;
    return harmful_direction(kind) != 0 ? 1 : 2;
}

/* Never 0 or 1. */
static double share_of(const Baseline *baseline)
{
    return (fmin(baseline->mean, 1) * baseline->count + 0.5) / (baseline->count + 1);
}

static double variance_of(const Baseline *baseline, SignalKind kind)
{
    double share = share_of(baseline);
    if (is_share(kind))
        return share * (1 - share);
    return fmax(baseline->variance, 1e-12 * baseline->mean * baseline->mean + 1e-100);
}

/* For independent records, the dispersion of runs is often estimated a half too high. */
static double dispersion_of(const Baseline *baseline)
{
    return fmax(1, fmax(baseline->dispersions[0], baseline->dispersions[1] - 0.5));
}

/* The records in which so many of the rarer outcome are expected, or 0 for other signals. */
static double records_for(const Baseline *baseline, SignalKind kind, double events)
{
    return kind == SIGNAL_LABEL_RATE ? events / variance_of(baseline, kind) : 0;
}

static double find_boundary(const Baseline *baseline, SignalKind kind, size_t test)
{
    double mean = baseline->mean, share = share_of(baseline), sign = test ? -1 : 1;
    double deviation = sqrt(variance_of(baseline, kind)), odds = share / (1 - share);
    switch (kind) {
    case SIGNAL_LABEL_RATE: return 1 - 1 / (1 + odds * ODDS_FACTORS[test]);
    case SIGNAL_PRESENT: return share * PRESENT_FACTOR;
    case SIGNAL_KNOWN: return share * KNOWN_FACTOR;
    case SIGNAL_CALIBRATION: /* an error that returns to zero is no change for the worse */
        return sign * (fmax(sign * mean, 0) + CALIBRATION_SHIFT);
    case SIGNAL_LOG_LOSS: /* halfway to the loss of a model that knows only the rate */
        return fmax(mean + fmax(log(LEAST_LOSS_FACTOR), fmin(-mean / 2, log(MOST_LOSS_FACTOR))),
                    log(exp(mean) + LEAST_LOSS_RISE));
    case SIGNAL_SQUARED_ERROR: return mean + log(SQUARED_ERROR_FACTOR);
    case SIGNAL_TARGET_MEAN: break;
    }
    double shift = fmin(TARGET_FACTOR * fabs(mean), MOST_DEVIATIONS * deviation);
    return mean + sign * fmax(shift, LEAST_DEVIATIONS * deviation);
}

static double logit(double share)
{
    return log(share / (1 - share));
}

/* Where the loss is read seldom, one reading stands for two blocks or more. The model would learn a
 * fault before four such readings. */
static double most_per_block(SignalKind kind, Block block)
{
    bool is_long = kind >= SIGNAL_CALIBRATION && block.count >= 2 * BLOCK_RECORDS;
    return is_long ? 2 * MOST_PER_BLOCK : MOST_PER_BLOCK;
}

/* The log-likelihood ratio of a mean twice as far from the baseline as the boundary is. It is
 * smaller while the baseline itself rests on few records. */
static double weigh_block(const Excursion *excursion, SignalKind kind, size_t test, Block block)
{
    const Baseline *baseline = &excursion->baseline;
    bool is_too_rare = harmful_direction(kind) < 0 && baseline->mean < SMALLEST_SHARE;
    if (baseline->blocks < WARM_UP_BLOCKS || is_too_rare)
        return -MOST_PER_BLOCK;
    double boundary = find_boundary(baseline, kind, test);
    double slope = is_share(kind) ? logit(boundary) - logit(share_of(baseline))
                                  : (boundary - baseline->mean) / variance_of(baseline, kind);
    double ratio = 2 * slope * (block.sum - boundary * block.count);
    double doubt = 1 + fmin(excursion->count / baseline->count, 1);
    return fmax(-MOST_PER_BLOCK,
                fmin(ratio / (dispersion_of(baseline) * doubt), most_per_block(kind, block)));
}

static bool has_lasted_too_long(const Excursion *excursion, SignalKind kind)
{
    if (excursion->blocks >= LONGEST_RARE_EXCURSION)
        return true;
    return excursion->blocks >= LONGEST_EXCURSION &&
           excursion->count >= records_for(&excursion->baseline, kind, EXCURSION_EVENTS);
}

/* A change in the harmless direction, such as the falling loss of a new model, is not counted, and
 * the others count twice. An outlier is limited, so that a fault does not hide the next one. */
static void learn_dispersion(Signal *signal, SignalKind kind, Block block)
{
    Baseline *baseline = &signal->baseline;
    double residual = (block.sum / block.count - baseline->mean) /
                      sqrt(variance_of(baseline, kind) * (1 / block.count + 1 / baseline->count));
    double limit = baseline->blocks < WARM_UP_BLOCKS ? INFINITY : 4 * sqrt(dispersion_of(baseline));
    residual = fmax(-limit, fmin(residual, limit));

    /* This average of independent residuals has a seventh of their variance. */
    signal->smoothed_residual += (residual - signal->smoothed_residual) / 4;
    double residuals[2] = {residual, sqrt(7) * signal->smoothed_residual};
    double direction = harmful_direction(kind);
    for (size_t i = 0; i < 2; i++) {
        double square = residuals[i] * residuals[i];
        if (direction != 0)
            square = direction * residuals[i] > 0 ? 2 * square : 0;
        baseline->dispersions[i] +=
            (square - baseline->dispersions[i]) / fmin(baseline->blocks, DISPERSION_BLOCKS);
    }
}

static void learn_baseline(Signal *signal, SignalKind kind, Block block)
{
    Baseline *baseline = &signal->baseline;
    if (baseline->count > 0)
        learn_dispersion(signal, kind, block);
    double longest =
        fmax(BASELINE_BLOCKS * block.count, records_for(baseline, kind, BASELINE_EVENTS));
    baseline->count = fmin(baseline->count, longest) + block.count;
    baseline->blocks++;
    double mean = block.sum / block.count, weight = block.count / baseline->count;
    baseline->mean += weight * (mean - baseline->mean);
    baseline->variance += weight * (block.squares / block.count - mean * mean - baseline->variance);
}

void signal_add(Signal *signal, SignalKind kind, Block block, uint64_t position, bool is_frozen)
{
    if (!(block.count > 0) || !isfinite(block.sum) || !isfinite(block.squares))
        return;
    signal->recent += (block.sum / block.count - signal->recent) * 0.75;
    for (size_t test = 0; test < count_tests(kind); test++) {
        Excursion *excursion = &signal->excursions[test];
        if (excursion->score == 0 || (!is_frozen && has_lasted_too_long(excursion, kind) &&
                                      weigh_block(excursion, kind, test, block) < MOST_PER_BLOCK))
            *excursion = (Excursion){.baseline = signal->baseline, .since = position};
        if (is_frozen)
            excursion->count = 0;
        double score = excursion->score + weigh_block(excursion, kind, test, block);
        excursion->score = fmax(0, fmin(score, THRESHOLD));
        excursion->count += block.count;
        excursion->blocks++;
    }
    double level = signal_level(signal);
    if (level == 0 || level == 1)
        signal->is_out = level == 1;
    if (!is_frozen)
        learn_baseline(signal, kind, block);
}

const Excursion *signal_worst(const Signal *signal)
{
    const Excursion *worst = signal->excursions;
    for (size_t test = 1; test < MOST_TESTS; test++)
        if (signal->excursions[test].score > worst->score)
            worst = &signal->excursions[test];
    return worst;
}

double signal_level(const Signal *signal)
{
    return signal_worst(signal)->score / THRESHOLD;
}

void signal_freeze(Signal *signal)
{
    if (signal_level(signal) > 0)
        signal->baseline = signal_worst(signal)->baseline;
}

void signal_clear(Signal *signal)
{
    *signal = (Signal){.baseline = signal->baseline};
}

uint64_t signal_sound_until(const Signal *signal, SignalKind kind, uint64_t position)
{
    if (signal->baseline.blocks < WARM_UP_BLOCKS)
        return UINT64_MAX;
    for (size_t test = 0; test < MOST_TESTS; test++)
        if (signal->excursions[test].score > 0 && signal->excursions[test].since < position)
            position = signal->excursions[test].since;
    double rare = records_for(&signal_worst(signal)->baseline, kind, MARGIN_EVENTS);
    uint64_t margin = (uint64_t)fmax(MARGIN, fmin(rare, LONGEST_MARGIN));
    return position > margin ? position - margin : 0;
}
