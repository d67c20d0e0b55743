/* Writes a log in Criteo's layout, from stdin, in a format that a benchmark wants:
 *
 *   respell csv | jsonl | multislot | slot | vw | libsvm | libffm | arrays
 *
 * `arrays` is for PyTorch: 40 words to a row, which are the label and the counts' logarithms as
 * floats, then the ids numbered from 0. An empty cell is an id of its own there. */
#include "pipeline/base/memory.h"
#include "trainer/model/embedding/table.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <xxhash.h>

enum { FIRST_ID = 14, CELLS = 40 };

typedef void WriteRow(char *const *cells);

static const char *prefix_of(int cell)
{
    return cell < FIRST_ID ? "I" : "C";
}

static int number_of(int cell)
{
    return cell < FIRST_ID ? cell : cell - FIRST_ID + 1;
}

static unsigned long id_of(const char *cell)
{
    return strtoul(cell, NULL, 16);
}

static void write_csv(char *const *cells)
{
    for (int i = 0; i < CELLS; i++)
        printf("%s%s", i ? "," : "", cells[i]);
    putchar('\n');
}

static void write_jsonl(char *const *cells)
{
    printf("{\"click\":%s", cells[0]);
    for (int i = 1; i < CELLS; i++)
        if (*cells[i])
            printf(i < FIRST_ID ? ",\"%s%d\":%s" : ",\"%s%d\":\"%s\"", prefix_of(i), number_of(i),
                   cells[i]);
    puts("}");
}

static void write_multislot(char *const *cells)
{
    printf("1 %s", cells[0]);
    for (int i = 1; i < CELLS; i++)
        printf(" 1 %lu", strtoul(cells[i], NULL, i < FIRST_ID ? 10 : 16));
    putchar('\n');
}

static void write_slot(char *const *cells)
{
    printf("click:%s", cells[0]);
    for (int i = 1; i < CELLS; i++)
        if (*cells[i])
            printf(" %s%d:%lu", prefix_of(i), number_of(i),
                   strtoul(cells[i], NULL, i < FIRST_ID ? 10 : 16));
    putchar('\n');
}

/* The counts are in one namespace and the ids in another, as in Vowpal Wabbit's Criteo example. */
static void write_vw(char *const *cells)
{
    printf("%s |i", *cells[0] == '1' ? "1" : "-1");
    for (int i = 1; i < FIRST_ID; i++)
        if (*cells[i])
            printf(" I%d:%s", i, cells[i]);
    printf(" |c");
    for (int i = FIRST_ID; i < CELLS; i++)
        if (*cells[i])
            printf(" %s", cells[i]);
    putchar('\n');
}

static void write_sparse(char *const *cells, bool with_fields)
{
    printf("%s", cells[0]);
    for (int i = 1; i < CELLS; i++) {
        if (!*cells[i])
            continue;
        printf(with_fields ? " %d:" : " ", i - 1);
        if (i < FIRST_ID)
            printf("%d:%s", i, cells[i]);
        else
            printf("%lu:1", FIRST_ID + id_of(cells[i]));
    }
    putchar('\n');
}

static void write_libsvm(char *const *cells)
{
    write_sparse(cells, false);
}

static void write_libffm(char *const *cells)
{
    write_sparse(cells, true);
}

static void write_arrays(char *const *cells)
{
    static Table *numbering;
    Error error;
    if (!numbering &&
        !(numbering = table_create(1, (TablePolicy){.max_memory = machine_memory()}, &error)))
        abort();
    float floats[FIRST_ID] = {(float)(*cells[0] == '1')};
    uint64_t keys[CELLS - FIRST_ID];
    uint32_t rows[COUNT_OF(keys)];
    for (int i = 1; i < FIRST_ID; i++)
        floats[i] = log1pf(fmaxf(strtof(cells[i], NULL), 0));
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        keys[i] = XXH3_64bits_withSeed(cells[FIRST_ID + i], strlen(cells[FIRST_ID + i]), i);
    table_find(numbering, keys, COUNT_OF(keys), rows);
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        rows[i] = (rows[i] == NO_ROW ? table_add(numbering, keys[i]) : rows[i]) - 1;
    fwrite(floats, sizeof floats, 1, stdout);
    fwrite(rows, sizeof rows, 1, stdout);
}

static WriteRow *writer_of(const char *name)
{
    static const struct {
        const char *name;
        WriteRow *write_row;
    } WRITERS[] = {
        {"csv", write_csv},       {"jsonl", write_jsonl},  {"multislot", write_multislot},
        {"slot", write_slot},     {"vw", write_vw},        {"libsvm", write_libsvm},
        {"libffm", write_libffm}, {"arrays", write_arrays}};
    for (size_t i = 0; i < COUNT_OF(WRITERS); i++)
        if (!strcmp(name, WRITERS[i].name))
            return WRITERS[i].write_row;
    return NULL;
}

int main(int count, char **words)
{
    WriteRow *write_row = count == 2 ? writer_of(words[1]) : NULL;
    if (!write_row)
        return fputs("usage: respell FORMAT <criteo.tsv\n", stderr), 2;
    char line[1024], *cells[CELLS];
    for (char *rest; (rest = fgets(line, sizeof line, stdin)); write_row(cells))
        for (int i = 0; i < CELLS; i++)
            if (!(cells[i] = strsep(&rest, "\t\n")))
                return fputs("respell: a row has fewer than 40 cells\n", stderr), 1;
    return fflush(stdout) != 0;
}
