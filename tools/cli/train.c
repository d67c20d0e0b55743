#include "tools/cli/command.h"

#include "pipeline/base/memory.h"
#include "pipeline/base/signals.h"
#include "pipeline/config/scope.h"
#include "trainer/loop/train.h"

#include <stdlib.h>

static const char *const ROLE_FLAGS[] = {"--role", "--endpoints", "--current_endpoint",
                                         "--trainer_id", "--trainers"};

/* Each of ROLE_FLAGS sets the key of [dist] with the same name. */
static bool configure(const Arguments *arguments, Config *config, Error *error)
{
    Arguments all = *arguments;
    all.overrides = (Strings){0};
    for (size_t i = 0; i < arguments->overrides.count; i++)
        strings_add(&all.overrides, arguments->overrides.items[i]);
    for (size_t i = 0; i < COUNT_OF(ROLE_FLAGS); i++) {
        const char *value = arguments_flag(arguments, ROLE_FLAGS[i]);
        char *override = value ? string_format("dist.%s=%s", ROLE_FLAGS[i] + 2, value) : NULL;
        if (override)
            strings_add(&all.overrides, override);
        free(override);
    }
    bool configured = arguments_config(&all, config, error);
    strings_free(&all.overrides);
    return configured;
}

static bool run(const Arguments *arguments, Error *error)
{
    JobFlags flags = {arguments_flag(arguments, "--fresh"), arguments_flag(arguments, "--continue"),
                      arguments_flag(arguments, "--from")};
    if (flags.fresh && (flags.may_continue || flags.from))
        return error_usage(error, "--fresh starts over, so it cannot go with %s",
                           flags.from ? "--from" : "--continue");
    Config config = {0};
    signals_catch();
    Job *job = configure(arguments, &config, error) ? job_open(&config, flags, error) : NULL;
    bool trained = job && job_train(job, error);
    job_close(job, trained ? NULL : error);
    scope_warn_formats_read(&config, false);
    config_free(&config);
    return trained;
}

const Command command_train = {
    "",
    "-c FILE [section.key=value ...] [--fresh] [--continue] [--from CHECKPOINT]\n    [--trainers "
    "N] [--role pserver|trainer] [--endpoints LIST] [--current_endpoint E] [--trainer_id N]",
    "Trains. If the job has run before, it resumes from the newest good checkpoint.",
    {"-c=", "--fresh", "--continue",
     "--from=", "--role=", "--endpoints=", "--current_endpoint=", "--trainer_id=", "--trainers="},
    0,
    0,
    run};
