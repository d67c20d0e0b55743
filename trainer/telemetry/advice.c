#include "trainer/telemetry/advice.h"

#include <math.h>

/* Dev's loss must have risen by the first of these factors from its lowest. Where there is only one
 * evaluation, its loss must exceed the recent training loss by the second. */
static const double OVERFIT_RISE = 1.01, OVERFIT_GAP = 1.1;

/* Predictions are called miscalibrated if their sum is off by this share, and by this many standard
 * deviations of the number of positives. */
static const double CALIBRATION_TOLERANCE = 0.05, CALIBRATION_DEVIATIONS = 3;

static bool write_rising_dev_loss(Bytes *page, const Learner *learner, const Curve *dev)
{
    const Point *last = &dev->points[dev->count - 1], *lowest = last;
    for (const Point *point = dev->points; point < last; point++)
        if (point->y < lowest->y)
            lowest = point;
    if (last->y <= lowest->y * OVERFIT_RISE)
        return false;
    bytes_print(page,
                "<p><b>The model overfits.</b> The loss on dev was lowest at step %.0f, at %.4g, "
                "and has risen to %.4g. ",
                lowest->x, lowest->y, last->y);
    if (learner->settings->keeps_best)
        bytes_print(page, "<code>model/</code> is the best checkpoint on dev. Fewer "
                          "<code>train.epochs</code> would save time. ");
    else
        bytes_print(page, "Set <code>train.patience</code> to stop early and keep the best "
                          "checkpoint, or lower <code>train.epochs</code>. ");
    return true;
}

static bool write_loss_gap(Bytes *page, const History *history)
{
    if (!history->loss.count)
        return false;
    double training = history->loss.points[history->loss.count - 1].y;
    double held_out = metric_value(history_held_out(history), "loss");
    if (!(held_out > training * OVERFIT_GAP))
        return false;
    bytes_print(
        page,
        "<p><b>The model probably overfits.</b> Its loss is %.4g on %s, and %.4g in recent "
        "training. Lower <code>train.epochs</code>, or set <code>train.patience</code> with "
        "a dev set to stop early. ",
        held_out, history_held_out_name(history), training);
    return true;
}

/* In the first epoch each record is scored before it is learned, so a rising loss is drift. */
static bool write_overfitting(Bytes *page, const Learner *learner, const History *history)
{
    if (learner->settings->config->train.epochs < 2 || learner->state->epoch < 2)
        return false;
    bool overfits = history->dev_loss.count > 1
                        ? write_rising_dev_loss(page, learner, &history->dev_loss)
                        : write_loss_gap(page, history);
    if (!overfits)
        return false;
    bytes_print(page, "More data, a smaller model or a lower learning rate would also help.%s\n",
                learner->settings->task->tunables
                    ? " <code>pipeline tune</code> searches these settings."
                    : "");
    return true;
}

static void write_miscalibration(Bytes *page, const History *history)
{
    const json_t *results = history_held_out(history), *group;
    double positives = 0, error = metric_value(results, "calibration") - 1;
    size_t i;
    json_array_foreach(json_object_get(results, "deciles"), i, group) positives +=
        metric_value(group, "weight") * metric_value(group, "actual");
    if (fabs(error) > CALIBRATION_TOLERANCE &&
        fabs(error) * sqrt(positives) > CALIBRATION_DEVIATIONS)
        bytes_print(
            page,
            "<p><b>The predictions on %s are %.0f%% too %s in total.</b> That matters where "
            "a probability is used as a number, as in a bid. Check whether the label's rate "
            "differs from that of the last training records. If it does, train on records "
            "that are newer, or shuffled. If not, lower the learning rate.\n",
            history_held_out_name(history), 100 * fabs(error), error > 0 ? "high" : "low");
}

bool advice_write_quality(Bytes *page, const Learner *learner, const History *history)
{
    bool overfits = write_overfitting(page, learner, history);
    write_miscalibration(page, history);
    return overfits;
}

const char *advice_for_phase(const Learner *learner, Phase phase)
{
    static const char *const ADVICE[PHASES] = {
        [PHASE_READING] =
            "The training thread is decoding input. More cores would help, or a cheaper "
            "format: see <code>pipeline convert</code>.",
        [PHASE_WAITING] = "The input does not keep up, which is normal for a stream that has been "
                          "caught up with. Otherwise look at the disk, the pipe command or the "
                          "brokers, and give several compressed files in place of one.",
        [PHASE_TABLE] = "Looking up ids takes the longest. Fewer crosses would help, or a higher "
                        "<code>table.admit_after</code>.",
        [PHASE_ARITHMETIC] = "The model is the limit. A GPU or more cores would help, or a smaller "
                             "model, or larger batches.",
        [PHASE_COMMUNICATING] = "The trainer waits for other processes. Larger batches would help, "
                                "or an asynchronous <code>dist.mode</code>.",
        [PHASE_UPKEEP] = "Saving and evaluating take the longest. Raise "
                         "<code>train.save_every</code> and <code>train.eval_every</code>."};
    if (phase == PHASE_ARITHMETIC && !learner->devices.chosen->is_host)
        return "The GPU is the limit. Try larger batches, and a lower "
               "<code>train.precision</code>.";
    return ADVICE[phase];
}
