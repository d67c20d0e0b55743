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
    double idle_before = seconds[PHASE_WAITING] + seconds[PHASE_COMMUNICATING];
    seconds[PHASE_WAITING] = profile->loader ? loader_slept(profile->loader) : 0;
    seconds[PHASE_COMMUNICATING] = seconds_waited(profile->messenger) - profile->waited_to_start;
    double idle = seconds[PHASE_WAITING] + seconds[PHASE_COMMUNICATING] - idle_before;
    seconds[phase] += MAXIMUM(now - profile->until - idle, 0);
    profile->until = now;
    return now;
}
