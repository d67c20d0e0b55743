#include "pipeline/join/columns.h"

#include "pipeline/base/random.h"
#include "pipeline/join/logs.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static json_t *list_of_nulls(size_t count)
{
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(list, json_null());
    return list;
}

/* A column stays null if it is computed after the join. */
json_t *join_columns_describe(const Schema *schema)
{
    json_t *numbers = list_of_nulls(schema->numbers);
    json_t *categories = list_of_nulls(schema->categories);
    for (const Field *field = schema->fields; field < schema->fields + schema->count; field++) {
        for (uint32_t i = 0; i < field->width; i++)
            json_array_set_new(numbers, field->number + i, json_bits(random_at(field->seed, i)));
        if (field->roles & ROLE_CATEGORY)
            json_array_set_new(categories, field->category, json_bits(field->seed));
    }
    return json_pack("{so so}", "numbers", numbers, "categories", categories);
}

/* Where each column of one kind was. */
typedef struct Origins {
    size_t old_count, count;
    size_t *places; /* [count]; SIZE_MAX for a new column */
} Origins;

static Origins find_origins(const json_t *old_columns, const json_t *columns, const char *kind)
{
    const json_t *old = json_object_get(old_columns, kind), *now = json_object_get(columns, kind);
    Origins origins = {json_array_size(old), json_array_size(now),
                       memory_allocate(json_array_size(now), sizeof(size_t))};
    json_t *places = json_object();
    for (size_t i = 0; i < origins.old_count; i++)
        if (json_is_string(json_array_get(old, i)))
            json_object_set_new(places, json_string_value(json_array_get(old, i)), json_count(i));
    for (size_t i = 0; i < origins.count; i++) {
        const char *name = json_string_value(json_array_get(now, i));
        bool is_known = name && json_object_get(places, name);
        origins.places[i] = is_known ? json_get_count(places, name) : SIZE_MAX;
    }
    json_decref(places);
    return origins;
}

/* The arrays that follow an impression's Event. */
typedef struct Impression {
    uint64_t *keys;
    float *labels, *numbers, *values;
    uint16_t *fields;
} Impression;

static Impression impression_of(const Event *event, const Join *shape)
{
    uint64_t *keys = (uint64_t *)(event + 1);
    float *labels = (float *)(keys + event->ids), *values = labels + shape->labels + shape->numbers;
    return (Impression){keys, labels, labels + shape->labels, values,
                        (uint16_t *)(values + event->ids)};
}

static bool convert(const Event *old, size_t labels, Origins numbers, Origins categories,
                    Bytes *out)
{
    const Join old_shape = {.labels = labels, .numbers = numbers.old_count};
    const Join shape = {.labels = labels, .numbers = numbers.count};
    if (old->size != size_of_impression(&old_shape, old->ids))
        return false;
    Impression from = impression_of(old, &old_shape);
    Event header = *old;
    header.ids = 0;
    for (size_t category = 0; category < categories.count; category++)
        for (size_t id = 0; id < old->ids; id++)
            header.ids += from.fields[id] == categories.places[category];
    header.size = (uint32_t)size_of_impression(&shape, header.ids);

    Event *event = memset(bytes_reserve(out, header.size), 0, header.size);
    out->size += header.size;
    *event = header;
    Impression to = impression_of(event, &shape);
    memcpy(to.labels, from.labels, labels * sizeof(float));
    for (size_t i = 0; i < numbers.count; i++)
        to.numbers[i] = numbers.places[i] == SIZE_MAX ? NAN : from.numbers[numbers.places[i]];
    for (size_t category = 0, at = 0; category < categories.count; category++)
        for (size_t id = 0; id < old->ids; id++)
            if (from.fields[id] == categories.places[category]) {
                to.keys[at] = from.keys[id];
                to.values[at] = from.values[id];
                to.fields[at++] = (uint16_t)category;
            }
    return true;
}

bool join_columns_convert(const Bytes *saved, const json_t *columns, const Schema *schema,
                          Bytes *out)
{
    json_t *now = join_columns_describe(schema);
    Origins numbers = find_origins(columns, now, "numbers");
    Origins categories = find_origins(columns, now, "categories");
    size_t size = 0;
    for (const Event *event = NULL; (event = logs_next_saved(saved, event)); size += event->size) {
        if (event->state > STATE_LATE)
            bytes_append(out, event, event->size);
        else if (!convert(event, schema->labels, numbers, categories, out))
            break;
    }
    free(numbers.places);
    free(categories.places);
    json_decref(now);
    return size == saved->size;
}
