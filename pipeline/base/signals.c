#include "pipeline/base/signals.h"

#include <signal.h>
#include <stdatomic.h>
#include <stddef.h>

static atomic_int noted;

static void note(int number)
{
    noted = number;
}

void signals_catch(void)
{
    static const int signals[] = {SIGINT, SIGTERM, SIGHUP};
    for (size_t i = 0; i < sizeof signals / sizeof *signals; i++) {
        struct sigaction before, action = {.sa_handler = note, .sa_flags = (int)SA_RESETHAND};
        sigaction(signals[i], NULL, &before);
        if (signals[i] != SIGHUP || before.sa_handler != SIG_IGN) /* respect nohup */
            sigaction(signals[i], &action, NULL);
    }
}

int signals_received(void)
{
    return noted;
}
