#include "trainer/telemetry/milestone.h"

enum { RECENT_EXAMPLES = 4096 };

void milestone_set(Milestone *milestone, const TrainState *state)
{
    milestone->accumulator = state->totals[0];
    milestone->step = state->step;
    milestone->examples = state->examples;
    milestone->tokens = state->tokens;
    milestone->seconds = state->seconds;
}

void recent_start(Recent *recent, const TrainState *state)
{
    milestone_set(&recent->older, state);
    milestone_set(&recent->newer, state);
}

Metrics recent_measure(Recent *recent, const TrainState *state)
{
    if (state->examples - recent->newer.examples >= RECENT_EXAMPLES) {
        recent->older = recent->newer;
        milestone_set(&recent->newer, state);
    }
    return metrics_of_accumulator(state->totals, &recent->older.accumulator);
}
