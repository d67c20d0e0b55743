#include "trainer/model/io/safetensors.h"

#include "pipeline/base/files.h"
#include "pipeline/base/half.h"
#include "pipeline/base/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { LARGEST_HEADER = 100000000, FLUSHED_FROM = 64 << 10 };

static const struct {
    const char *name;
    size_t size;
} ELEMENTS[] = {{"F32", 4}, {"F64", 8}, {"I8", 1}, {"I32", 4}, {"I64", 8}, {"F16", 2}, {"BF16", 2}};

void tensors_close(TensorFile *file)
{
    if (file->reader)
        file->reader->close(file->reader);
    if (file->path)
        close(file->descriptor);
    free(file->path);
    json_decref(file->header);
    *file = (TensorFile){0};
}

static size_t row_size(Element element, size_t columns)
{
    return ELEMENTS[element].size * (columns == FLAT ? 1 : columns);
}

static void start_header(TensorFile *file)
{
    if (!file->header)
        file->header = json_pack("{s{ss}}", "__metadata__", "format", "pt");
}

Array tensors_declare(TensorFile *file, const char *name, Element element, size_t rows,
                      size_t columns)
{
    Array array = {file->data_size, rows, row_size(element, columns)};
    json_t *shape = json_pack("[o]", json_count(rows));
    if (columns != FLAT)
        json_array_append_new(shape, json_count(columns));
    start_header(file);
    file->data_size += rows * array.row_bytes;
    json_object_set_new(file->header, name,
                        json_pack("{ss so s[oo]}", "dtype", ELEMENTS[element].name, "shape", shape,
                                  "data_offsets", json_count(array.offset),
                                  json_count(file->data_size)));
    return array;
}

bool tensors_create(TensorFile *file, const char *path, Error *error)
{
    if ((file->descriptor = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666)) < 0)
        return error_system(error, "cannot create %s", path);
    file->path = string_copy(path);
    start_header(file);
    Bytes header = {0};
    bytes_append(&header, &(uint64_t){0}, sizeof(uint64_t)); /* the size, which is set below */
    json_append(&header, file->header, false);
    for (header.size--; header.size % CACHE_LINE;)
        bytes_append(&header, " ", 1);
    file->data_start = header.size;
    memcpy(header.data, &(uint64_t){header.size - sizeof(uint64_t)}, sizeof(uint64_t));
    bool written = file_write_at(file->descriptor, path, header.data, header.size, 0, error);
    bytes_free(&header);
    return written;
}

/* Writeback of each large piece starts immediately, so that little is left for the final sync. */
bool tensors_write(const TensorFile *file, Array array, size_t first, size_t count,
                   const void *rows, Error *error)
{
    uint64_t offset = file->data_start + array.offset + first * array.row_bytes;
    size_t size = count * array.row_bytes;
    if (!file_write_at(file->descriptor, file->path, rows, size, offset, error))
        return false;
    if (size >= FLUSHED_FROM)
        sync_file_range(file->descriptor, (off_t)offset, (off_t)size - 4096, SYNC_FILE_RANGE_WRITE);
    return true;
}

bool tensors_finish(const TensorFile *file, Error *error)
{
    return fsync(file->descriptor) == 0 || error_system(error, "cannot write %s", file->path);
}

bool tensors_read_bytes(const TensorFile *file, void *to, size_t size, uint64_t offset,
                        Error *error)
{
    for (size_t done = 0; done < size;) {
        ssize_t got =
            pread(file->descriptor, (char *)to + done, size - done, (off_t)(offset + done));
        if (got == 0)
            return error_set(error, "%s is truncated", file->path);
        if (got < 0 && errno != EINTR)
            return error_system(error, "cannot read %s", file->path);
        done += (size_t)MAXIMUM(got, 0);
    }
    return true;
}

bool tensors_open(TensorFile *file, int descriptor, const char *path, Error *error)
{
    *file = (TensorFile){.path = string_copy(path), .descriptor = descriptor};
    struct stat status;
    uint64_t size = 0;
    if (!tensors_read_bytes(file, &size, sizeof size, 0, error))
        return false;
    if (fstat(descriptor, &status) != 0 || size > LARGEST_HEADER ||
        size + sizeof size > (uint64_t)status.st_size)
        return error_set(error, "%s is not a safetensors file, or its header is over 100 MB", path);
    file->data_start = size + sizeof size;
    file->data_size = (uint64_t)status.st_size - file->data_start;
    char *text = memory_resize(NULL, size, 1);
    if (tensors_read_bytes(file, text, size, sizeof size, error))
        file->header = json_parse_object(path, text, size, error);
    free(text);
    return file->header;
}

bool tensors_has(const TensorFile *file, const char *name)
{
    return json_object_get(file->header, name);
}

static uint64_t count_at(const json_t *list, size_t index)
{
    return (uint64_t)json_integer_value(json_array_get(list, index));
}

bool tensors_find(const TensorFile *file, const char *name, Element element, size_t rows,
                  size_t columns, Array *array, Error *error)
{
    const json_t *entry = json_object_get(file->header, name);
    const json_t *shape = json_object_get(entry, "shape"),
                 *offsets = json_object_get(entry, "data_offsets");
    if (!entry)
        return error_set(error, "%s has no tensor %s", file->path, name);
    *array = (Array){count_at(offsets, 0), count_at(shape, 0), row_size(element, columns)};
    if (strcmp(json_get_string(entry, "dtype"), ELEMENTS[element].name) != 0 ||
        json_array_size(shape) != (columns == FLAT ? 1U : 2U) ||
        (rows != SIZE_MAX && array->rows != rows) ||
        (columns != FLAT && count_at(shape, 1) != columns))
        return error_set(error, "%s: the tensor %s has another type or shape than the model's",
                         file->path, name);
    uint64_t size, end = count_at(offsets, 1);
    if (__builtin_mul_overflow(array->rows, array->row_bytes, &size) || end > file->data_size ||
        array->offset > end || end - array->offset != size)
        return error_set(error, "%s: the tensor %s lies outside the file", file->path, name);
    return true;
}

bool tensors_read(const TensorFile *file, Array array, size_t first, size_t count, void *rows,
                  Error *error)
{
    uint64_t offset = array.offset + first * array.row_bytes;
    size_t size = count * array.row_bytes;
    if (file->reader)
        return file->reader->read(file, rows, size, offset, error);
    return tensors_read_bytes(file, rows, size, file->data_start + offset, error);
}

void tensors_describe(const TensorFile *file, const char *name, Element *element, size_t *columns)
{
    const json_t *entry = json_object_get(file->header, name);
    const json_t *shape = json_object_get(entry, "shape");
    *columns = json_array_size(shape) > 1 ? count_at(shape, 1) : FLAT;
    const char *type = json_get_string(entry, "dtype");
    *element = ELEMENT_F32;
    while (*element < ELEMENT_BF16 && strcmp(type, ELEMENTS[*element].name) != 0)
        ++*element;
}

/* 16-bit values are read into the first half of `values`, and converted in place from last to
 * first. */
bool tensors_read_floats(const TensorFile *file, const char *name, size_t rows, size_t columns,
                         float *values, Error *error)
{
    Element element;
    Array array = {0};
    tensors_describe(file, name, &element, &(size_t){0});
    element = element >= ELEMENT_F16 ? element : ELEMENT_F32;
    if (!tensors_find(file, name, element, rows, columns, &array, error) ||
        !tensors_read(file, array, 0, rows, values, error))
        return false;
    for (size_t i = element == ELEMENT_F32 ? 0 : rows * array.row_bytes / 2; i-- > 0;) {
        uint16_t half;
        memcpy(&half, (char *)values + i * sizeof half, sizeof half);
        values[i] = element == ELEMENT_BF16 ? half_float_of_bits((uint32_t)half << 16)
                                            : half_to_float(half);
    }
    return true;
}

bool tensors_copy(const TensorFile *from, const char *path, const _Atomic bool *stop, Error *error)
{
    enum { PIECE = 1 << 20 };
    TensorFile to = {0};
    start_header(&to);
    json_object_update(to.header, from->header);
    Array bytes = {0, from->data_size, 1};
    char *piece = memory_resize(NULL, PIECE, 1);
    bool copied = tensors_create(&to, path, error);
    for (size_t at = 0; copied && at < bytes.rows; at += PIECE) {
        size_t size = MINIMUM(bytes.rows - at, PIECE);
        if (stop && *stop)
            copied = error_set(error, "%s was abandoned", path);
        else
            copied = tensors_read(from, bytes, at, size, piece, error) &&
                     tensors_write(&to, bytes, at, size, piece, error);
    }
    free(piece);
    copied = copied && tensors_finish(&to, error);
    tensors_close(&to);
    return copied;
}
