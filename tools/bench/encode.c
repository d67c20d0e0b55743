/* Writes a log in Criteo's layout, from stdin, as binary records:
 *
 *   encode avro | protobuf | tfrecord | descriptors
 *
 * Every value but the label may be null. `descriptors` reads nothing, and writes the descriptor set
 * of the Protobuf message, Row. */
#include "pipeline/base/memory.h"
#include "readers/formats/protobuf_schema.h"
#include "readers/formats/protobuf_wire.h"

#include <isa-l/crc.h>
#include <stdio.h>
#include <stdlib.h>

enum { FIRST_ID = 14, CELLS = 40, AVRO_BLOCK = 64000 };

static const char SYNC[] = "0123456789abcdef";
static char names[CELLS][16] = {"click"};
static Bytes record, head, parts[3];
static int64_t block_records;

static Slice text_of(const char *text)
{
    return (Slice){text, strlen(text)};
}

/* Returns the bytes, which last until the buffer is next appended to, and empties it. */
static Slice take(Bytes *bytes)
{
    Slice taken = {bytes->data, bytes->size};
    bytes->size = 0;
    return taken;
}

static void flush(Bytes *bytes)
{
    fwrite(bytes->data, 1, bytes->size, stdout);
    bytes->size = 0;
}

static void append_avro_string(Bytes *out, Slice text)
{
    zigzag_append(out, (int64_t)text.size);
    bytes_append(out, text.text, text.size);
}

static void write_avro_header(void)
{
    bytes_print(&record, "{\"type\":\"record\",\"name\":\"Row\",\"fields\":["
                         "{\"name\":\"click\",\"type\":\"int\"}");
    for (int i = 1; i < CELLS; i++)
        bytes_print(&record, ",{\"name\":\"%s\",\"type\":[\"null\",\"%s\"]}", names[i],
                    i < FIRST_ID ? "long" : "string");
    bytes_print(&record, "]}");
    bytes_print(&head, "Obj\1\2");
    append_avro_string(&head, text_of("avro.schema"));
    append_avro_string(&head, take(&record));
    bytes_print(&head, "%c%s", 0, SYNC);
    flush(&head);
}

static void write_avro_block(void)
{
    zigzag_append(&head, block_records);
    append_avro_string(&head, take(&record));
    bytes_print(&head, "%s", SYNC);
    flush(&head);
    block_records = 0;
}

static void write_avro(char *const *cells)
{
    for (int i = 0; i < CELLS; i++) {
        if (i)
            zigzag_append(&record, *cells[i] != 0);
        if (*cells[i] && i < FIRST_ID)
            zigzag_append(&record, strtoll(cells[i], NULL, 10));
        else if (*cells[i])
            append_avro_string(&record, text_of(cells[i]));
    }
    block_records++;
    if (record.size >= AVRO_BLOCK)
        write_avro_block();
}

static void append_number(Bytes *out, uint32_t field, int64_t value)
{
    varint_append(out, (uint64_t)field << 3);
    varint_append(out, (uint64_t)value);
}

static void write_descriptors(void)
{
    enum { NAME = 1, FIELD = 2, NUMBER = 3, MESSAGE = 4, TYPE = 5 };
    wire_append_bytes(&parts[1], NAME, text_of("Row"));
    for (int i = 0; i < CELLS; i++) {
        wire_append_bytes(&parts[0], NAME, text_of(names[i]));
        append_number(&parts[0], NUMBER, i + 1);
        append_number(&parts[0], TYPE, i < FIRST_ID ? PROTO_INT64 : PROTO_STRING);
        wire_append_bytes(&parts[1], FIELD, take(&parts[0]));
    }
    wire_append_bytes(&parts[2], MESSAGE, take(&parts[1]));
    protobuf_add_file(&head, take(&parts[2]));
    flush(&head);
}

static void write_protobuf(char *const *cells)
{
    for (uint32_t i = 0; i < CELLS; i++)
        if (*cells[i] && i < FIRST_ID)
            append_number(&record, i + 1, strtoll(cells[i], NULL, 10));
        else if (*cells[i])
            wire_append_bytes(&record, i + 1, text_of(cells[i]));
    varint_append(&head, record.size);
    flush(&head);
    flush(&record);
}

static void write_with_checksum(Bytes *bytes)
{
    uint32_t crc = ~crc32_iscsi((unsigned char *)bytes->data, (int)bytes->size, UINT32_MAX);
    bytes_append(bytes, &(uint32_t){(crc >> 15 | crc << 17) + 0xa282ead8}, sizeof crc);
    flush(bytes);
}

static void write_tfrecord(char *const *cells)
{
    for (int i = 0; i < CELLS; i++) {
        if (!*cells[i])
            continue;
        if (i < FIRST_ID)
            varint_append(&head, (uint64_t)strtoll(cells[i], NULL, 10));
        wire_append_bytes(&parts[0], 1, i < FIRST_ID ? take(&head) : text_of(cells[i]));
        wire_append_bytes(&parts[1], i < FIRST_ID ? 3 : 1, take(&parts[0]));
        wire_append_bytes(&parts[0], 1, text_of(names[i]));
        wire_append_bytes(&parts[0], 2, take(&parts[1]));
        wire_append_bytes(&parts[2], 1, take(&parts[0]));
    }
    wire_append_bytes(&record, 1, take(&parts[2]));
    bytes_append(&head, &(uint64_t){record.size}, sizeof(uint64_t));
    write_with_checksum(&head);
    write_with_checksum(&record);
}

int main(int count, char **words)
{
    const char *format = count == 2 ? words[1] : "";
    for (int i = 1; i < CELLS; i++)
        snprintf(names[i], sizeof names[i], "%c%d", i < FIRST_ID ? 'I' : 'C',
                 i < FIRST_ID ? i : i - FIRST_ID + 1);
    void (*write_row)(char *const *cells) = NULL;
    if (!strcmp(format, "avro")) {
        write_avro_header();
        write_row = write_avro;
    } else if (!strcmp(format, "protobuf")) {
        write_row = write_protobuf;
    } else if (!strcmp(format, "tfrecord")) {
        write_row = write_tfrecord;
    } else if (!strcmp(format, "descriptors")) {
        write_descriptors();
    } else {
        fputs("usage: encode FORMAT <criteo.tsv\n", stderr);
        return 2;
    }
    char line[1024], *cells[CELLS];
    for (char *rest; write_row && (rest = fgets(line, sizeof line, stdin)); write_row(cells))
        for (int i = 0; i < CELLS; i++)
            if (!(cells[i] = strsep(&rest, "\t\n"))) {
                fputs("encode: a row has fewer than 40 cells\n", stderr);
                return 1;
            }
    if (block_records)
        write_avro_block();
    return fflush(stdout) != 0;
}
