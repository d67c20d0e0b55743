#include "trainer/loop/best_checkpoint.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "trainer/checkpoint/async_writer.h"
#include "trainer/loop/job.h"
#include "trainer/model/io/load.h"
#include "trainer/model/text/predictor.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

static const double COLLAPSED_SHARE = 0.7;

json_t *best_checkpoint_save(const BestCheckpoint *best)
{
    json_t *epochs = json_array();
    uint64_t merit;
    memcpy(&merit, &best->merit, sizeof merit);
    for (size_t i = 0; i < best->retention.count; i++)
        json_array_append_new(epochs, json_count(best->retention.steps[i]));
    return json_pack("{so so so so sb so}", "best", json_count(best->retention.model), "merit",
                     json_bits(merit), "stale", json_count(best->stale), "evaluated",
                     json_count(best->evaluated), "owes_evaluation", best->owes_evaluation,
                     "epochs", epochs);
}

void best_checkpoint_restore(BestCheckpoint *best, const json_t *saved)
{
    const json_t *epochs = json_object_get(saved, "epochs");
    *best = (BestCheckpoint){
        {json_get_count(saved, "best"), .count = MINIMUM(json_array_size(epochs), MOST_KEPT)},
        0,
        json_get_count(saved, "stale"),
        json_get_count(saved, "evaluated"),
        json_is_true(json_object_get(saved, "owes_evaluation")),
        NULL};
    memcpy(&best->merit, &(uint64_t){json_get_bits(saved, "merit")}, sizeof best->merit);
    for (size_t i = 0; i < best->retention.count; i++)
        best->retention.steps[i] = (uint64_t)json_integer_value(json_array_get(epochs, i));
}

void best_checkpoint_end_epoch(Job *job)
{
    Retention *retention = &job->best.retention;
    const __typeof__(job->config->train) *train = &job->config->train;
    job->best.owes_evaluation |= !train->eval_every.steps && train->eval_every.seconds == 0;
    if (train->average < 2 ||
        (retention->count && retention->steps[retention->count - 1] == job->step))
        return;
    while (retention->count >= train->average)
        memmove(retention->steps, retention->steps + 1,
                --retention->count * sizeof *retention->steps);
    retention->steps[retention->count++] = job->step;
    job->must_save = true;
}

/* NaN if there is no dev set. */
static bool measure_merit(Job *job, double *merit, Error *error)
{
    json_decref(job->best.last);
    json_t *results = job->best.last = json_object();
    bool measured = job_evaluate(job, false, results, error);
    const json_t *value =
        json_object_get(json_object_get(results, "dev"), answerer_merit(job->model->text));
    *merit = json_is_number(value) ? json_number_value(value) : NAN;

    return measured;
}

bool best_checkpoint_evaluate(Job *job, Error *error)
{
    BestCheckpoint *best = &job->best;
    double merit = NAN;
    best->owes_evaluation = true;
    if (best->evaluated != job->step && !measure_merit(job, &merit, error))
        return false;
    best->owes_evaluation = false;
    if (isnan(merit))
        return true;
    best->evaluated = job->step;
    best->stale++;
    job->unsaved = true;
    if (!best->retention.model || merit > best->merit) {
        best->retention.model = job->step;
        best->merit = merit;
        best->stale = 0;
        job->must_save = true;
    } else if (merit < COLLAPSED_SHARE * best->merit) {
        log_warning("dev's %s has collapsed from %.4g to %.4g. model/ stays that of step %" PRIu64
                    "; a lower learning rate may help",
                    answerer_merit(job->model->text), best->merit, merit, best->retention.model);
    }
    return true;
}

bool best_checkpoint_is_impatient(const Job *job)
{
    return job->config->train.patience && job->best.stale >= job->config->train.patience;
}

static bool average_parameter(const Model *model, const Parameter *parameter,
                              const ModelDir *bundles, size_t count, Error *error)
{
    size_t size = parameter->rows * parameter->columns;
    float *mean = memory_allocate(2 * size, sizeof *mean), *one = mean + size;
    bool read = true;
    for (size_t i = 0; read && i < count; i++) {
        read = tensors_read_floats(&bundles[i].weights, parameter->name,
                                   parameter->is_bias ? size : parameter->rows,
                                   parameter->is_bias ? FLAT : parameter->columns, one, error);
        for (size_t j = 0; j < size; j++)
            mean[j] += (one[j] - mean[j]) / (float)(i + 1);
    }
    model->device->upload(model->device, parameter->value, mean, size * sizeof *mean);
    free(mean);
    return read;
}

/* The job's last step counts as the end of an epoch. */
static bool average(Job *job, size_t *count, Error *error)
{
    const Retention *retention = &job->best.retention;
    ModelDir *bundles = memory_allocate(MOST_KEPT + 1, sizeof *bundles);
    bool read = true;
    for (size_t i = retention->count + 1; read && i-- > 0 && *count < job->config->train.average;) {
        Path folder =
            output_checkpoint(&job->output, i < retention->count ? retention->steps[i] : job->step);
        if ((i == retention->count || retention->steps[i] != job->step) && file_exists(folder.text))
            read = model_dir_open(&bundles[(*count)++], folder.text, false, error);
    }
    for (size_t i = 0; read && *count > 1 && i < job->model->parameter_count; i++)
        read = job->model->parameters[i].is_constant ||
               average_parameter(job->model, &job->model->parameters[i], bundles, *count, error);
    for (size_t i = 0; i < *count; i++)
        model_dir_close(&bundles[i]);
    free(bundles);
    return read;
}

static bool save_as_model(Job *job, size_t averaged, Error *error)
{
    const char *draft = job->output.draft.text;
    AsyncWriter *writer =
        folder_create(draft, error)
            ? async_writer_begin(job->model, &(WriteOptions){.folder = draft}, error)
            : NULL;
    json_t *description = job_describe_model(job);
    json_object_set_new(description, "averaged", json_count(averaged));
    bool saved =
        writer && async_writer_finish(writer, error) &&
        model_dir_seal(draft, description, NULL, job->model->text->files, &(uint64_t){0}, error) &&
        output_set_model(&job->output, draft, error) && path_remove(draft, error);
    json_decref(description);
    return saved;
}

bool best_checkpoint_conclude(Job *job, json_t *results, Error *error)
{
    size_t count = 0;
    double merit = NAN;
    job->has_final_weights = true;
    if (job->config->train.average > 1 &&
        (!average(job, &count, error) || (count > 1 && !measure_merit(job, &merit, error))))
        return false;
    if (count > 1 && !(merit < job->best.merit)) {
        log_info("the model is the mean of the last %zu epochs' weights", count);
        json_object_update(results, job->best.last);
        return save_as_model(job, count, error);
    }
    if (count < 2 && job->best.retention.model == job->step)
        json_object_update(results, job->best.last);
    ModelDir dir = {0};
    bool loaded = model_dir_open(&dir, job->output.model.text, false, error) &&
                  model_import(job->model, &dir, error);
    if (loaded && job->best.retention.model)
        log_info("the model is that of step %" PRIu64 ", which was the best on dev",
                 json_get_count(dir.model, "step"));
    model_dir_close(&dir);
    return loaded;
}
