#include "trainer/tasks/facts.h"

#include "readers/sources/sources.h"
#include "readers/store/object_store.h"

static void add_sources(Facts *facts, const Strings *names)
{
    for (size_t i = 0; i < names->count; i++) {
        facts_add(facts, FACET_SOURCE, sources_name_of(names->items[i]));
        if (object_store_is_url(names->items[i]))
            facts_add(facts, FACET_SOURCE, "s3");
    }
}

static void add_fields(Facts *facts, const Schema *schema)
{
    if (schema->numbers)
        facts_add(facts, FACET_FEATURE, "number");
    if (schema->categories)
        facts_add(facts, FACET_FEATURE, "category");
    for (const Field *field = schema->fields; field < schema->fields + schema->count; field++) {
        if (field->positive && !field->comparison)
            facts_add(facts, FACET_FEATURE, "named_label");
        if (!field->derived || !derived_has_state(field->derived))
            continue;
        facts_add(facts, FACET_FEATURE, "stateful");
        if (field->derived->kind != DERIVED_COUNT)
            facts_add(facts, FACET_FEATURE, "delayed");
        if (field->derived->kind == DERIVED_RATE)
            facts_add(facts, FACET_FEATURE, "rate");
    }
}

Facts facts_of_config(const Config *config)
{
    Facts facts = {0};
    facts_add(&facts, FACET_COMMAND, "train");
    facts_add(&facts, FACET_TASK, config->job.task);
    if (!config->model.init && !config->model.config)
        facts_add(&facts, FACET_MODEL, config->model.type);
    const Strings *inputs[] = {&config->data.train,        &config->data.dev,
                               &config->data.test,         &config->data.clicks,
                               &config->data.train_target, &config->data.dev_target,
                               &config->data.test_target};
    for (size_t i = 0; i < sizeof inputs / sizeof(const Strings *); i++)
        add_sources(&facts, inputs[i]);

    Schema schema = {0};
    Error reported_later;
    if (schema_build(&schema, config, &reported_later))
        add_fields(&facts, &schema);
    schema_free(&schema);
    return facts;
}

Facts facts_of_scoring(const char *command, const Model *model, const Strings *inputs)
{
    Facts facts = {0};
    facts_add(&facts, FACET_COMMAND, command);
    facts_add(&facts, FACET_TASK, model->config->job.task);
    facts_add_model(&facts, model);
    add_fields(&facts, &model->schema);
    if (inputs)
        add_sources(&facts, inputs);
    else
        facts_add(&facts, FACET_SOURCE, "http");
    return facts;
}

void facts_add_model(Facts *facts, const Model *model)
{
    facts_add(facts, FACET_MODEL, model->type);
    facts_add(facts, FACET_DEVICE, model->device->is_host ? "cpu" : "cuda");
}
