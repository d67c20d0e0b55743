#include "trainer/telemetry/progress.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "pipeline/base/timestamp.h"

#include <inttypes.h>
#include <math.h>

enum { BAR_CELLS = 10, RECENT_EXAMPLES = 4096 };

/* A trainer that spends more of its time than this on getting batches is held back by reading. */
static const double STARVED_FROM = 0.2;

typedef struct Stretch {
    Metrics running, recent;
    double speed, token_speed, rate, fill, waiting;
} Stretch;

static double time_for_batches(const Job *job)
{
    return job->spent[PHASE_READING] + job->spent[PHASE_WAITING];
}

void milestone_set(Milestone *milestone, const Job *job)
{
    milestone->accumulator = *job->totals;
    milestone->step = job->step;
    milestone->examples = job->examples;
    milestone->tokens = job->tokens;
    milestone->time = clock_seconds();
    milestone->seconds = job->seconds;
    milestone->waited = time_for_batches(job);
}

Metrics recent_measure(Recent *recent, const Job *job)
{
    if (job->examples - recent->newer.examples >= RECENT_EXAMPLES) {
        recent->older = recent->newer;
        milestone_set(&recent->newer, job);
    }
    return metrics_of_accumulator(job->totals, &recent->older.accumulator);
}

/* The rate shown is that of the weights which do most of the model's work. */
static Stretch measure(const Job *job, const Milestone *since)
{
    double seconds = MAXIMUM(clock_seconds() - since->time, 1e-9);
    return (Stretch){
        metrics_of_accumulator(job->totals, NULL),
        metrics_of_accumulator(job->totals, &since->accumulator),
        (double)(job->examples - since->examples) / seconds,
        (double)(job->tokens - since->tokens) / seconds,
        optimizer_rate(&job->optimizer,
                       job->model->towers->depth || job->model->text ? KIND_DENSE : KIND_WIDE,
                       job->step - (job->step > 0)),
        loader_fill(job->loader),
        (time_for_batches(job) - since->waited) / seconds};
}

static const char *limit_of(const Stretch *stretch)
{
    return stretch->waiting > STARVED_FROM ? "reading" : "training";
}

static void append_speed(Bytes *line, const Job *job, const Stretch *stretch)
{
    double speed = job->model->text ? stretch->token_speed : stretch->speed;
    if (speed >= 1e6)
        bytes_print(line, "%.2fM", speed / 1e6);
    else
        bytes_print(line, speed >= 1e4 ? "%.0fk" : "%.0f", speed >= 1e4 ? speed / 1e3 : speed);
    bytes_print(line, job->model->text ? " tokens/s" : " rows/s");
}

/* Kept within 100 columns; what matters most comes first, in case the terminal has fewer. */
void progress_draw(const Job *job, const Milestone *since)
{
    Stretch stretch = measure(job, since);
    Bytes line = {0};
    if (isnan(job->progress)) {
        bytes_print(&line, "step %" PRIu64, job->step);
    } else {
        for (int i = 0; i < BAR_CELLS; i++)
            bytes_print(&line, "%s%c", i ? "" : "[",
                        i < (int)(job->progress * BAR_CELLS) ? '#' : '.');
        bytes_print(&line, "] %.0f%%", 100 * job->progress);
    }
    bytes_print(&line, " epoch %" PRIu64 " loss %.4f %s %.4f ", job->epoch, stretch.recent.loss,
                job->model->text ? "accuracy" : "auc",
                job->model->text ? stretch.recent.accuracy : stretch.recent.auc);
    append_speed(&line, job, &stretch);
    bytes_print(&line, " ring %.0f%% limit: %s lr %.2g", 100 * stretch.fill, limit_of(&stretch),
                stretch.rate);
    log_status(line.data);
    bytes_free(&line);
}

static void print_line(const Job *job, const Stretch *stretch)
{
    Bytes line = {0};
    bytes_print(&line, "step %" PRIu64 "  epoch %" PRIu64 "/%" PRIu64, job->step, job->epoch,
                job->config->train.epochs);
    if (!isnan(job->progress))
        bytes_print(&line, "  %.0f%%", 100 * job->progress);
    if (job->model->text)
        bytes_print(&line, "  loss %.4f  accuracy %.4f  lr %.3g  ", stretch->recent.loss,
                    stretch->recent.accuracy, stretch->rate);
    else
        bytes_print(&line,
                    "  loss %.4f (recent %.4f)  auc %.4f (recent %.4f)  accuracy %.4f  "
                    "predicted/actual %.3f  lr %.3g  ",
                    stretch->running.loss, stretch->recent.loss, stretch->running.auc,
                    stretch->recent.auc, stretch->running.accuracy, stretch->running.calibration,
                    stretch->rate);
    append_speed(&line, job, stretch);
    log_info("%s  ring %.0f%%  limit: %s%s", line.data, 100 * stretch->fill, limit_of(stretch),
             job->synthetic ? "  (synthetic)" : "");
    bytes_free(&line);
}

bool progress_log(Job *job, const Milestone *since, Error *error)
{
    if (job->step == since->step)
        return true;
    Stretch stretch = measure(job, since);
    if (!log_terminal_width())
        print_line(job, &stretch);
    json_t *event = json_pack("{so ss ss so so}", "step", json_count(job->step), "event", "train",
                              "time", timestamp_format(timestamp_now()).text, "epoch",
                              json_count(job->epoch), "examples", json_count(job->examples));
    json_object_update_new(event, job_metrics(job, stretch.running));
    json_object_update_new(
        event, json_pack("{so so so so so ss so}", "recent", job_metrics(job, stretch.recent),
                         "progress", json_measure(job->progress), "learning_rate",
                         json_measure(stretch.rate), "examples_per_second",
                         json_measure(stretch.speed), "ring_fill", json_measure(stretch.fill),
                         "limit", limit_of(&stretch), "ids", json_count(job->counters.ids)));
    if (job->model->text)
        json_object_set_new(event, "tokens_per_second", json_measure(stretch.token_speed));
    if (job->synthetic)
        json_object_set_new(event, "synthetic", json_true());
    return jsonl_log_append_json(&job->metrics, event, error);
}
