#include "trainer/model/io/hf_files.h"

#include "pipeline/base/files.h"
#include "readers/tokenizers/tokenizer.h"

#include <sys/stat.h>

enum { LARGEST_HF_FILE = 1 << 28 };

const char *hf_file_name(size_t index)
{
    return index ? TOKENIZER_FILES[index - 1] : "config.json";
}

void hf_files_set(json_t *files, const char *name, const char *content, size_t size)
{
    json_object_set_new(files, name, json_stringn_nocheck(size ? content : "", size));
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
        struct stat status;
        if (stat(path.text, &status) != 0)
            continue;
        bool added;
        if (S_ISREG(status.st_mode))
            added = hf_files_add(files, hf_file_name(i), path.text, error);
        else
            added = error_set(error, "%s is not a plain file", path.text);
        if (!added) {
            json_decref(files);
            return NULL;
        }
    }
    return files;
}

bool hf_files_write(const json_t *files, const char *folder, Error *error)
{
    for (size_t i = 0; hf_file_name(i); i++) {
        const json_t *content = json_object_get(files, hf_file_name(i));
        if (content && !file_create(path_join(folder, hf_file_name(i)).text,
                                    json_string_value(content), json_string_length(content), error))
            return false;
    }
    return true;
}
