/* What the leader asks of the others. */
#include "trainer/distributed/protocol.h"

#include "pipeline/base/memory.h"

#include <inttypes.h>

/* Each line starts with its number among its own trainer's, and gets its number among the job's. */
static bool write_rejects(Job *job, Error *error)
{
    Team *team = job->team;
    Bytes lines = {0};
    for (size_t at = 0; at < team->rejects.size;) {
        const char *line = team->rejects.data + at,
                   *end = memchr(line, '\n', team->rejects.size - at);
        const char *rest = end ? memchr(line, ',', (size_t)(end - line)) : NULL;
        if (!rest)
            break;
        bytes_print(&lines, "{\"number\": %" PRIu64, ++team->rejects_written);
        bytes_append(&lines, rest, (size_t)(end + 1 - rest));
        at += (size_t)(end + 1 - line);
    }
    team->rejects.size = 0;
    bool written = !lines.size || journal_append(&job->rejects, lines.data, lines.size, error);
    bytes_free(&lines);
    return written;
}

static void add_tally(Tally *sum, const Tally *more)
{
    sum->weight += more->weight;
    sum->loss += more->loss;
    sum->correct += more->correct;
    sum->predicted += more->predicted;
    sum->actual += more->actual;
    for (size_t side = 0; side < 2; side++)
        for (size_t bin = 0; bin < TALLY_BINS; bin++)
            sum->bins[side][bin] += more->bins[side][bin];
}

static void add_census(Census *sum, const Census *more, bool has_splits)
{
    sum->ids += more->ids;
    sum->bytes += more->bytes;
    sum->evicted_by_age += more->evicted_by_age;
    sum->evicted_at_limit += more->evicted_at_limit;
    sum->changed += more->changed;
    sum->removed += more->removed;
    sum->bad += has_splits ? more->bad : 0;
    for (JoinCount what = 0; has_splits && what < JOIN_COUNTS; what++)
        sum->joined[what] += more->joined[what];
}

static void read_report(Job *job, Message *reply)
{
    Team *team = job->team;
    Report *report = &team->reports[reply->from], before = *report;
    Error trouble;
    wire_get(reply, report, 1, sizeof *report);
    wire_get_error(reply, &trouble);
    if (trouble.kind && !team->trouble.kind)
        error_prefix(&trouble, "%s", team->launch.names.items[reply->from]),
            team->trouble = trouble;
    size_t size = wire_get_count(reply);
    const char *rejects = wire_take(reply, size, 1);
    if (rejects)
        bytes_append(&team->rejects, rejects, size);
    size_t labels = model_label_count(job->model);
    const Tally *tallies =
        reply->from < team->leader ? NULL : wire_take(reply, labels, sizeof *tallies);
    for (size_t i = 0; tallies && i < labels; i++)
        add_tally(job->tallied + i, tallies + i);

    add_census(&job->census, &report->census, team->has_splits);
    job->unsaved |= report->batches != before.batches || report->steps != before.steps;
    if (reply->from == 0 && team->launch.servers)
        job->saved_clock = report->clock;
    if (team->mode != MODE_SYNC) {
        job->step += report->steps - before.steps;
        job->examples += report->examples - before.examples;
        job->tokens += report->tokens - before.tokens;
    }
}

bool team_gather(Job *job, Error *error)
{
    job->saved_clock = job->clock;
    if (!job->team)
        return true;
    team_order(job->team, job->team->all, ORDER_REPORT, NULL, 0);
    return team_collect(job, job->team->all, read_report, error) && write_rejects(job, error);
}

static bool step_together(Job *job, Batch *batch, uint64_t only_mid_window, Error *error)
{
    team_order(job->team, job->team->trainers, ORDER_GO, &only_mid_window, sizeof only_mid_window);
    return turn_together(job, batch, only_mid_window, error);
}

/* As of the latest reports. */
static Report sum_up(const Job *job)
{
    const Team *team = job->team;
    Report sum = team->own;
    sum.is_mid_window = turn_is_mid_window(job);
    for (uint32_t rank = 0; rank < team->all.end; rank++) {
        const Report *report = &team->reports[rank];
        sum.has_ended &= report->has_ended || rank <= team->leader;
        sum.is_mid_window |= report->is_mid_window;
        sum.signal |= report->signal;
        sum.batches = MAXIMUM(sum.batches, report->batches);
    }
    return sum;
}

/* With slices all have the same batches, so the leader alone finds out whether there is one
 * more. */
static bool take_turn(Job *job, Error *error)
{
    Team *team = job->team;
    Batch *batch = NULL;
    if (team->mode != MODE_SYNC) {
        if (team->is_halted)
            team_order(team, team->trainers, ORDER_GO, &(uint64_t){0}, sizeof(uint64_t));
        team->is_halted = false;
        return turn_alone(job, error);
    }
    if (team->has_splits)
        return step_together(job, NULL, false, error);
    Error trouble;
    Next next = step_fetch(job, true, &batch, &trouble);
    if (next == NEXT_FAILED)
        team->trouble = trouble;
    team->own.has_ended = next == NEXT_END;
    return next != NEXT_BATCH || step_together(job, batch, false, error);
}

Ending team_lead(Job *job, Error *error)
{
    Team *team = job->team;
    uint64_t steps = team->own.steps;
    if (!take_turn(job, error) ||
        (team->own.has_ended && team->own.steps == steps && !job_read_tally(job, error)))
        return ENDING_BROKEN;
    Report sum = sum_up(job);
    if (team->trouble.kind)
        return *error = team->trouble, ENDING_BAD_INPUT;
    if (team->has_splits ? !sum.has_ended : !team->own.has_ended)
        return sum.signal ? ENDING_STOPPED : ENDING_NONE;
    return ENDING_DONE;
}

static void read_batches(Job *job, Message *reply)
{
    uint64_t batches = wire_get_count(reply);
    job->team->most_batches = MAXIMUM(job->team->most_batches, batches);
}

static bool settle_all(Job *job, bool whole_windows, Error *error)
{
    Team *team = job->team;
    team->is_halted = true;
    team->most_batches = team->own.batches;
    team_order(team, team->trainers, ORDER_HALT, NULL, 0);
    if (!team_collect(job, team->trainers, read_batches, error))
        return false;
    uint64_t order[] = {team->most_batches, whole_windows};
    team_order(team, team->trainers, ORDER_SETTLE, order, sizeof order);

    /* A trainer with a model of its own then catches up with what the others have sent. */
    return turn_settle(job, team->most_batches, whole_windows, error) &&
           team_collect(job, team->trainers, NULL, error) &&
           (team->mode != MODE_GEO || job->method->settle(job->method, error));
}

bool team_cut(Job *job, bool whole_windows, Error *error)
{
    Team *team = job->team;
    if (!team)
        return true;
    if (team->mode != MODE_SYNC)
        return settle_all(job, whole_windows, error) && job_read_tally(job, error);
    while (job_read_tally(job, error)) {
        if (!whole_windows || !team->has_splits || !sum_up(job).is_mid_window)
            return true;
        if (!step_together(job, NULL, true, error))
            break;
    }
    return false;
}

static void read_position(Job *job, Message *reply)
{
    Team *team = job->team;
    json_t *other = wire_get_json(reply);
    position_merge(team->position, other,
                   (Share){reply->from - team->leader, team->launch.trainers},
                   job->config->data.clicks.count);
    json_decref(other);
    size_t size = wire_get_count(reply);
    const char *pending = wire_take(reply, size, 1);
    if (pending && size)
        bytes_append(team->pending, pending, size);
}

json_t *team_position(Job *job, Bytes *pending, Error *error)
{
    Team *team = job->team;
    json_t *position = reader_save(job->reader, pending);
    if (!team || !team->has_splits)
        return position;
    team->position = position;
    team->pending = pending;
    team_order(team, team->trainers, ORDER_POSITION, NULL, 0);
    if (team_collect(job, team->trainers, read_position, error))
        return position;
    json_decref(position);
    return NULL;
}

void team_summarise(Job *job, json_t *summary)
{
    const Team *team = job->team;
    if (!team)
        return;
    Traffic traffic = mesh_traffic(team->mesh);
    json_t *examples = json_pack("[o]", json_count(team->own.examples));
    for (uint32_t rank = team->leader + 1; rank < team->all.end; rank++)
        json_array_append_new(examples, json_count(team->reports[rank].examples));
    json_object_set_new(summary, "dist",
                        json_pack("{si si so so so}", "trainers", (int)team->launch.trainers,
                                  "servers", (int)team->launch.servers, "examples", examples,
                                  "bytes_sent_per_step",
                                  json_count(traffic.bytes_sent / MAXIMUM(team->own.steps, 1)),
                                  "seconds_waited", json_measure(traffic.seconds_waited)));
}
