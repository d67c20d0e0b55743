#include "trainer/model/text/ensemble.h"

#include "pipeline/base/memory.h"
#include "trainer/model/text/text.h"

bool ensemble_check_files(const Model *first, const Config *config, const json_t *files,
                          Error *error)
{
    static const char *const SHARED[] = {"source.dict", "target.dict", "bpe.codes"};
    if (task_of(config) != first->task)
        return error_usage(error, "its task is %s, and not %s", task_of(config)->name,
                           first->task->name);
    for (size_t i = 0; i < COUNT_OF(SHARED); i++) {
        const json_t *own = json_object_get(files, SHARED[i]),
                     *wanted = json_object_get(first->files, SHARED[i]);
        if ((own || wanted) && !json_equal(own, wanted)) {
            error_usage(error, "its %s is not that of the first model", SHARED[i]);
            return error_hint(error,
                              "Train each member with model.tokenizer set to the first model.");
        }
    }
    return true;
}

bool ensemble_check_shape(const Model *first, const Model *member, Error *error)
{
    const ModelConfig *wanted = &text_model(first)->shape, *own = &text_model(member)->shape;
    if (own->is_original != wanted->is_original)
        return error_usage(error, "its model.parity is not that of the first model");
    if (own->positions != wanted->positions) {
        error_usage(error, "it has %zu positions, and the first model has %zu", own->positions,
                    wanted->positions);
        return error_hint(error, "Train the members with the same data.max_seq_len.");
    }
    if (own->words[0] != wanted->words[0] || own->words[1] != wanted->words[1])
        return error_usage(error,
                           "its config.json has another vocabulary size than the first model's");
    return true;
}
