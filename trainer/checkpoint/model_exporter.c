#include "trainer/checkpoint/model_exporter.h"

#include "pipeline/base/machine.h"

void model_exporter_request(ModelExporter *exporter, const Output *output, uint64_t step,
                            const Retention *retention)
{
    if (!exporter->is_running)
        exporter->output = output;
    exporter->newest = step;
    exporter->retention = *retention;
    exporter->is_requested = true;
    exporter->owes_pruning = exporter->is_running;
}

uint64_t model_exporter_step(const ModelExporter *exporter)
{
    return exporter->is_running ? exporter->step : NO_STEP;
}

static void *run_export(void *argument)
{
    ModelExporter *exporter = argument;
    Path checkpoint = output_checkpoint(exporter->output, exporter->step);
    output_set_model(exporter->output, checkpoint.text, &exporter->is_abandoned, &exporter->error);
    exporter->is_done = true;
    return NULL;
}

static bool await_export(ModelExporter *exporter, Error *error)
{
    if (exporter->is_running)
        pthread_join(exporter->thread, NULL);
    exporter->is_running = false;
    if (exporter->error.kind)
        *error = exporter->error;
    return !exporter->error.kind;
}

static bool begin_requested(ModelExporter *exporter, Error *error)
{
    if (!exporter->is_requested || exporter->is_abandoned)
        return true;
    exporter->is_requested = false;
    exporter->is_done = false;
    exporter->step = output_model_step(exporter->output, exporter->newest, &exporter->retention);
    exporter->is_running = thread_start(&exporter->thread, "exporter", run_export, exporter, error);
    return exporter->is_running;
}

bool model_exporter_pump(ModelExporter *exporter, Error *error)
{
    if (exporter->is_running && !exporter->is_done)
        return true;
    return await_export(exporter, error) && begin_requested(exporter, error);
}

bool model_exporter_finish(ModelExporter *exporter, Error *error)
{
    if (!await_export(exporter, error) || !begin_requested(exporter, error) ||
        !await_export(exporter, error))
        return false;
    if (!exporter->owes_pruning)
        return true;
    exporter->owes_pruning = false;
    return output_check_lock(exporter->output, error) &&
           output_prune(exporter->output, &exporter->retention, NO_STEP, error);
}

void model_exporter_abandon(ModelExporter *exporter)
{
    exporter->is_abandoned = true;
}
