#include "trainer/tasks/text/classify_label_kinds.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "readers/formats/labels.h"
#include "readers/tokenizers/vocabulary.h"

#include <stdlib.h>

/* Whether it is a decimal number. The mark may be a point or a comma. */
static bool is_decimal(const char *text, bool *has_fraction)
{
    static const char DIGITS[] = "0123456789";
    text += *text == '-' || *text == '+';
    size_t whole = strspn(text, DIGITS), fraction = 0;
    text += whole;
    if (*text == '.' || *text == ',') {
        fraction = strspn(text + 1, DIGITS);
        text += 1 + fraction;
    }
    if (*text == 'e' || *text == 'E')
        text += 1 + strspn(text + 1, "+-0123456789");
    *has_fraction |= fraction > 0;
    return whole + fraction > 0 && !*text;
}

/* A scale of half stars has ten classes. Whole numbers may be the ids of any number of classes, and
 * a list of two ids such as 3,27 differs from a decimal comma only by the longer lists beside it.
 */
bool classes_look_like_scores(const Strings *classes)
{
    enum { LONGEST_SCALE = 11 };
    size_t numbers = 0;
    bool has_fraction = false, has_three_items = false;
    for (size_t i = 0; i < classes->count; i++) {
        const char *class = classes->items[i];
        numbers += is_decimal(class, &has_fraction);
        has_three_items |= strchr(class, ',') != strrchr(class, ',');
    }
    return has_fraction && !has_three_items && numbers > LONGEST_SCALE &&
           10 * numbers >= 9 * classes->count;
}

/* Where a part of a class's name has been seen. */
enum { SEEN_ALONE = 1, SEEN_FIRST = 2, SEEN_LATER = 4 };

/* Without the brackets and quotes of a list as Python prints it. */
static void split_class(const char *class, char separator, Strings *parts)
{
    static const char WRAPPING[] = " []{}'\"";
    for (Slice rest = {class, strlen(class)}; rest.size;) {
        Slice part = slice_take(&rest, separator);
        while (part.size && strchr(WRAPPING, *part.text))
            part = (Slice){part.text + 1, part.size - 1};
        while (part.size && strchr(WRAPPING, part.text[part.size - 1]))
            part.size--;
        if (part.size)
            strings_add_slice(parts, part.text, part.size);
    }
}

static void note_parts(Vocabulary *seen, const Strings *parts)
{
    for (size_t i = 0; i < parts->count; i++) {
        uint32_t *places = vocabulary_add(seen, (Slice){parts->items[i], strlen(parts->items[i])});
        uint32_t place = i ? SEEN_LATER : SEEN_FIRST;
        *places = (*places == NO_TOKEN ? 0 : *places) | (parts->count == 1 ? SEEN_ALONE : place);
    }
}

/* A tag is a class by itself too, or moves about within the lists. The words of names move about as
 * well, so between spaces and the like only the first counts. */
static bool are_tags(const Vocabulary *seen, const Strings *parts, bool is_list_mark)
{
    for (size_t i = 0; i < parts->count; i++) {
        uint32_t places = vocabulary_find_string(seen, parts->items[i]);
        if (!(places & SEEN_ALONE) && !(is_list_mark && places == (SEEN_FIRST | SEEN_LATER)))
            return false;
    }
    return true;
}

/* Returns a class that is a list of tags, if most classes with this separator are; or NULL. */
static const char *find_list_with(const Strings *classes, char separator)
{
    bool is_list_mark = strchr(",;|", separator);
    Vocabulary seen = {0};
    Strings *parts = memory_allocate(classes->count, sizeof *parts);
    for (size_t i = 0; i < classes->count; i++) {
        split_class(classes->items[i], separator, &parts[i]);
        note_parts(&seen, &parts[i]);
    }
    const char *example = NULL;
    size_t compound = 0, lists = 0;
    for (size_t i = 0; i < classes->count; i++) {
        compound += parts[i].count > 1;
        if (parts[i].count > 1 && are_tags(&seen, &parts[i], is_list_mark) && !lists++)
            example = classes->items[i];
        strings_free(&parts[i]);
    }
    free(parts);
    vocabulary_free(&seen);
    return 2 * lists > compound && lists >= (is_list_mark ? 1U : 3U) ? example : NULL;
}

char classes_find_separator(const Strings *classes)
{
    for (const char *separator = ",;| +/"; *separator; separator++)
        if (find_list_with(classes, *separator))
            return *separator;
    return 0;
}

void classes_warn_of_lists(const Strings *classes)
{
    char separator = classes_find_separator(classes);
    if (separator)
        log_warning("the labels look like lists of tags, such as \"%.60s\", and each list is a "
                    "class of its own; model.objective = multi_label would split them",
                    find_list_with(classes, separator));
}

/* Whether all are in square brackets, and some have no item or several. */
static bool are_printed_lists(const Strings *classes)
{
    bool has_other_size = false;
    for (size_t i = 0; i < classes->count; i++) {
        const char *class = classes->items[i];
        size_t size = strlen(class);
        if (size < 2 || *class != '[' || class[size - 1] != ']')
            return false;
        bool is_quoted = class[1] == '\'' || class[1] == '"';
        has_other_size |= size == 2 || strchr(class, ',') || strstr(class, "' '") ||
                          (!is_quoted && is_digit(class[size - 2]) && strchr(class, ' ')) ||
                          strstr(class, ". ");
    }
    return has_other_size;
}

/* Whether all are such as 3 or 3,5: half stars with a decimal comma, and no lists of ids. */
static bool are_half_steps(const Strings *classes)
{
    for (size_t i = 0; i < classes->count; i++) {
        const char *class = classes->items[i], *fraction = class + strspn(class, "0123456789");
        if (*fraction && strcmp(fraction, ",5") != 0 &&
            !label_is_marker((Slice){class, strlen(class)}))
            return false;
    }
    return true;
}

/* A space, a plus or a slash is too weak a sign of a list. */
Objective classes_suggest_objective(const Strings *classes, bool has_several)
{
    if (has_several || are_printed_lists(classes))
        return OBJECTIVE_MULTI_LABEL;
    if (classes_look_like_scores(classes))
        return OBJECTIVE_REGRESSION;
    if (are_half_steps(classes))
        return OBJECTIVE_SINGLE_LABEL;
    char separator = classes_find_separator(classes);
    return separator && strchr(",;|", separator) ? OBJECTIVE_MULTI_LABEL : OBJECTIVE_SINGLE_LABEL;
}

bool classes_are_numbers(const Strings *classes, bool *are_shares)
{
    size_t numbers = 0, others = 0;
    *are_shares = true;
    for (size_t i = 0; i < classes->count; i++) {
        const char *class = classes->items[i];
        if (is_decimal(class, &(bool){false})) {
            double number = strtod(class, NULL);
            *are_shares &= number >= 0 && number <= 1 && !(number == 1 && strchr(class, ','));
            numbers++;
        } else if (!label_is_marker((Slice){class, strlen(class)})) {
            others++;
        }
    }
    return numbers > 0 && others == 0;
}

/* -1 is a true class on a scale
 * that has other negative numbers, or that ends at 1. A sign is one beside other signs. */
const char *classes_find_marker(const Strings *classes)
{
    size_t others = 0, binary = 0;
    bool has_negatives = false, has_signs = false;
    for (size_t i = 0; i < classes->count; i++) {
        const char *class = classes->items[i];
        if (label_is_marker((Slice){class, strlen(class)}))
            continue;
        others++;
        binary += !strcmp(class, "0") || !strcmp(class, "1") || !strcmp(class, "+1");
        has_negatives |= *class == '-';
        has_signs |= !class[strspn(class, "+-=<>.,;:!?*/")];
    }
    for (size_t i = 0; others > 1 && i < classes->count; i++) {
        const char *class = classes->items[i];
        bool is_number = *class == '-' && class[1], is_sign = !class[1];
        bool is_on_scale = has_negatives || (binary == others && !strcmp(class, "-1"));
        if (label_is_marker((Slice){class, strlen(class)}) && !(is_number && is_on_scale) &&
            !(is_sign && has_signs))
            return class;
    }
    return NULL;
}
