#include "trainer/checkpoint/parts.h"

#include "pipeline/base/memory.h"
#include "trainer/model/io/model_dir.h"

#include <stdio.h>

Path part_folder(const char *folder, uint32_t rank)
{
    char name[24];
    snprintf(name, sizeof name, "part_%u", rank);
    return path_join(folder, name);
}

static bool join_file(const char *folder, uint32_t parts, const char *name, Error *error)
{
    Strings paths = {0};
    for (uint32_t rank = 0; rank < parts; rank++)
        strings_add(&paths, path_join(part_folder(folder, rank).text, name).text);
    bool joined = tensors_join(&paths, path_join(folder, name).text, error);
    strings_free(&paths);
    return joined;
}

bool parts_join(const char *folder, const ProcessGroup *processes, bool with_state, Error *error)
{
    uint32_t parts = MAXIMUM(processes->holders.end, processes->leader + 1);
    bool joined = join_file(folder, parts, MODEL_TENSORS, error);
    if (joined && with_state)
        joined = join_file(folder, parts, STATE_TENSORS, error);
    for (uint32_t rank = 0; joined && rank < parts; rank++)
        joined = path_remove(part_folder(folder, rank).text, error);
    return joined;
}
