#include "tests/unit/support.h"

#include "pipeline/base/files.h"
#include "trainer/model/io/shard_manifest.h"
#include "trainer/model/io/sharded_tensors.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

enum { FEW_SHARDS = 3, MANY_SHARDS = 140 };

/* Writes a file whose array `rows` is this one number. */
static void write_part(const char *folder, const char *name, float number)
{
    Error error = {0};
    TensorFile file = {0};
    Array array = tensors_declare(&file, "rows", ELEMENT_F32, 1, FLAT);
    assert_true(tensors_create(&file, path_join(folder, name).text, &error));
    assert_true(tensors_write(&file, array, 0, 1, &number, &error));
    tensors_close(&file);
}

static void check_rows(size_t shards, bool removes_first)
{
    Error error = {0};
    Path folder = temporary_template();
    assert_non_null(mkdtemp(folder.text));
    write_part(folder.text, "own", 0);
    for (size_t i = 0; i < shards; i++)
        write_part(folder.text, shard_name(i, false).text, (float)i + 1);

    TensorFile file;
    int handle = open(folder.text, O_RDONLY | O_DIRECTORY);
    assert_true(tensors_open(&file, openat(handle, "own", O_RDONLY), "own", &error));
    assert_true(sharded_tensors_attach(&file, handle, folder.text, shards, false, &error));
    close(handle);
    if (removes_first)
        assert_true(path_remove(folder.text, &error));
    float rows[MANY_SHARDS + 1];
    assert_true(tensors_read_floats(&file, "rows", shards + 1, FLAT, rows, &error));
    for (size_t i = 0; i <= shards; i++)
        assert_true(rows[i] == (float)i);
    tensors_close(&file);
    assert_true(path_remove(folder.text, &error));
}

static void a_checkpoint_that_is_removed_while_it_is_open_can_be_read(void **state)
{
    (void)state;
    check_rows(FEW_SHARDS, true);
}

static void more_shards_than_stay_open_are_read_in_order(void **state)
{
    (void)state;
    check_rows(MANY_SHARDS, false);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_checkpoint_that_is_removed_while_it_is_open_can_be_read),
        cmocka_unit_test(more_shards_than_stay_open_are_read_in_order)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
