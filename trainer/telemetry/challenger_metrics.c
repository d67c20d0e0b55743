#include "trainer/telemetry/challenger_metrics.h"

#include "pipeline/base/log.h"
#include "pipeline/base/timestamp.h"
#include "trainer/serve/http.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

const char *const VERDICT_NAMES[] = {"undecided", "better", "worse"};

static json_t *describe_difference(const LossBlocks *blocks)
{
    Difference difference = comparison_measure(blocks);
    return json_pack("{so so s[oo] ss so}", "compared_examples",
                     json_count((uint64_t)difference.examples), "difference",
                     json_measure(difference.mean), "interval", json_measure(difference.low),
                     json_measure(difference.high), "verdict", VERDICT_NAMES[difference.verdict],
                     "champion_loss", json_measure(difference.champion));
}

static json_t *describe(const Challenger *challenger)
{
    if (challenger->is_stopped)
        return json_pack("{sn sn ss so}", "loss", "difference", "verdict", "diverged",
                         "diverged_at", json_count(challenger->diverged_at));
    const Learner *learner = &challenger->learner;
    json_t *each[MOST_LABELS] = {0};
    for (size_t i = 0; i < learner->model->outputs; i++) {
        each[i] = learner_describe_output(learner, i);
        json_object_update_new(each[i], describe_difference(&challenger->comparisons[i].whole));
        json_object_set_new(each[i], "recent",
                            describe_difference(&challenger->comparisons[i].recent));
    }
    json_t *described = metrics_by_label(&learner->model->schema, each);
    json_object_update_new(described, json_pack("{ss so so}", "type", learner->model->type,
                                                "first_step", json_count(learner->first_step),
                                                "ids", json_count(challenger->state.counters.ids)));
    json_object_update(described, challenger->held_out);
    return described;
}

static void append_difference(Bytes *line, const LossBlocks *blocks)
{
    Difference difference = comparison_measure(blocks);
    bytes_print(line, "%+.3g", difference.mean);
    if (!isnan(difference.low))
        bytes_print(line, " [%+.3g, %+.3g]", difference.low, difference.high);
    bytes_print(line, " %s", VERDICT_NAMES[difference.verdict]);
}

static void print_line(const Challenger *challenger, const json_t *described)
{
    const char *metric = challenger->settings.task->running_metric;
    Bytes line = {0};
    bytes_print(&line, "loss ");
    metric_append(&line, metric_value(described, "loss"), 4);
    bytes_print(&line, "  %s ", metric);
    metric_append(&line, metric_value(described, metric), 4);
    bytes_print(&line, "  difference ");
    append_difference(&line, &challenger->comparisons->whole);
    bytes_print(&line, " (recent ");
    append_difference(&line, &challenger->comparisons->recent);
    log_info("challenger %s: %s)", challenger->name, line.data);
    bytes_free(&line);
}

bool challenger_metrics_log(const Challengers *challengers, JsonlLog *log, Error *error)
{
    for (size_t i = 0; i < challengers_count(challengers); i++) {
        const Challenger *challenger = challengers->items[i];
        const TrainState *state = challengers->champion->state;
        if (state->epoch > 1)
            log_once("warning: later epochs repeat records, so the challengers' differences now "
                     "favour the model that memorises the most");
        json_t *event = json_pack("{so ss ss ss ss}", "step", json_count(state->step), "event",
                                  "challenger", "time", timestamp_format(timestamp_now()).text,
                                  "name", challenger->name, "champion", challengers->champion_name);
        json_object_update_new(event, describe(challenger));
        if (!challenger->is_stopped)
            print_line(challenger, event);
        if (!jsonl_log_append_json(log, event, error))
            return false;
    }
    return true;
}

void challenger_metrics_summarise(const Challengers *challengers, json_t *summary)
{
    if (!challengers)
        return;
    json_t *all = json_object();
    for (size_t i = 0; i < challengers->count; i++)
        json_object_set_new(all, challengers->items[i]->name, describe(challengers->items[i]));
    json_object_set_new(summary, "challengers", all);
}

enum { GAUGES = 10 };

static void read_gauges(const Challenger *challenger, double values[GAUGES])
{
    Difference whole = comparison_measure(&challenger->comparisons->whole),
               recent = comparison_measure(&challenger->comparisons->recent);
    Metrics own = metrics_of_accumulator(challenger->state.totals, NULL);
    const double gauges[GAUGES] = {challenger->is_stopped,
                                   own.loss,
                                   own.auc,
                                   whole.examples,
                                   whole.mean,
                                   whole.low,
                                   whole.high,
                                   recent.mean,
                                   recent.low,
                                   recent.high};
    for (size_t i = 0; i < GAUGES; i++)
        values[i] = i && challenger->is_stopped ? NAN : gauges[i];
}

void challenger_metrics_expose(const Challengers *challengers, Bytes *page)
{
    static const char *const FAMILIES[GAUGES][2] = {
        {"challenger_diverged", "1 if the challenger has diverged, and is stopped."},
        {"challenger_loss", "The challenger's progressive loss since it started."},
        {"challenger_auc", "The challenger's progressive AUC since it started."},
        {"challenger_compared_examples", "Examples in the comparison with the champion."},
        {"challenger_difference",
         "The challenger's loss minus the champion's, on the same examples."},
        {"challenger_difference_low", "The lower end of that difference's 95% interval."},
        {"challenger_difference_high", "The upper end of that difference's 95% interval."},
        {"challenger_recent_difference",
         "The difference over the last challenger.window examples."},
        {"challenger_recent_difference_low", "The lower end of the recent 95% interval."},
        {"challenger_recent_difference_high", "The upper end of the recent 95% interval."}};
    double values[MOST_CHALLENGERS][GAUGES];
    for (size_t i = 0; i < challengers_count(challengers); i++)
        read_gauges(challengers->items[i], values[i]);
    for (size_t gauge = 0; challengers && gauge < GAUGES; gauge++) {
        const char *family = FAMILIES[gauge][0];
        prometheus_describe(page, family, FAMILIES[gauge][1]);
        for (size_t i = 0; i < challengers->count; i++)
            prometheus_sample(page, family, "challenger", challengers->items[i]->name,
                              values[i][gauge]);
    }
}
