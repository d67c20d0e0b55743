/* Small additions to Jansson, for the files that the program writes and reads back. A getter
 * returns zero or "" for a key that is missing or has another type. */
#pragma once

#include "pipeline/base/bytes.h"

#include <jansson.h>
#include <stdint.h>

/* All 64 bits, as hex text, since JSON readers round large numbers. */
json_t *json_bits(uint64_t bits);
uint64_t json_get_bits(const json_t *object, const char *key);

json_t *json_count(uint64_t count);
uint64_t json_get_count(const json_t *object, const char *key);

/* A time, or a length of time, in milliseconds. */
json_t *json_time(int64_t time);
int64_t json_get_time(const json_t *object, const char *key);

/* A number, or null if the value is not finite. */
json_t *json_measure(double value);

/* Any C string, such as a file's name. Text that is not UTF-8 becomes {"bytes": Latin-1}. */
json_t *json_text(const char *text);
char *json_copy_text(const json_t *value); /* for the caller to free */

const char *json_get_string(const json_t *object, const char *key);

/* `usual` unless the key is true or false. */
bool json_get_flag(const json_t *object, const char *key, bool usual);

/* Appends the value and a newline. Real numbers get 9 significant digits. */
void json_append(Bytes *out, const json_t *value, bool indented);

/* Parses a JSON object. On failure it returns NULL, and the error names the file and line. */
json_t *json_parse_object(const char *name, const char *text, size_t size, Error *error);
