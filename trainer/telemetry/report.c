#include "trainer/telemetry/report.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "pipeline/base/timestamp.h"
#include "trainer/tasks/deciles.h"
#include "trainer/telemetry/advice.h"
#include "trainer/telemetry/challenger_report.h"
#include "trainer/telemetry/class_report.h"
#include "trainer/telemetry/guard_events.h"
#include "trainer/telemetry/html.h"
#include "trainer/telemetry/stages.h"
#include "trainer/telemetry/summary.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

enum { MOST_SLICES = 50, MOST_CLASSES = 200, RELOAD_SECONDS = 30, METER_PIXELS = 200 };

static const char STYLE[] =
    ":root{color-scheme:light dark}"
    "body{font:15px/1.45 system-ui,sans-serif;max-width:1160px;margin:24px auto;padding:0 16px}"
    "h1{margin:0;font-size:26px;overflow-wrap:anywhere}h2{font-size:18px;margin:26px 0 8px}"
    "p{margin:6px 0}section{overflow-x:auto}"
    ".charts{display:grid;grid-template-columns:repeat(auto-fill,minmax(300px,1fr));gap:16px}"
    "figure{margin:18px 0 0}figcaption{font-weight:600}small{margin-left:6px}"
    "text{font-size:12px;fill:gray}text:not([text-anchor]){text-anchor:middle}.grid{stroke:#8884}"
    "polyline{fill:none;stroke:currentColor;stroke-width:1.8}circle{fill:currentColor}"
    ".c0{color:#2f7ed8}.c1{color:#e07b1a}.c2{color:#2a9d6a}.c3{color:#9a62c9}"
    ".c4{color:#d1495b}.c5{color:#888}"
    ".bar{display:flex;height:22px}.bar span{background:currentColor}.key b{margin-right:18px}"
    ".meter{height:12px;background:currentColor}"
    "table{border-collapse:collapse;font-variant-numeric:tabular-nums}"
    "td,th{padding:3px 14px;text-align:right;border-bottom:1px solid #8884}"
    "th:first-child{padding-left:0;text-align:left}tbody th{font-weight:400}";

static void write_heading(Bytes *page, const Learner *learner, JobStatus status)
{
    static const char *const STATUSES[] = {"Training", "Stopped", "Finished"};
    bytes_print(page, "<!doctype html><html lang=en><meta charset=utf-8>"
                      "<meta name=viewport content='width=device-width'>");
    if (status == JOB_STATUS_TRAINING)
        bytes_print(page, "<meta http-equiv=refresh content=%d>", RELOAD_SECONDS);
    bytes_print(page, "<title>");
    html_text(page, learner->settings->config->job.output);
    bytes_print(page, "</title><style>%s</style>\n<h1>", STYLE);
    html_text(page, learner->settings->config->job.output);
    bytes_print(page,
                "</h1><p>%s at step %" PRIu64 ", after %" PRIu64 " examples in %.1f %s: %s on ",
                STATUSES[status], learner->state->step, learner->state->examples,
                learner->state->seconds / (learner->state->seconds < 3600 ? 1 : 3600),
                learner->state->seconds < 3600 ? "s" : "h", learner->model->type);
    html_text(page, learner->devices.chosen->description);
    bytes_print(page, ". Written at %s.\n", timestamp_format(timestamp_now()).text);
    if (learner->state->synthetic)
        bytes_print(page, "<p><b>The training data are synthetic.</b>\n");
    if (learner->state->counters.bad)
        bytes_print(page,
                    "<p><b>Bad records skipped: %" PRIu64 ".</b> They are in rejects.jsonl.\n",
                    learner->state->counters.bad);
}

static void write_cell(Bytes *page, double value)
{
    bytes_print(page, "<td>");
    html_number(page, value);
}

/* `rows` maps each row's name to an object of metrics, and is freed. A metric that no row has gets
 * no column. */
static void write_table(Bytes *page, const char *title, json_t *rows)
{
    json_t *columns = json_object(), *row, *value;
    const char *name, *key;
    json_object_foreach (rows, name, row)
        json_object_foreach (row, key, value)
            if (json_is_number(value))
                json_object_set_new(columns, key, json_true());
    if (json_object_size(columns)) {
        bytes_print(page, "<section><h2>%s</h2><table><thead><tr><th>", title);
        json_object_foreach (columns, key, value) {
            bytes_print(page, "<th>");
            for (const char *letter = key; *letter; letter++)
                html_text(page, *letter == '_' ? " " : (char[]){*letter, '\0'});
        }
        bytes_print(page, "<tbody>");
        json_object_foreach (rows, name, row) {
            bytes_print(page, "\n<tr><th>");
            html_text(page, name);
            json_object_foreach (columns, key, value) {
                const json_t *cell = json_object_get(row, key);
                write_cell(page, json_is_number(cell) ? json_number_value(cell) : NAN);
            }
        }
        bytes_print(page, "</table></section>\n");
    }
    json_decref(columns);
    json_decref(rows);
}

static void add_results(json_t *rows, const char *name, json_t *results)
{
    json_t *labels = json_object_get(results, "labels"), *each;
    const char *label;
    const char *note = json_object_get(results, "synthetic") ? " (synthetic)" : "";
    char title[256];
    snprintf(title, sizeof title, "%s%s", name, note);
    if (results && !labels)
        json_object_set(rows, title, results);
    json_object_foreach (labels, label, each) {
        snprintf(title, sizeof title, "%s%s: %s", name, note, label);
        json_object_set_nocheck(rows, title, each);
    }
}

/* The metrics without a title are too many for one table. */
static void drop_unlogged(json_t *rows, const TrainingTask *task)
{
    const char *name;
    json_t *row;
    json_object_foreach (rows, name, row) {
        json_t *kept = json_copy(row);
        for (const MetricName *metric = task->metric_names; metric->key; metric++)
            if (!metric->title)
                json_object_del(kept, metric->key);
        json_object_set_new_nocheck(rows, name, kept);
    }
}

static void write_results(Bytes *page, const Learner *learner, const History *history)
{
    json_t *rows = json_object(), *training = summary_of_training(learner);
    add_results(rows, "training", training);
    add_results(rows, "dev", history->dev);
    add_results(rows, "test", history->test);
    drop_unlogged(rows, history->task);
    json_decref(training);
    write_table(page, "Results", rows);
}

/* The first classes' precision, recall and F1, their means, and the confusion matrix. */
static void write_classes(Bytes *page, const History *history)
{
    static const char *const MEANS[] = {"micro", "macro", "weighted"}, *const SCORES[] = {
                                                                           "precision", "recall",
                                                                           "f1"};
    const json_t *results = history_held_out(history);
    json_t *rows = json_object(), *classes = json_object_get(results, "classes"), *scores;
    const char *name;
    json_object_foreach (classes, name, scores)
        if (json_object_size(rows) < MOST_CLASSES)
            json_object_set(rows, name, scores);
    for (size_t i = 0; classes && i < COUNT_OF(MEANS); i++) {
        char key[32];
        scores = json_object();
        for (size_t j = 0; j < COUNT_OF(SCORES); j++) {
            snprintf(key, sizeof key, "%s_%s", MEANS[i], SCORES[j]);
            json_object_set(scores, SCORES[j], json_object_get(results, key));
        }
        snprintf(key, sizeof key, "(%s average)", MEANS[i]);
        json_object_set_new(rows, key, scores);
    }
    write_table(page, history->test ? "Classes on test" : "Classes on dev", rows);
    class_report_write_confusion(page, results, history_held_out_name(history));
}

/* The actual rate of each tenth of the examples, against what was predicted for them. */
static void write_calibration(Bytes *page, const char *data, const json_t *deciles, double ratio)
{
    Curve actual = {0}, ideal = {0};
    const json_t *group;
    for (size_t i = 0; i < CURVE_POINTS && (group = json_array_get(deciles, i)); i++) {
        double predicted = metric_value(group, "predicted"), rate = metric_value(group, "actual");
        if (!isfinite(predicted + rate))
            continue;
        actual.points[actual.count++] = (Point){predicted, rate, 1};
        ideal.points[ideal.count++] = (Point){predicted, predicted, 1};
    }
    char title[64], x_label[96] = "predicted rate, by decile";
    snprintf(title, sizeof title, "Calibration on %s", data);
    if (isfinite(ratio))
        snprintf(x_label, sizeof x_label, "predicted rate, by decile; predicted/actual %.3f",
                 ratio);
    html_chart(page, (Chart){title, x_label, true, {{"actual", &actual}, {"ideal", &ideal}}});
}

static void write_calibrations(Bytes *page, const History *history, const MetricAccumulator *totals)
{
    bytes_print(page, "<div class=charts>");
    json_t *deciles = deciles_of_accumulator(totals);
    write_calibration(page, "training", deciles, metrics_of_accumulator(totals, NULL).calibration);
    json_decref(deciles);
    write_calibration(page, "dev", json_object_get(history->dev, "deciles"),
                      metric_value(history->dev, "calibration"));
    write_calibration(page, "test", json_object_get(history->test, "deciles"),
                      metric_value(history->test, "calibration"));
    bytes_print(page, "</div>\n");
}

static void write_charts(Bytes *page, const Learner *learner, const History *history)
{
    const Schema *schema = &learner->model->schema;
    if (schema->labels > 1) {
        bytes_print(page, "<p>The charts, the slices and the importance are of the label <b>");
        html_text(page, schema_label_field(schema, 0)->name);
        bytes_print(page, "</b>.\n");
    }
    const TrainingTask *task = history->task;
    const char *score = training_task_metric(task, task->running_metric)->heading;
    bytes_print(page, "<div class=charts>");
    html_chart(page, (Chart){"Loss",
                             "step",
                             false,
                             {{"training", &history->loss}, {"dev", &history->dev_loss}}});
    html_chart(page, (Chart){score,
                             "step",
                             false,
                             {{"training", &history->score}, {"dev", &history->dev_score}}});
    if (task->dev_metric)
        html_chart(page, (Chart){training_task_metric(task, task->dev_metric)->heading,
                                 "step",
                                 false,
                                 {{0}, {"dev", &history->dev_metric}}});
    html_chart(page, (Chart){task->counts_tokens ? "Tokens a second" : "Rows a second",
                             "step",
                             true,
                             {{NULL, &history->speed}}});
    bytes_print(page, "</div>\n");
    if (training_task_metric(task, "calibration"))
        write_calibrations(page, history, learner->state->totals);
}

/* A job that overfits needs fewer steps, and not faster ones, so it gets no advice on speed. */
static void write_time(Bytes *page, const Learner *learner, bool overfits)
{
    double total = 0;
    Phase longest = 0;
    for (Phase phase = 0; phase < PHASES; phase++) {
        total += learner->profile.seconds[phase];
        longest =
            learner->profile.seconds[phase] > learner->profile.seconds[longest] ? phase : longest;
    }
    if (!(total > 0))
        return;
    bytes_print(page, "<h2>The trainer's time in this run</h2><div class=bar>");
    for (Phase phase = 0; phase < PHASES; phase++)
        bytes_print(page, "<span class=c%u style='flex:%.4f'></span>", phase,
                    learner->profile.seconds[phase] / total);
    bytes_print(page, "</div><p class=key>");
    for (Phase phase = 0; phase < PHASES; phase++)
        bytes_print(page, "<b class=c%u>%s %.0f%%</b> ", phase, PHASE_NAMES[phase],
                    100 * learner->profile.seconds[phase] / total);
    if (!overfits)
        bytes_print(page, "<p>%s\n", advice_for_phase(learner, longest));
}

static void write_stages(Bytes *page)
{
    json_t *stages = stages_describe();
    double share;
    const char *busiest = stages_busiest_ordered(stages, &share);
    if (share > 0)
        bytes_print(page,
                    "<p>Of the stages that take the batches in order, <b>%s</b> is the busiest, "
                    "with %.0f%% of the CPU time. So more cores can make the job up to %.1f times "
                    "as fast as on one core.\n",
                    busiest, 100 * share, 1 / share);
    write_table(page, "CPU time by stage", stages);
}

static void write_processes(Bytes *page, const ProcessStats *processes)
{
    write_table(page, "Processes, in this run", process_stats_describe(processes));
    bytes_print(page, "<p>The slowest is <b>");
    html_text(page, process_stats_slowest(processes));
    bytes_print(page, "</b>, which %s.\n",
                processes->is_paced_by_slowest ? "waits least for the others"
                                               : "has trained the fewest examples");
}

static void write_fields(Bytes *page, const Learner *learner)
{
    const FeatureStats *stats = &learner->feature_stats;
    json_t *rows = json_object();
    for (size_t i = 0; stats->features && i < learner->model->spec.count; i++) {
        const FeatureCounts *counts = &stats->features[i];
        bool has_ids = counts->values > 0;
        json_object_set_new_nocheck(
            rows, learner->model->spec.features[i].name,
            json_pack("{so so so so}", "missing, %",
                      json_measure(round(1000 * (1 - counts->rows / stats->rows)) / 10 + 0.0),
                      "values a row", json_measure(has_ids ? counts->values / stats->rows : NAN),
                      "distinct in a batch",
                      json_measure(has_ids ? round(counts->distinct / stats->batches) : NAN),
                      "unseen before, %",
                      json_measure(learner->pass.remote
                                       ? NAN
                                       : round(1000 * counts->unseen / counts->values) / 10)));
    }
    write_table(page, "Fields, in recent batches", rows);
}

/* The evaluator lists the largest first. */
static void write_slices(Bytes *page, const History *history)
{
    const json_t *latest = history_held_out(history);
    json_t *rows = json_object(), *slice;
    for (size_t i = 0;
         i < MOST_SLICES && (slice = json_array_get(json_object_get(latest, "slices"), i)); i++) {
        const json_t *value = json_object_get(slice, "value");
        char *name = json_is_null(value) ? string_copy("(missing)") : json_copy_text(value);
        json_object_set_nocheck(rows, name, slice);
        free(name);
    }
    write_table(page, history->test ? "Slices of test" : "Slices of dev", rows);
}

/* The evaluator lists the most important field first. */
static void write_importance(Bytes *page, const Learner *learner, const History *history)
{
    const json_t *results = history_held_out(history), *entry;
    const json_t *fields = json_object_get(results, "importance");
    if (!fields) {
        if (results && model_has_sparse_features(learner->model))
            bytes_print(page, "<p>To rank the fields by importance here, set "
                              "<code>eval.importance = true</code>.\n");
        return;
    }
    bytes_print(page,
                "<section><h2>Importance on %s</h2><p>The loss that is added when a field is "
                "missing from every example.<table><thead><tr><th><th>added loss<th><tbody>",
                history_held_out_name(history));
    double most = metric_value(json_array_get(fields, 0), "added_loss");
    size_t i;
    json_array_foreach(fields, i, entry)
    {
        double added = metric_value(entry, "added_loss");
        bytes_print(page, "\n<tr><th>");
        html_text(page, json_get_string(entry, "field"));
        write_cell(page, added);
        bytes_print(page, "<td><div class='meter c0' style='width:%.0fpx'></div>",
                    added > 0 ? METER_PIXELS * added / most : 0);
    }
    bytes_print(page, "</table></section>\n");
}

/* Replaces report.html without fsync, so that training does not wait for the disk. */
static bool write_page(const char *folder, const Bytes *page, Error *error)
{
    Path draft = path_join(folder, ".report.html");
    int file = file_begin(draft.text, error);
    bool written = file >= 0 && file_write_at(file, draft.text, page->data, page->size, 0, error);
    if (file >= 0)
        close(file);
    return written && file_move(draft.text, path_join(folder, "report.html").text, error);
}

void report_write(const Learner *learner, const History *history, const ProcessStats *processes,
                  JobStatus status)
{
    Bytes page = {0};
    write_heading(&page, learner, status);
    guard_events_append_report(&page, learner->settings, &learner->state->guard);
    bool overfits = advice_write_quality(&page, learner, history);
    write_results(&page, learner, history);
    write_charts(&page, learner, history);
    write_classes(&page, history);
    challenger_report_write(&page, learner->challengers);
    write_time(&page, learner, overfits);
    write_stages(&page);
    if (processes)
        write_processes(&page, processes);
    if (learner->settings->config->data.clicks.count)
        write_table(&page, "The join",
                    json_pack("{so}", "events", counters_describe_join(&learner->state->counters)));
    write_slices(&page, history);
    write_importance(&page, learner, history);
    write_fields(&page, learner);
    Error error;
    if (!write_page(learner->settings->config->job.output, &page, &error))
        log_once("warning: %s", error.message);
    bytes_free(&page);
}
