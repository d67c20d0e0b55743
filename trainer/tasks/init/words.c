#include "trainer/tasks/init/words.h"

#include <ctype.h>

bool words_include(const char *words, Slice text)
{
    for (size_t size; *words; words += size + 1) {
        size = strcspn(words, " ");
        if (size == text.size && !strncasecmp(words, text.text, size))
            return true;
    }
    return false;
}

/* It is empty at the end of the name. */
static Slice take_word(const char **name)
{
    const unsigned char *start = (const unsigned char *)*name;
    while (*start && !isalpha(*start))
        start++;
    const unsigned char *end = start + (*start != 0);
    while (isalpha(*end) && !(islower(end[-1]) && isupper(*end)))
        end++;
    *name = (const char *)end;
    return slice_between((const char *)start, *name);
}

bool name_has(const char *name, const char *words)
{
    for (Slice word; (word = take_word(&name)).size;)
        if (words_include(words, word))
            return true;
    return false;
}

bool name_ends_with(const char *name, const char *words)
{
    Slice last = {name, 0};
    for (Slice word; (word = take_word(&name)).size;)
        last = word;
    return words_include(words, last);
}

bool name_is(const char *name, const char *words)
{
    return words_include(words, (Slice){name, strlen(name)});
}
