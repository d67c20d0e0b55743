#include "readers/formats/key_names.h"

static void note_text(void *context, uint64_t key, const char *text, size_t size)
{
    KeyNames *key_names = context;
    pthread_mutex_lock(&key_names->lock);
    if (!json_object_getn(key_names->texts, (const char *)&key, sizeof key))
        json_object_setn_new_nocheck(key_names->texts, (const char *)&key, sizeof key,
                                     json_stringn_nocheck(text, size));
    pthread_mutex_unlock(&key_names->lock);
}

static void note_name(void *context, const char *name, size_t size)
{
    KeyNames *key_names = context;
    pthread_mutex_lock(&key_names->lock);
    if (!json_object_getn(key_names->known_names, name, size) &&
        key_names->names.count <= MAX_FIELDS) {
        json_object_setn_new_nocheck(key_names->known_names, name, size, json_true());
        strings_add_slice(&key_names->names, name, size);
    }
    pthread_mutex_unlock(&key_names->lock);
}

void key_names_init(KeyNames *key_names, bool wants_names)
{
    *key_names =
        (KeyNames){.observer = {note_text, wants_names ? note_name : NULL, key_names, NULL},
                   .texts = json_object(),
                   .known_names = json_object()};
    pthread_mutex_init(&key_names->lock, NULL);
}

void key_names_free(KeyNames *key_names)
{
    json_decref(key_names->texts);
    json_decref(key_names->known_names);
    strings_free(&key_names->names);
}

const char *key_names_find(KeyNames *key_names, uint64_t key)
{
    pthread_mutex_lock(&key_names->lock);
    const char *text =
        json_string_value(json_object_getn(key_names->texts, (const char *)&key, sizeof key));
    pthread_mutex_unlock(&key_names->lock);
    return text;
}
