#include "trainer/model/io/sharded_tensors.h"

#include "pipeline/base/files.h"
#include "pipeline/base/memory.h"
#include "trainer/model/io/shard_manifest.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

/* Part 0 is the file itself, and part N + 1 is shard N. */
enum { OWN_PART = 0 };

/* So many shards stay open, and can be read after a running job has removed their checkpoint. A
 * process may have only 1,024 descriptors, so any further shard is opened when it is read. */
enum { MOST_KEPT_OPEN = 128 };

/* The bytes of one array that lie in one part. */
typedef struct Extent {
    uint64_t start, size; /* within the data of the joined file */
    size_t part;
    uint64_t offset; /* within that part's file */
} Extent;

typedef struct ShardReader {
    TensorReader reader;
    char *folder;
    int handle; /* the folder's descriptor */
    bool is_state;
    size_t shard_count;
    Extent *extents; /* in order of `start`, without gaps */
    size_t extent_count, extent_capacity;

    /* These have no headers. */
    TensorFile kept[MOST_KEPT_OPEN];
    TensorFile open_shard; /* of the others, the one that was read last */
    size_t open_part;
} ShardReader;

static int open_part(const ShardReader *self, size_t part, Path *path, Error *error)
{
    ShardName name = shard_name(part - 1, self->is_state);
    *path = path_join(self->folder, name.text);
    return file_open_regular(self->handle, name.text, path->text, error);
}

/* The result is valid until the next call. */
static const TensorFile *use_part(ShardReader *self, const TensorFile *file, size_t part,
                                  Error *error)
{
    if (part == OWN_PART)
        return file;
    if (part <= MOST_KEPT_OPEN)
        return &self->kept[part - 1];
    if (!self->open_shard.path || self->open_part != part) {
        tensors_close(&self->open_shard);
        Path path;
        int descriptor = open_part(self, part, &path, error);
        if (descriptor < 0)
            return NULL;
        self->open_shard = (TensorFile){.path = string_copy(path.text), .descriptor = descriptor};
        self->open_part = part;
    }
    return &self->open_shard;
}

/* The first extent that ends after this offset, or the end of the list. */
static const Extent *find_extent(const ShardReader *self, uint64_t offset)
{
    size_t low = 0, high = self->extent_count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (self->extents[middle].start + self->extents[middle].size <= offset)
            low = middle + 1;
        else
            high = middle;
    }
    return self->extents + low;
}

static bool read_extents(const TensorFile *file, void *to, size_t size, uint64_t offset,
                         Error *error)
{
    ShardReader *self = (ShardReader *)file->reader;
    for (size_t done = 0; done < size;) {
        const Extent *extent = find_extent(self, offset + done);
        if (extent == self->extents + self->extent_count)
            return error_set(error, "%s is truncated", file->path);
        uint64_t skipped = offset + done - extent->start;
        size_t some = MINIMUM(size - done, extent->size - skipped);
        const TensorFile *part = use_part(self, file, extent->part, error);
        if (!part ||
            !tensors_read_bytes(part, (char *)to + done, some, extent->offset + skipped, error))
            return false;
        done += some;
    }
    return true;
}

static void close_reader(TensorReader *reader)
{
    ShardReader *self = (ShardReader *)reader;
    for (size_t i = 0; i < MOST_KEPT_OPEN; i++)
        tensors_close(&self->kept[i]);
    tensors_close(&self->open_shard);
    close(self->handle);
    free(self->extents);
    free(self->folder);
    free(self);
}

/* One array of the joined file, while the parts are being listed. */
typedef struct JoinedArray {
    Element element;
    size_t rows, columns;
    uint64_t size, start;
} JoinedArray;

/* The extents of all arrays are in one list. Until that is sorted, an extent's `start` is within
 * its array, and `owners` says which array that is. */
typedef struct Listing {
    json_t *indexes; /* from an array's name to its place in `arrays` */
    JoinedArray *arrays;
    size_t array_count, array_capacity;
    size_t *owners, owner_capacity;
} Listing;

/* The first part that has an array decides its type and columns. */
static size_t find_or_add_array(Listing *listing, const TensorFile *part, const char *name)
{
    if (json_object_get(listing->indexes, name))
        return json_get_count(listing->indexes, name);
    ARRAY_RESERVE(listing->arrays, listing->array_capacity, listing->array_count + 1);
    JoinedArray *array = &listing->arrays[listing->array_count];
    *array = (JoinedArray){0};
    tensors_describe(part, name, &array->element, &array->columns);
    json_object_set_new(listing->indexes, name, json_count(listing->array_count));
    return listing->array_count++;
}

static bool list_part(ShardReader *self, Listing *listing, const TensorFile *file, size_t part,
                      Error *error)
{
    uint64_t unused = file->data_size;
    const char *name;
    json_t *entry;
    json_object_foreach (file->header, name, entry) {
        if (!json_object_get(entry, "shape"))
            continue;
        size_t index = find_or_add_array(listing, file, name);
        JoinedArray *joined = &listing->arrays[index];
        Array array;
        if (!tensors_find(file, name, joined->element, SIZE_MAX, joined->columns, &array, error))
            return false;
        uint64_t size = array.rows * array.row_bytes;
        if (size > unused)
            return error_set(error, "%s is damaged: its tensors overlap", file->path);
        unused -= size;
        if (size) {
            ARRAY_RESERVE(self->extents, self->extent_capacity, self->extent_count + 1);
            ARRAY_RESERVE(listing->owners, listing->owner_capacity, self->extent_count + 1);
            listing->owners[self->extent_count] = index;
            self->extents[self->extent_count++] =
                (Extent){joined->size, size, part, file->data_start + array.offset};
        }
        joined->rows += array.rows;
        joined->size += size;
    }
    return true;
}

static bool list_shard(ShardReader *self, Listing *listing, size_t part, Error *error)
{
    Path path;
    int descriptor = open_part(self, part, &path, error);
    if (descriptor < 0)
        return false;
    TensorFile shard;
    bool is_listed = tensors_open(&shard, descriptor, path.text, error) &&
                     list_part(self, listing, &shard, part, error);
    json_decref(shard.header);
    shard.header = NULL;
    if (part <= MOST_KEPT_OPEN)
        self->kept[part - 1] = shard;
    else
        tensors_close(&shard);
    return is_listed;
}

static int compare_extents(const void *one, const void *other)
{
    uint64_t a = ((const Extent *)one)->start, b = ((const Extent *)other)->start;
    return (a > b) - (a < b);
}

/* Replaces the file's header with that of the joined arrays. */
static void declare_joined(ShardReader *self, Listing *listing, TensorFile *file)
{
    json_object_clear(file->header);
    file->data_size = 0;
    const char *name;
    json_t *index;
    json_object_foreach (listing->indexes, name, index) {
        JoinedArray *array = &listing->arrays[json_integer_value(index)];
        array->start =
            tensors_declare(file, name, array->element, array->rows, array->columns).offset;
    }
    for (size_t i = 0; i < self->extent_count; i++)
        self->extents[i].start += listing->arrays[listing->owners[i]].start;
    if (self->extent_count)
        qsort(self->extents, self->extent_count, sizeof *self->extents, compare_extents);
}

bool sharded_tensors_attach(TensorFile *file, int handle, const char *folder, size_t count,
                            bool is_state, Error *error)
{
    int own_handle = openat(handle, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (own_handle < 0)
        return error_system(error, "%s", folder);
    ShardReader *self = memory_allocate(1, sizeof *self);
    *self = (ShardReader){.reader = {read_extents, close_reader},
                          .folder = string_copy(folder),
                          .handle = own_handle,
                          .is_state = is_state,
                          .shard_count = count};
    file->reader = &self->reader;

    Listing listing = {.indexes = json_object()};
    bool is_listed = list_part(self, &listing, file, OWN_PART, error);
    for (size_t shard = 0; is_listed && shard < count; shard++)
        is_listed = list_shard(self, &listing, shard + 1, error);
    if (is_listed)
        declare_joined(self, &listing, file);
    json_decref(listing.indexes);
    free(listing.arrays);
    free(listing.owners);
    return is_listed;
}

/* partition_of_key gives each owner an equal, contiguous range of hashes. So the keys of one owner
 * lie in the few consecutive shards whose ranges overlap its own. */
RowRange sharded_tensors_rows_of(const TensorFile *file, Array array, Partition keys)
{
    const ShardReader *self = (const ShardReader *)file->reader;
    RowRange all = {0, array.rows}, found = {0};
    if (!self || !keys.size || !self->extent_count)
        return all;
    size_t first_shard = keys.rank * self->shard_count / keys.size;
    size_t end_shard = divide_up((keys.rank + 1) * self->shard_count, keys.size);
    uint64_t array_end = array.offset + array.rows * array.row_bytes;
    for (const Extent *at = find_extent(self, array.offset);
         at < self->extents + self->extent_count && at->start < array_end; at++) {
        if (at->part == OWN_PART)
            return all;
        size_t rows_so_far = (at->start + at->size - array.offset) / array.row_bytes;
        if (at->part - 1 < first_shard)
            found.first = rows_so_far;
        if (at->part - 1 < end_shard)
            found.end = rows_so_far;
    }
    return found;
}
