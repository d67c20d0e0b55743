#include "pipeline/loader/event_clock.h"

#include "pipeline/base/memory.h"
#include "pipeline/loader/examples.h"

#include <stdlib.h>

enum {
    PACE_RECORDS = 256,
    PACE_SMOOTHING = 64,
    TOLERATED_STEPS = 32,
    VOTERS_PER_BLOCK = 8,
    GAP_FADING = 1024
};

/* However slow a stream is, a jump needs this lead once the stream has as many records. */
enum { LEAD_OF_SLOW_STREAM = 256, LEAST_LEAD = 8 };

/* A record that is less than a day behind is late, and is not counted as an outlier. */
enum { LATE_AT_MOST = 24 * 3600 * 1000 };

/* Times are clamped to this, a thousand years, so that no sum or product below overflows. */
static const int64_t FURTHEST = INT64_C(1) << 45;

static int64_t tolerance_of(const EventClock *clock, const ClockRule *rule)
{
    int64_t learned = MAXIMUM(clock->pace * TOLERATED_STEPS / PACE_RECORDS,
                              MINIMUM(2 * clock->gap, rule->usual_gap));
    return MAXIMUM(MINIMUM(rule->tolerance, FURTHEST), learned);
}

/* Whether the voters are as far apart as the jump is long, so that the stream is merely sparse. */
static bool is_sparse(const EventClock *clock, const JumpVote *vote)
{
    int64_t span = vote->last - vote->first;
    return vote->voters > 1 &&
           span / (vote->voters - 1) * TOLERATED_STEPS >= vote->first - clock->now;
}

/* Early in a stream, a jump needs only to outnumber the records before it. */
static uint64_t lead_needed(const EventClock *clock, const ClockRule *rule, const JumpVote *vote)
{
    int64_t horizon = MINIMUM(rule->horizon, FURTHEST);
    uint64_t in_horizon = (uint64_t)(horizon * PACE_RECORDS / (clock->pace + 1));
    uint64_t lead = MINIMUM(MAXIMUM(in_horizon, LEAD_OF_SLOW_STREAM), rule->most_lead);
    uint64_t before = clock->seen - vote->voters;
    if (vote == &clock->behind || is_sparse(clock, vote))
        return MAXIMUM(MINIMUM(lead, before), 2);
    if (vote->first - clock->now <= rule->usual_gap)
        return MINIMUM(LEAD_OF_SLOW_STREAM, MAXIMUM(before, LEAST_LEAD));
    return rule->is_patient ? rule->most_lead : MINIMUM(lead, MAXIMUM(before, LEAST_LEAD));
}

static void add_recent(EventClock *clock, int64_t time)
{
    clock->recent[1] = clock->recent[0];
    clock->recent[0] = time;
}

/* A producer may write to one partition at a time, so that each has gaps at regular intervals. */
static void note_gap(EventClock *clock, const ClockRule *rule, int64_t gap)
{
    if (gap <= rule->usual_gap)
        clock->gap = MAXIMUM(clock->gap, gap);
}

/* The clock jumps to the earliest of the last voters' times, since some voters may be outliers. */
static void jump(EventClock *clock, const JumpVote *vote, int64_t previous)
{
    bool is_short = vote->voters <= 2 * VOTERS_PER_BLOCK;
    clock->now = MINIMUM(vote->least[0], vote->least[1]);
    int64_t span = (is_short ? vote->last : clock->now) - vote->first;
    clock->pace =
        MAXIMUM(span, 0) * PACE_RECORDS / (vote->voters - (is_short ? 1 : VOTERS_PER_BLOCK));
    clock->recent[0] = is_short ? vote->last : clock->now;
    clock->recent[1] = is_short ? previous : clock->now;
    clock->ahead = clock->behind = (JumpVote){0};
}

static void vote_for_jump(EventClock *clock, const ClockRule *rule, JumpVote *vote, int64_t time)
{
    int64_t previous = vote->last;
    if (!vote->voters)
        vote->first = vote->least[0] = time;
    if (vote->voters++ % VOTERS_PER_BLOCK == 0) {
        vote->least[1] = vote->least[0];
        vote->least[0] = time;
    }
    vote->least[0] = MINIMUM(vote->least[0], time);
    vote->last = time;
    if (++vote->lead < lead_needed(clock, rule, vote))
        return;
    note_gap(clock, rule, vote->first - clock->now);
    jump(clock, vote, previous);
}

/* A stream also goes back at a new epoch, but then only as far as it has come. */
static void vote_for_return(EventClock *clock, const ClockRule *rule, int64_t time, ClockNews *news)
{
    int64_t from = clock->now;
    uint64_t before = clock->seen - clock->behind.voters - 1;
    vote_for_jump(clock, rule, &clock->behind, time);
    if (clock->now == from || clock->false_start || before > rule->most_lead ||
        from - clock->now <= TOLERATED_STEPS * llabs(from - clock->start))
        return;
    clock->false_start = from - clock->now;
    *news = (ClockNews){false, (uint32_t)before, true};
}

/* Returns how many voters have lost, if this vote ends their lead. */
static uint32_t vote_against_jump(JumpVote *vote)
{
    if (!vote->lead || --vote->lead)
        return 0;
    uint32_t voters = vote->voters;
    *vote = (JumpVote){0};
    return voters;
}

static void advance(EventClock *clock, const ClockRule *rule, int64_t time)
{
    add_recent(clock, time);
    int64_t step = MAXIMUM(event_clock_reached(clock), clock->now) - clock->now;
    clock->now += step;
    clock->gap -= clock->gap / GAP_FADING;
    note_gap(clock, rule, step);
    clock->pace += (step * PACE_RECORDS - clock->pace) / PACE_SMOOTHING;
}

ClockNews event_clock_note(EventClock *clock, const ClockRule *rule, int64_t time,
                           int64_t confirmed)
{
    time = MAXIMUM(MINIMUM(time, FURTHEST), -FURTHEST);
    if (!clock->seen++) {
        clock->start = clock->now = clock->recent[0] = time;
        clock->recent[1] = NO_TIME;
        return (ClockNews){0};
    }
    int64_t tolerance = tolerance_of(clock, rule);
    if (time > clock->now + tolerance && time - tolerance <= confirmed) {
        note_gap(clock, rule, time - clock->now);
        clock->now = MINIMUM(time, confirmed);
        clock->ahead = (JumpVote){0};
    }
    bool is_ahead = time > clock->now + tolerance, is_behind = time < clock->now - tolerance;
    ClockNews news = {(is_ahead && !clock->ahead.lead) || (is_behind && !clock->behind.lead), 0,
                      false};
    bool falls_short = clock->ahead.lead && time < clock->ahead.first - tolerance;
    if (!is_ahead || falls_short)
        news.outliers += vote_against_jump(&clock->ahead);
    if (!is_behind) {
        bool were_far = clock->behind.first < clock->now - LATE_AT_MOST;
        uint32_t losers = vote_against_jump(&clock->behind);
        news.outliers += were_far ? losers : 0;
    }
    if (is_ahead) {
        add_recent(clock, clock->recent[0]);
        if (!falls_short)
            vote_for_jump(clock, rule, &clock->ahead, time);
    } else if (is_behind) {
        add_recent(clock, time);
        vote_for_return(clock, rule, time, &news);
    } else {
        advance(clock, rule, time);
    }
    return news;
}

int64_t event_clock_limit(const EventClock *clock, const ClockRule *rule)
{
    return clock->seen ? clock->now + tolerance_of(clock, rule) : INT64_MAX;
}

int64_t event_clock_reached(const EventClock *clock)
{
    return clock->seen ? MINIMUM(clock->recent[0], clock->recent[1]) : NO_TIME;
}

static json_t *save_vote(const JumpVote *vote)
{
    return json_pack("{so so so so so so}", "lead", json_count(vote->lead), "voters",
                     json_count(vote->voters), "first", json_time(vote->first), "last",
                     json_time(vote->last), "least", json_time(vote->least[0]), "least_before",
                     json_time(vote->least[1]));
}

static JumpVote load_vote(const json_t *saved)
{
    return (JumpVote){(uint32_t)json_get_count(saved, "lead"),
                      (uint32_t)json_get_count(saved, "voters"),
                      json_get_time(saved, "first"),
                      json_get_time(saved, "last"),
                      {json_get_time(saved, "least"), json_get_time(saved, "least_before")}};
}

json_t *event_clock_save(const EventClock *clock)
{
    if (!clock->seen)
        return NULL;
    return json_pack("{so so so so so so so so so* so*}", "seen", json_count(clock->seen), "start",
                     json_time(clock->start), "false_start", json_time(clock->false_start), "now",
                     json_time(clock->now), "last", json_time(clock->recent[0]), "before_last",
                     json_time(clock->recent[1]), "pace", json_time(clock->pace), "gap",
                     json_time(clock->gap), "ahead",
                     clock->ahead.lead ? save_vote(&clock->ahead) : NULL, "behind",
                     clock->behind.lead ? save_vote(&clock->behind) : NULL);
}

EventClock event_clock_load(const json_t *saved)
{
    return (EventClock){json_get_count(saved, "seen"),
                        json_get_time(saved, "start"),
                        json_get_time(saved, "now"),
                        json_get_time(saved, "false_start"),
                        {json_get_time(saved, "last"), json_get_time(saved, "before_last")},
                        json_get_time(saved, "pace"),
                        json_get_time(saved, "gap"),
                        load_vote(json_object_get(saved, "ahead")),
                        load_vote(json_object_get(saved, "behind"))};
}
