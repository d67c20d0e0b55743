#include "trainer/model/io/hf_files.h"

#include "pipeline/base/files.h"
#include "readers/tokenizers/tokenizer.h"
#include "trainer/model/io/module_files.h"

#include <string.h>

enum { LARGEST_HF_FILE = 1 << 28 };

const char *hf_file_name(size_t index)
{
    if (!index--)
        return "config.json";
    for (size_t i = 0; TOKENIZER_FILES[i]; i++)
        if (!index--)
            return TOKENIZER_FILES[i];
    return MODULE_FILES[index];
}

void hf_files_set(json_t *files, const char *name, const char *content, size_t size)
{
    json_object_set_new(files, name, json_stringn_nocheck(size ? content : "", size));
}

void hf_files_set_json(json_t *files, const char *name, const json_t *content, bool indented)
{
    Bytes text = {0};
    json_append(&text, content, indented);
    hf_files_set(files, name, text.data, text.size);
    bytes_free(&text);
}

bool hf_files_add(json_t *files, const char *name, const char *path, Error *error)
{
    Bytes content = {0};
    bool read = file_read(path, LARGEST_HF_FILE, &content, error);
    if (read)
        hf_files_set(files, name, content.data, content.size);
    bytes_free(&content);
    return read;
}

json_t *hf_files_read(const char *folder, Error *error)
{
    json_t *files = json_object();
    for (size_t i = 0; hf_file_name(i); i++) {
        Path path = path_join(folder, hf_file_name(i));
        if (!i && !file_exists(path.text))
            path = path_join(folder, "ernie_config.json");
        if (file_exists(path.text) && !(file_check_plain(path.text, error) &&
                                        hf_files_add(files, hf_file_name(i), path.text, error))) {
            json_decref(files);
            return NULL;
        }
    }
    return files;
}

/* The caller syncs the model's own folder. */
static bool write_file(const char *folder, const char *name, const json_t *content, Error *error)
{
    Path path = path_join(folder, name), parent = path_parent(path.text);
    bool is_nested = strchr(name, '/');
    if (is_nested && !folder_create(parent.text, error))
        return false;
    if (!file_create(path.text, json_string_value(content), json_string_length(content), error))
        return false;
    return !is_nested || folder_sync(parent.text, error);
}

bool hf_files_write(const json_t *files, const char *folder, Error *error)
{
    for (size_t i = 0; hf_file_name(i); i++) {
        const json_t *content = json_object_get(files, hf_file_name(i));
        if (content && !write_file(folder, hf_file_name(i), content, error))
            return false;
    }
    return true;
}
