#include "pipeline/loader/known_schemas.h"

#include <pthread.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static json_t *known; /* {"registry": URL, "answers": {PATH: ANSWER}}, or NULL */
static StreamHealth waiting;
static _Atomic bool has_answered;

/* Call it under the lock. */
static json_t *open_answers(const char *registry)
{
    if (!known)
        known = json_pack("{so s{}}", "registry", json_text(registry), "answers");
    return json_object_get(known, "answers");
}

json_t *known_schemas_find(const char *path)
{
    pthread_mutex_lock(&lock);
    json_t *answer = json_deep_copy(json_object_get(json_object_get(known, "answers"), path));
    pthread_mutex_unlock(&lock);
    return answer;
}

void known_schemas_add(const Config *config, const char *path, const json_t *answer)
{
    pthread_mutex_lock(&lock);
    json_object_set_new(open_answers(config->data.registry), path, json_deep_copy(answer));
    has_answered = true;
    pthread_mutex_unlock(&lock);
}

bool known_schemas_has_answered(void)
{
    return has_answered;
}

void known_schemas_load(const Config *config, const json_t *position)
{
    const json_t *saved = json_object_get(position, "schemas");
    const char *registry = json_get_string(saved, "registry");
    if (!saved || (config->data.registry && !string_equals(config->data.registry, registry)))
        return;
    pthread_mutex_lock(&lock);
    json_object_update_new(open_answers(registry),
                           json_deep_copy(json_object_get(saved, "answers")));
    pthread_mutex_unlock(&lock);
}

void known_schemas_save(json_t *position)
{
    pthread_mutex_lock(&lock);
    if (known)
        json_object_set_new(position, "schemas", json_deep_copy(known));
    pthread_mutex_unlock(&lock);
}

void known_schemas_merge(json_t *position, const json_t *other)
{
    json_t *own = json_object_get(position, "schemas"), *theirs = json_object_get(other, "schemas");
    if (own && theirs)
        json_object_update(json_object_get(own, "answers"), json_object_get(theirs, "answers"));
    else if (theirs)
        json_object_set(position, "schemas", theirs);
}

void known_schemas_forget(void)
{
    pthread_mutex_lock(&lock);
    json_decref(known);
    known = NULL;
    has_answered = false;
    pthread_mutex_unlock(&lock);
}

bool known_schemas_exist(void)
{
    pthread_mutex_lock(&lock);
    bool exist = known;
    pthread_mutex_unlock(&lock);
    return exist;
}

void known_schemas_set_wait(const StreamHealth *wait)
{
    pthread_mutex_lock(&lock);
    waiting = wait ? *wait : (StreamHealth){0};
    pthread_mutex_unlock(&lock);
}

void known_schemas_get_wait(StreamHealth *health)
{
    pthread_mutex_lock(&lock);
    if (waiting.state > health->state)
        *health = waiting;
    pthread_mutex_unlock(&lock);
}
