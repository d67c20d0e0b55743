#include "pipeline/base/signals.h"

#include <signal.h>
#include <stdatomic.h>
#include <stddef.h>

static atomic_int noted;
static atomic_bool is_accepted;

static void note(int number)
{
    noted = number;
}

static void note_acceptance(int number)
{
    (void)number;
    is_accepted = true;
}

bool signals_take_acceptance(void)
{
    return is_accepted && atomic_exchange(&is_accepted, false);
}

void signals_catch(void)
{
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = note_acceptance, .sa_flags = SA_RESTART},
              NULL);
    static const int signals[] = {SIGINT, SIGTERM, SIGHUP};
    for (size_t i = 0; i < sizeof signals / sizeof *signals; i++) {
        struct sigaction before, action = {.sa_handler = note, .sa_flags = (int)SA_RESETHAND};
        sigaction(signals[i], NULL, &before);
        if (signals[i] != SIGHUP || before.sa_handler != SIG_IGN) /* respect nohup */
            sigaction(signals[i], &action, NULL);
    }
}

void signals_adopt(int number)
{
    if (number && !noted)
        noted = number;
}

int signals_received(void)
{
    return noted;
}
