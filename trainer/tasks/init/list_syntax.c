/* Tries each separator on the column's cells. Commas and spaces also occur in prose, dates and
 * addresses, so they need evidence: items that look like ids, or items that occur both first and
 * later. "Austin, TX" has neither. */
#include "trainer/tasks/init/list_syntax.h"

#include "pipeline/base/memory.h"
#include "pipeline/config/schema.h"
#include "pipeline/loader/input_layout.h"
#include "readers/formats/lists.h"
#include "readers/formats/number.h"
#include "readers/tokenizers/vocabulary.h"
#include "trainer/tasks/init/words.h"

enum { MOST_CELLS = 2000, MOST_ITEMS = 50000, LONGEST_VECTOR = MAX_NUMBERS / 16 };
enum { SEEN_FIRST = 1, SEEN_LATER = 2 };

/* The result of splitting a column's different cells at one separator. */
typedef struct Splitting {
    size_t cells, bracketed, multiple; /* the last have several items */
    size_t shortest, longest;          /* of the lists that are not empty */
    size_t items, numbers, fractions, ids, spaces;
    size_t moved; /* items that have been seen both first and later */
} Splitting;

/* Such as 1005 or N12, and not 9:10 or (2019). */
static bool looks_like_id(Slice item)
{
    bool has_digit = false;
    for (size_t i = 0; i < item.size; i++) {
        if (strchr(" /:()$%", item.text[i]) || item.text[i] & 0x80)
            return false;
        has_digit |= is_digit(item.text[i]);
    }
    return has_digit;
}

static void count_item(Splitting *found, Vocabulary *seen, Slice item, bool is_first)
{
    float number;
    found->items++;
    found->ids += looks_like_id(item);
    if (number_parse(item, &number)) {
        found->numbers++;
        found->fractions += number != floorf(number);
    } else if (number_is_undefined(item) || words_include("nan null none na ", item)) {
        found->numbers++;
    }
    for (size_t i = 0; i < item.size; i++)
        found->spaces += item.text[i] == ' ';
    uint32_t *places = vocabulary_add(seen, item);
    if (*places == NO_TOKEN)
        *places = 0;
    *places |= is_first ? SEEN_FIRST : SEEN_LATER;
    found->moved += *places == (SEEN_FIRST | SEEN_LATER);
}

static Splitting split_cells(const Column *column, const char *separator)
{
    Splitting found = {.shortest = SIZE_MAX};
    Bytes cell = {0}, scratch = {0};
    Vocabulary seen = {0};
    for (; found.cells < MINIMUM(column->distinct, MOST_CELLS) && found.items < MOST_ITEMS;
         found.cells++) {
        const char *text = column->values[found.cells].text;
        cell.size = 0;
        bytes_append(&cell, text, strlen(text));
        ListReader list = list_open((Slice){cell.data, cell.size}, separator, false, &scratch);
        size_t length = 0;
        for (Slice item; list_next(&list, &item);)
            if ((item = slice_trim(item)).size)
                count_item(&found, &seen, item, !length++);
        found.bracketed += list.is_bracketed;
        found.multiple += length > 1;
        found.longest = MAXIMUM(found.longest, length);
        if (length)
            found.shortest = MINIMUM(found.shortest, length);
    }
    vocabulary_free(&seen);
    bytes_free(&cell);
    bytes_free(&scratch);
    return found;
}

static bool is_named_list(const Column *column)
{
    return name_ends_with(column->bare_name, "tags genres keywords categories interests topics "
                                             "history hist seq sequence ids items list ");
}

static bool is_named_vector(const Column *column)
{
    return string_equals(column->type, "float_seq") ||
           name_has(column->bare_name, "emb embed embedding vec vector ");
}

static bool is_list(const Column *column, const Splitting *found, char separator)
{
    bool has_several = 10 * found->multiple > found->cells;
    bool is_declared = column->type && strstr(column->type, "_seq");
    if (10 * found->bracketed >= 9 * found->cells)
        return separator == ' ' ? found->multiple || *column->values->text == '['
                                : has_several && !found->spaces;
    if (is_declared || separator == '\2')
        return found->multiple || separator == ' ';
    if (!has_several || found->spaces > 2 * found->items)
        return false;
    if (separator == '|' || separator == '^' || is_named_list(column))
        return true;
    bool are_ids = 20 * found->ids >= 19 * found->items;
    bool do_move = 5 * found->moved > found->items;
    if (separator == ' ')
        return are_ids && (do_move || found->fractions || found->longest > 4 ||
                           found->longest > found->shortest + 1);
    if (are_ids && (found->longest > 2 || separator == ';' || found->fractions))
        return true;
    return do_move && found->spaces <= found->items;
}

/* Whether cells such as 123,456,789 are lists. Numbers with thousands separators would not all
 * start with three digits, or some of their groups would start with a zero. */
static bool has_only_triples(const Column *column)
{
    size_t long_ones = 0;
    for (size_t i = 0; i < column->distinct; i++) {
        const char *text = column->values[i].text;
        if (strspn(text, "0123456789") != 3 || strchr(text, '.') || strstr(text, ",0"))
            return false;
        long_ones += strchr(text, ',') != strrchr(text, ',');
    }
    return long_ones >= ENOUGH_ROWS / 2;
}

static bool may_hold_lists(const Column *column)
{
    if (column->type)
        return strstr(column->type, "_seq");
    if (column->numbers == column->total)
        return has_only_triples(column);
    return 2 * column->dates < column->total;
}

static bool has_byte(const Column *column, char byte)
{
    for (size_t i = 0; i < MINIMUM(column->distinct, MOST_CELLS); i++)
        if (strchr(column->values[i].text, byte))
            return true;
    return false;
}

static char *name_role(const Column *column, const Splitting *found, const char *separator)
{
    bool is_vector = found->numbers == found->items && found->longest > 1 &&
                     found->longest <= LONGEST_VECTOR &&
                     (found->fractions || is_named_vector(column));
    Bytes role = {0};
    if (is_vector && !string_equals(column->type, "token_seq"))
        bytes_print(&role, "numbers %zu", found->longest);
    else
        bytes_print(&role, "categories");
    if (separator)
        bytes_print(&role, " %s", separator_name(separator_parse(separator)).text);
    return role.data;
}

/* The format has split these lists already, as JSON does. */
static char *role_of_split_lists(const Column *column)
{
    Splitting found = {.longest = column->most,
                       .items = column->total,
                       .numbers = column->numbers,
                       .fractions = column->numbers - column->integers};
    return name_role(column, &found, NULL);
}

char *list_syntax_role(const Column *column)
{
    static const char *const SEPARATORS[] = {"\2", "|", "^", ";", ","};
    if (column->most > 1)
        return role_of_split_lists(column);
    if (!column->total || !may_hold_lists(column))
        return NULL;

    /* Without a separator, the reader takes spaces, or the commas between brackets. */
    Splitting plain = split_cells(column, NULL);
    bool is_bracketed = 10 * plain.bracketed >= 9 * plain.cells;
    for (size_t i = 0; i < COUNT_OF(SEPARATORS) && !(is_bracketed && plain.multiple); i++) {
        if (!has_byte(column, *SEPARATORS[i]))
            continue;
        Splitting found = split_cells(column, SEPARATORS[i]);
        if (is_list(column, &found, *SEPARATORS[i]))
            return name_role(column, &found, SEPARATORS[i]);
    }
    return is_list(column, &plain, ' ') ? name_role(column, &plain, NULL) : NULL;
}
