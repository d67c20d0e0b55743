#include "trainer/model/io/hf_files.h"

#include "pipeline/base/files.h"
#include "readers/tokenizers/tokenizer.h"

#include <sys/stat.h>

enum { LARGEST_COMPANION = 1 << 28 };

const char *companion_name(size_t index)
{
    return index ? TOKENIZER_FILES[index - 1] : "config.json";
}

void companions_set(json_t *files, const char *name, const char *content, size_t size)
{
    json_object_set_new(files, name, json_stringn_nocheck(size ? content : "", size));
}

bool companions_add(json_t *files, const char *name, const char *path, Error *error)
{
    Bytes content = {0};
    bool read = file_read(path, LARGEST_COMPANION, &content, error);
    if (read)
        companions_set(files, name, content.data, content.size);
    bytes_free(&content);
    return read;
}

json_t *companions_read(const char *folder, Error *error)
{
    json_t *files = json_object();
    for (size_t i = 0; companion_name(i); i++) {
        Path path = path_join(folder, companion_name(i));
        if (!i && !file_exists(path.text))
            path = path_join(folder, "ernie_config.json");
        struct stat status;
        if (!stat(path.text, &status) &&
            !(S_ISREG(status.st_mode) ? companions_add(files, companion_name(i), path.text, error)
                                      : error_set(error, "%s is not a plain file", path.text)))
            return json_decref(files), NULL;
    }
    return files;
}

bool companions_write(const json_t *files, const char *folder, Error *error)
{
    for (size_t i = 0; companion_name(i); i++) {
        const json_t *content = json_object_get(files, companion_name(i));
        if (content && !file_create(path_join(folder, companion_name(i)).text,
                                    json_string_value(content), json_string_length(content), error))
            return false;
    }
    return true;
}
