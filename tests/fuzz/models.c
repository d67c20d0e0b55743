/* Fuzzes what FUZZ_FORMAT names:
 *
 *   model        a model's files, which are loaded and then score the sample's request
 *   delta        a published delta. If it is refused, its base in published/SAMPLE must stay
 *   checkpoint   a checkpoint's files, from which the sample's job then takes a few steps
 *   request      the body of a POST /score, put to a sound model */
#include "tests/fuzz/samples.h"

#include "trainer/loop/train.h"

#include <assert.h>
#include <stdlib.h>

static const LoadOptions LOADING = {.single_thread = true};

static void score(Scorer *scorer, const Damage *damage)
{
    Bytes text = {0};
    Scores scores;
    Error error = {0};
    damage_read(damage, "request", &text);
    if (explained(scorer_score(scorer, text.data, text.size, &scores, &error), &error)) {
        size_t lines = 0;
        for (size_t i = 0; i < scores.predictions->lines.size; i++)
            lines += scores.predictions->lines.data[i] == '\n';
        assert(scores.predictions->width || lines == scores.predictions->count);
    }
    bytes_free(&text);
}

static void load_and_score(const Damage *damage, const char *folder, bool has_base)
{
    Error error = {0};
    HotReload *reload = hot_reload_create(folder, LOADING, false, 0);
    explained(hot_reload_poll(reload, true, &error), &error);
    const LoadedModel *loaded = hot_reload_acquire(reload, NULL);
    assert(loaded || !has_base);
    hot_reload_release(reload);
    Scorer *scorer = scorer_create(reload, &error);
    score(scorer, damage);
    scorer_destroy(scorer);
    hot_reload_destroy(reload);
}

static void resume(const Damage *damage)
{
    Config config = {0};
    Error error = {0};
    if (!path_remove("resumed", &error) ||
        !config_read_file(&config,
                          path_join(path_join("samples", damage->sample).text, "job.conf").text,
                          &error) ||
        !task_resolve_config(&config, &error))
        abort();
    Job *job = job_open(&config, (JobFlags){.from = "checkpoint"}, &error);
    bool trained = job && job_train(job, &error);
    job_close(job, trained ? NULL : &error);
    explained(trained, &error);
    config_free(&config);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char *what = getenv("FUZZ_FORMAT");
    Damage damage;
    if (!damage_take(&damage, data, size))
        return 0;
    if (string_equals(what, "request")) {
        score(damage_scorer(&damage), &damage);
    } else if (string_equals(what, "delta")) {
        Path chain = path_join("published", damage.sample);
        if (file_exists(chain.text)) {
            damage_write(&damage, path_join(chain.text, "delta_2").text);
            load_and_score(&damage, chain.text, true);
        }
    } else if (string_equals(what, "model")) {
        damage_write(&damage, "loaded");
        load_and_score(&damage, "loaded", false);
    } else if (json_object_get(damage.files, "job.conf")) {
        damage_write(&damage, "checkpoint");
        resume(&damage);
    }
    json_decref(damage.files);
    return 0;
}
