/* How a trainer in a team gets through its batches. */
#include "trainer/distributed/protocol.h"

#include "trainer/distributed/global_shuffle.h"

#include <unistd.h>

enum { NAP_MICROSECONDS = 2000 };

bool turn_is_mid_window(const Job *job)
{
    return job->reader && !job->team->own.has_ended &&
           reader_position(job->reader)->window.run_count;
}

/* NULL if there is none just now. Trouble with inputs of its own is reported, and ends them. */
static bool fetch(Job *job, bool patient, Batch **batch, Error *error)
{
    Team *team = job->team;
    Error trouble;
    Next next = team->own.has_ended ? NEXT_END : step_fetch(job, patient, batch, &trouble);
    *batch = next == NEXT_BATCH ? *batch : NULL;
    team->own.has_ended = next == NEXT_END || next == NEXT_FAILED;
    if (next == NEXT_FAILED && !team->trouble.kind)
        team->trouble = trouble;
    return team_is_healthy(job, error);
}

static bool learn(Job *job, Work work, Error *error)
{
    Team *team = job->team;
    uint64_t step = job->step;
    if (work.features && !step_learn(job, work.features, error))
        return false;
    team->own.steps += job->step - step;
    team->own.examples += work.features ? work.features->rows : 0;
    team->own.tokens += work.features ? work.features->tokens : 0;
    if (!work.batch)
        return true;
    step_advance(job, work.batch);
    if (work.batch->rejects.size && (team->has_splits || team_is_leader(job)))
        bytes_append(&team->rejects, work.batch->rejects.data, work.batch->rejects.size);
    return true;
}

static bool report_fewer_batches(const Team *team, Error *error)
{
    if (team->trouble.kind)
        return *error = team->trouble, false;
    return error_set(error, "its inputs have ended before another trainer's; data.shard = rows "
                            "needs them to be the same");
}

bool turn_together(Job *job, Batch *batch, bool only_mid_window, Error *error)
{
    Team *team = job->team;
    while (!team->has_splits && !batch)
        if (!fetch(job, true, &batch, error) ||
            (team->own.has_ended && !report_fewer_batches(team, error)))
            return false;
    if (team->has_splits && (!only_mid_window || turn_is_mid_window(job)) &&
        !fetch(job, team->is_patient, &batch, error))
        return false;
    Features *features = batch && batch->examples.count
                             ? batch->features
                             : features_of_nothing(&job->model->featurer, &team->nothing);
    uint64_t step = job->step;
    team->own.batches += batch != NULL;
    if (!learn(job, (Work){features, batch}, error))
        return false;

    /* One whose partitions are idle must not hold up those who have data. */
    team->is_patient = features->rows || job->step == step;
    if (team->own.has_ended && job->step == step)
        usleep(NAP_MICROSECONDS);
    return true;
}

/* With rows asked for a step ahead, each piece of work waits for one turn. */
static bool pass_on(Job *job, Work work, Error *error)
{
    Team *team = job->team;
    if (!job->method->request)
        return learn(job, work, error);
    if (work.features)
        job->method->request(job->method, work.features);
    Work ready = team->waiting;
    team->waiting = work;
    return learn(job, ready, error);
}

static bool turn(Job *job, bool may_read, bool is_last, Error *error)
{
    Team *team = job->team;
    Mixer *mixer = team->mixer;
    Work work = {0};
    if (may_read && (!mixer || mixer_has_room(mixer)) && !fetch(job, !mixer, &work.batch, error))
        return false;
    bool has_read = work.batch;
    team->own.batches += has_read;
    if (mixer) {
        if (has_read)
            mixer_deal(mixer, &work.batch->examples);
        if (!learn(job, work, error))
            return false;
        work = (Work){mixer_take(mixer, !has_read, is_last), NULL};
    } else if (has_read && work.batch->examples.count && ((Features *)work.batch->features)->rows) {
        work.features = work.batch->features;
    } else if (team->own.has_ended && !team->waiting.batch && may_read) {
        usleep(NAP_MICROSECONDS);
    }
    return pass_on(job, work, error) && team_is_healthy(job, error);
}

bool turn_alone(Job *job, Error *error)
{
    return turn(job, true, false, error);
}

/* Whether it is in a window shows only once its batch is trained, so none is left waiting. */
bool turn_settle(Job *job, uint64_t batches, bool whole_windows, Error *error)
{
    Team *team = job->team;
    bool going = pass_on(job, (Work){0}, error);
    while (going && (team->has_splits ? whole_windows && turn_is_mid_window(job)
                                      : team->own.batches < batches))
        going = (!team->own.has_ended || report_fewer_batches(team, error)) &&
                turn_alone(job, error) && pass_on(job, (Work){0}, error);
    if (going && team->mixer)
        mixer_mark(team->mixer);
    while (going && team->mixer && !mixer_is_drained(team->mixer))
        going = turn(job, false, true, error);
    return going && pass_on(job, (Work){0}, error) && job->method->settle(job->method, error);
}
