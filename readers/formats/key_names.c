#include "readers/formats/key_names.h"

static void note_text(void *context, uint64_t key, const char *text, size_t size)
{
    Lexicon *lexicon = context;
    pthread_mutex_lock(&lexicon->lock);
    if (!json_object_getn(lexicon->texts, (const char *)&key, sizeof key))
        json_object_setn_new_nocheck(lexicon->texts, (const char *)&key, sizeof key,
                                     json_stringn_nocheck(text, size));
    pthread_mutex_unlock(&lexicon->lock);
}

static void note_name(void *context, const char *name, size_t size)
{
    Lexicon *lexicon = context;
    pthread_mutex_lock(&lexicon->lock);
    if (!json_object_getn(lexicon->known_names, name, size) && lexicon->names.count <= MAX_FIELDS) {
        json_object_setn_new_nocheck(lexicon->known_names, name, size, json_true());
        strings_add_slice(&lexicon->names, name, size);
    }
    pthread_mutex_unlock(&lexicon->lock);
}

void lexicon_init(Lexicon *lexicon, bool wants_names)
{
    *lexicon = (Lexicon){.witness = {note_text, wants_names ? note_name : NULL, lexicon, NULL},
                         .texts = json_object(),
                         .known_names = json_object()};
    pthread_mutex_init(&lexicon->lock, NULL);
}

void lexicon_free(Lexicon *lexicon)
{
    json_decref(lexicon->texts);
    json_decref(lexicon->known_names);
    strings_free(&lexicon->names);
}

const char *lexicon_find(Lexicon *lexicon, uint64_t key)
{
    pthread_mutex_lock(&lexicon->lock);
    const char *text =
        json_string_value(json_object_getn(lexicon->texts, (const char *)&key, sizeof key));
    pthread_mutex_unlock(&lexicon->lock);
    return text;
}
