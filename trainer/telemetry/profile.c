#include "trainer/telemetry/profile.h"

#include "pipeline/base/memory.h"

const char *const PHASE_NAMES[PHASES] = {"reading",    "waiting",       "table",
                                         "arithmetic", "communicating", "upkeep"};

static double seconds_waited(Messenger *messenger)
{
    return messenger ? messenger_traffic(messenger).seconds_waited : 0;
}

void profile_start(Profile *profile, const DataLoader *loader, Messenger *messenger)
{
    *profile = (Profile){.until = clock_seconds(),
                         .loader = loader,
                         .messenger = messenger,
                         .waited_to_start = seconds_waited(messenger)};
}

double profile_add(Profile *profile, Phase phase)
{
    double now = clock_seconds(), *seconds = profile->seconds;
    WaitTimes times = profile->loader ? loader_wait_times(profile->loader) : (WaitTimes){0};
    double communicating = seconds_waited(profile->messenger) - profile->waited_to_start;
    double resolving = times.resolving - profile->resolving;
    double elsewhere = resolving + times.slept - seconds[PHASE_WAITING] + communicating -
                       seconds[PHASE_COMMUNICATING];
    seconds[PHASE_TABLE] += resolving;
    seconds[PHASE_WAITING] = times.slept;
    seconds[PHASE_COMMUNICATING] = communicating;
    seconds[phase] += MAXIMUM(now - profile->until - elsewhere, 0);
    profile->resolving = times.resolving;
    profile->until = now;
    return now;
}
