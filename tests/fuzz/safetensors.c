/* Fuzzes a safetensors file, whole: each tensor is read in the shape that it claims, and then the
 * file is joined to a copy of itself as its shard. */
#include "tests/fuzz/samples.h"

#include "pipeline/base/memory.h"
#include "trainer/model/io/shard_manifest.h"
#include "trainer/model/io/sharded_tensors.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static void read_tensor(const TensorFile *file, const char *name, const json_t *shape)
{
    Error error = {0};
    size_t columns =
        json_array_size(shape) > 1 ? (size_t)json_integer_value(json_array_get(shape, 1)) : FLAT;
    for (Element element = 0; element <= ELEMENT_BF16; element++) {
        Array array;
        if (!explained(tensors_find(file, name, element, SIZE_MAX, columns, &array, &error),
                       &error))
            continue;
        float *values =
            memory_resize(NULL, array.rows * array.row_bytes, element >= ELEMENT_F16 ? 2 : 1);
        if (!tensors_read(file, array, 0, array.rows, values, &error))
            abort();
        explained(tensors_read_floats(file, name, array.rows, columns, values, &error), &error);
        free(values);
    }
}

static void join_with_shard(TensorFile *file, const Bytes *content)
{
    Error error = {0};
    if (!file_create(shard_name(0, false).text, content->data, content->size, &error))
        abort();
    unlink("joined.safetensors");
    if (explained(sharded_tensors_attach(file, AT_FDCWD, ".", 1, false, &error), &error) &&
        !tensors_copy(file, "joined.safetensors", NULL, &error))
        abort();
}

/* An input that is an object is a header, and is given a size and some data. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    Bytes content = {0};
    bool is_header = size && *data == '{';
    bytes_append(&content, &size, is_header ? sizeof size : 0);
    bytes_append(&content, data, size);
    for (int i = 0; is_header && i < 256; i++)
        bytes_append(&content, &(char){(char)(i * 31)}, 1);
    int descriptor = memfd_create("fuzz", 0);
    char *path = string_format("/proc/self/fd/%d", descriptor);
    Error error = {0};
    TensorFile file;
    file_write_at(descriptor, path, content.data, content.size, 0, &error);
    if (explained(tensors_open(&file, descriptor, path, &error), &error)) {
        const char *name;
        json_t *entry;
        json_object_foreach (file.header, name, entry)
            read_tensor(&file, name, json_object_get(entry, "shape"));
        join_with_shard(&file, &content);
    }
    tensors_close(&file);
    bytes_free(&content);
    free(path);
    return 0;
}
