/* The training loop: take a step, and see what is due. Of several processes, only the leader runs
 * it. */
#include "trainer/loop/job.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "pipeline/base/signals.h"
#include "trainer/checkpoint/checkpoint.h"
#include "trainer/checkpoint/publisher.h"
#include "trainer/distributed/process_group.h"
#include "trainer/telemetry/history.h"
#include "trainer/telemetry/monitor.h"
#include "trainer/telemetry/progress.h"
#include "trainer/telemetry/report.h"

#include <inttypes.h>

#include <stdlib.h>

/* Reading the tally waits for the device, so that is done seldom. Every save does it first. */
static const Interval CHECK_EVERY = {.seconds = 0.25}, REPORT_EVERY = {.seconds = 10};

enum { FEWEST_TO_JUDGE = 100 };

typedef struct Timer {
    Interval interval;
    uint64_t step;
    double time;
} Timer;

typedef struct Loop {
    Timer check, report, log, evaluation, save;
    Milestone logged;
    double counted_until; /* job->seconds includes the time up to here */
} Loop;

static bool is_due(Timer *timer, uint64_t step, double now)
{
    Interval interval = timer->interval;
    if (interval.steps ? step / interval.steps == timer->step / interval.steps
                       : interval.seconds == 0 || now - timer->time < interval.seconds)
        return false;
    *timer = (Timer){interval, step, now};
    return true;
}

/* A join in which a third of the clicks find no impression is probably set up wrongly. */
static void watch_join(const Job *job)
{
    const uint64_t *counts = job->counters.joined;
    if (counts[JOINED_UNMATCHED] > FEWEST_TO_JUDGE &&
        2 * counts[JOINED_UNMATCHED] > counts[JOINED_IN_TIME])
        log_once("warning: many clicks find no impression; are the ids alike%s?",
                 job->processes ? ", and are both topics partitioned by them" : "");
}

static bool has_no_answers(const Job *job)
{
    return job->counts[COUNT_ANSWERLESS] >= job->counts[COUNT_WINDOWS] &&
           job->counts[COUNT_WINDOWS];
}

static bool log_progress(Job *job, Loop *loop, Error *error)
{
    if (!job_read_metrics(job, error) || !progress_log(job, &loop->logged, error))
        return false;
    milestone_set(&loop->logged, job);
    watch_join(job);
    if (has_no_answers(job))
        log_once("warning: no question has had an answer; are they under the key answers?");
    return true;
}

static bool do_what_is_due(Job *job, Loop *loop, Error *error)
{
    double now = clock_seconds();
    job->seconds += now - loop->counted_until;
    loop->counted_until = now;
    if (is_due(&loop->check, job->step, now)) {
        if (!job_read_metrics(job, error))
            return false;
        if (log_terminal_width() && job->step > loop->logged.step)
            progress_draw(job, &loop->logged);
        monitor_update(job->monitor, job);
        history_sample(job->history, job);
        if (is_due(&loop->report, job->step, now))
            report_write(job, STAGE_TRAINING);
    }
    if (is_due(&loop->log, job->step, now) && !log_progress(job, loop, error))
        return false;
    if (job->is_unfinished)
        return checkpoint_pump(job, error);
    if ((job->step != loop->evaluation.step && is_due(&loop->evaluation, job->step, now)) ||
        job->best.owes_evaluation) {
        if (!(job->model->text ? best_checkpoint_evaluate(job, error)
                               : job_evaluate(job, false, NULL, error)) &&
            !signals_received())
            return false;
        loop->evaluation.time = loop->counted_until = clock_seconds();
    }
    /* A save by the clock can wait for the one before; a save by steps cannot. */
    bool may_save = job->unsaved && (!job->saving || loop->save.interval.steps);
    if (((may_save && is_due(&loop->save, job->step, now)) || job->must_save) &&
        !checkpoint_begin(job, error))
        return false;
    return checkpoint_pump(job, error) && publisher_tend(job->publisher, now, error);
}

static StopReason run_loop(Job *job, Loop *loop, Error *error)
{
    uint64_t last = job->config->train.max_steps;
    if (job->best.owes_evaluation && !do_what_is_due(job, loop, error))
        return STOP_REASON_BROKEN;
    while (job->is_unfinished ||
           ((!last || job->step < last) && !best_checkpoint_is_impatient(job))) {
        if (signals_received() && !job->is_unfinished)
            return STOP_REASON_STOPPED;
        StopReason ending = job->processes ? process_group_lead(job, error) : step_take(job, error);
        if (ending || !do_what_is_due(job, loop, error))
            return ending ? ending : STOP_REASON_BROKEN;
    }
    if (best_checkpoint_is_impatient(job))
        log_info("stopping early, after %" PRIu64 " evaluations without a new best",
                 job->best.stale);
    return STOP_REASON_DONE;
}

/* A text job's last weights too may be its best. */
static StopReason evaluate_last(Job *job, Loop *loop, Error *error)
{
    if (!job->model->text || !job->step)
        return STOP_REASON_DONE;
    if (!process_group_cut(job, true, error) || !log_progress(job, loop, error))
        return STOP_REASON_BROKEN;
    return best_checkpoint_evaluate(job, error) ? STOP_REASON_DONE
           : signals_received()                 ? STOP_REASON_STOPPED
                                                : STOP_REASON_BROKEN;
}

/* A job that fails before its first step leaves no checkpoint, so that its config can still be
 * changed freely. A live input is the exception, since it has to get past its bad message. */
static bool wind_up(Job *job, Loop *loop, Error *error)
{
    if (!process_group_cut(job, true, error) || !log_progress(job, loop, error))
        return false;
    bool has_news = job->unsaved && (job->step || job->counters.bad);
    return (!has_news || checkpoint_begin(job, error)) && checkpoint_finish(job, error) &&
           publisher_flush(job->publisher, error);
}

static void report_reading(const Job *job)
{
    const _Atomic uint64_t *counts = job->counts;
    if (counts[COUNT_TRUNCATED] || counts[COUNT_DROPPED])
        log_info("of %" PRIu64 " records read, %" PRIu64 " were truncated and %" PRIu64 " dropped",
                 counts[COUNT_RECORDS], counts[COUNT_TRUNCATED], counts[COUNT_DROPPED]);
    if (counts[COUNT_ANSWERLESS] && !has_no_answers(job))
        log_info("%.1f%% of the windows had no answer; data.answerless thins those",
                 100 * (double)counts[COUNT_ANSWERLESS] / (double)counts[COUNT_WINDOWS]);
}

static void report_end(const Job *job, uint64_t first_step)
{
    Metrics metrics = metrics_of_accumulator(job->totals, NULL);
    uint64_t bad = job->counters.bad;
    log_status(NULL);
    if (job->step == first_step)
        log_info("the job is finished at step %" PRIu64 ", and there is nothing new to train on",
                 job->step);
    else if (job->model->text)
        log_info("trained %" PRIu64 " examples in %" PRIu64 " steps: loss %.4f; the model is in %s",
                 job->examples, job->step, metrics.loss, job->output.model.text);
    else
        log_info("trained %" PRIu64 " examples in %" PRIu64
                 " steps: loss %.4f  auc %.4f  %zu ids; the model is in %s",
                 job->examples, job->step, metrics.loss, metrics.auc, (size_t)job->counters.ids,
                 job->output.model.text);
    if (bad)
        log_warning("%" PRIu64 " bad record%s skipped, and kept in %s", bad,
                    bad == 1 ? " was" : "s were", job->rejects.path);
    if (job->model->text)
        report_reading(job);
    else if (job->totals->actual == 0 || job->totals->actual == job->totals->weight)
        log_warning("every label was %s; is [fields] right about the label?",
                    job->totals->actual == 0 ? "negative" : "positive");
}

bool job_train(Job *job, Error *error)
{
    if (!process_group_is_leader(job))
        return process_group_follow(job, error);
    const __typeof__(job->config->train) *train = &job->config->train;
    uint64_t first = job->step;
    double now = clock_seconds();
    Loop *loop = memory_allocate(1, sizeof *loop);
    loop->check = (Timer){CHECK_EVERY, first, 0};
    loop->report = (Timer){REPORT_EVERY, first, 0};
    loop->log = (Timer){train->log_every, first, now};
    loop->evaluation = (Timer){train->eval_every, first, now};
    loop->save = (Timer){train->save_every, first, now};
    loop->counted_until = job->spent_until = now;
    milestone_set(&loop->logged, job);
    job->history = history_open(job);
    log_info("training %s on %s", job->config->model.type, job->devices.chosen->description);

    StopReason ending = run_loop(job, loop, error);
    if (ending == STOP_REASON_DONE)
        ending = evaluate_last(job, loop, error);
    bool saved = ending != STOP_REASON_BROKEN && wind_up(job, loop, error);
    free(loop);
    if (saved && ending == STOP_REASON_DONE)
        report_end(job, first);
    else if (saved && job->step)
        log_info("stopped at step %" PRIu64 ", which is saved; run again to go on", job->step);

    json_t *results = json_object();
    bool done =
        saved && ending == STOP_REASON_DONE &&
        (!job->model->text || !job->step || best_checkpoint_conclude(job, results, error)) &&
        (json_object_size(results) || job_evaluate(job, false, results, error)) &&
        job_evaluate(job, true, results, error);
    bool summarised = saved && job->step && job_summarise(job, results, error);
    json_decref(results);
    if (summarised) {
        history_sample(job->history, job);
        report_write(job, done ? STAGE_FINISHED : STAGE_STOPPED);
    }
    return (done && summarised) || (saved && ending == STOP_REASON_STOPPED) ||
           (done && !job->step && error_set(error, "no example was left to train on"));
}
