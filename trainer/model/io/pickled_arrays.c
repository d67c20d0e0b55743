#include "trainer/model/io/pickled_arrays.h"

#include "pipeline/base/memory.h"

#include <stdlib.h>
#include <string.h>

/* The opcodes, under the names that Python's pickletools gives them. */
enum {
    MARK = '(',
    STOP = '.',
    BININT = 'J',
    BININT1 = 'K',
    BININT2 = 'M',
    NONE = 'N',
    REDUCE = 'R',
    BINSTRING = 'T',
    SHORT_BINSTRING = 'U',
    BINUNICODE = 'X',
    BINBYTES = 'B',
    SHORT_BINBYTES = 'C',
    BUILD = 'b',
    GLOBAL = 'c',
    BINGET = 'h',
    LONG_BINGET = 'j',
    BINPUT = 'q',
    LONG_BINPUT = 'r',
    SETITEM = 's',
    TUPLE = 't',
    SETITEMS = 'u',
    EMPTY_DICT = '}',
    EMPTY_TUPLE = ')',
    PROTO = 0x80,
    TUPLE1 = 0x85,
    TUPLE2 = 0x86,
    TUPLE3 = 0x87,
    NEWTRUE = 0x88,
    NEWFALSE = 0x89,
    SHORT_BINUNICODE = 0x8c,
    BINUNICODE8 = 0x8d,
    BINBYTES8 = 0x8e,
    STACK_GLOBAL = 0x93,
    MEMOIZE = 0x94,
    FRAME = 0x95
};

/* A tensor takes about 25 objects, so this is room for 40,000 of them. */
enum { MOST_OBJECTS = 1 << 20, LONGEST_TUPLE = 5 };

typedef enum ObjectKind {
    OBJECT_OTHER,
    OBJECT_MARK,
    OBJECT_NUMBER,
    OBJECT_TEXT, /* UTF-8; also the name of a function */
    OBJECT_BYTES,
    OBJECT_TUPLE,
    OBJECT_DTYPE, /* `size` is 1 for little-endian float32 */
    OBJECT_ARRAY, /* its items are those of its state */
} ObjectKind;

/* The items of a NumPy array's state. */
enum { STATE_SHAPE = 1, STATE_DTYPE, STATE_IS_FORTRAN, STATE_DATA };

typedef struct Object {
    ObjectKind kind;
    char *data;
    size_t size; /* a number's value; the bytes of a text; the items of a tuple */
    uint32_t items[LONGEST_TUPLE];
} Object;

/* Objects are referred to by their index. The object at 0 stands for any that is absent. */
typedef struct Unpickler {
    char *at, *end;
    bool is_malformed;
    Object *objects;
    uint32_t *stack, *memo;
    size_t count, capacity, depth, stack_capacity, memo_count, memo_capacity;
    PickledArrays *arrays;
} Unpickler;

static char *take(Unpickler *self, size_t size)
{
    self->is_malformed |= size > (size_t)(self->end - self->at);
    if (self->is_malformed)
        return NULL;
    self->at += size;
    return self->at - size;
}

static size_t take_number(Unpickler *self, size_t size)
{
    uint64_t number = 0;
    const char *bytes = take(self, size);
    if (bytes)
        memcpy(&number, bytes, size);
    return number;
}

static void push_index(Unpickler *self, uint32_t index)
{
    self->is_malformed |= self->depth == MOST_OBJECTS;
    ARRAY_RESERVE(self->stack, self->stack_capacity, self->depth + 1);
    self->stack[self->depth++] = index;
}

static void push(Unpickler *self, Object object)
{
    self->is_malformed |= self->count == MOST_OBJECTS;
    ARRAY_RESERVE(self->objects, self->capacity, self->count + 1);
    self->objects[self->count] = object;
    push_index(self, (uint32_t)self->count++);
}

static uint32_t top(Unpickler *self)
{
    self->is_malformed |= !self->depth;
    return self->depth ? self->stack[self->depth - 1] : 0;
}

static uint32_t pop(Unpickler *self)
{
    uint32_t index = top(self);
    self->depth -= self->depth > 0;
    return index;
}

static Object *item_of(const Unpickler *self, const Object *tuple, size_t place)
{
    return &self->objects[tuple->items[place]];
}

static bool is_text(const Object *object, const char *text)
{
    return (object->kind == OBJECT_TEXT || object->kind == OBJECT_BYTES) &&
           object->size == strlen(text) && !memcmp(object->data, text, object->size);
}

static void push_string(Unpickler *self, ObjectKind kind, size_t length_bytes)
{
    size_t size = take_number(self, length_bytes);
    char *data = take(self, size);
    if (data)
        push(self, (Object){kind, data, size, {0}});
}

static Object take_line(Unpickler *self)
{
    const char *end = memchr(self->at, '\n', (size_t)(self->end - self->at));
    size_t size = (size_t)((end ? end : self->end) - self->at);
    char *data = take(self, size + 1);
    return (Object){data ? OBJECT_TEXT : OBJECT_OTHER, data, size, {0}};
}

/* The number of objects above the last mark. */
static size_t count_marked(Unpickler *self)
{
    size_t count = 0;
    while (count < self->depth &&
           self->objects[self->stack[self->depth - 1 - count]].kind != OBJECT_MARK)
        count++;
    self->is_malformed |= count == self->depth;
    return count;
}

static Object pop_tuple(Unpickler *self, size_t count)
{
    Object tuple = {OBJECT_TUPLE, .size = count};
    while (count-- > 0) {
        uint32_t item = pop(self);
        if (count < LONGEST_TUPLE)
            tuple.items[count] = item;
    }
    return tuple;
}

/* Protocol 2 has no bytes, and writes them as a text whose characters are Latin-1. */
static void encode_latin1(Object *text)
{
    if (text->kind != OBJECT_TEXT)
        return;
    size_t size = 0;
    for (size_t i = 0; i < text->size; i++) {
        unsigned byte = (uint8_t)text->data[i];
        if (byte >= 0x80 && i + 1 < text->size)
            byte = byte << 6 | ((uint8_t)text->data[++i] & 0x3fU);
        text->data[size++] = (char)byte;
    }
    *text = (Object){OBJECT_BYTES, text->data, size, {0}};
}

/* A call of a function. Paddle writes some tensors as tuple((name, array)). */
static void reduce(Unpickler *self)
{
    const Object *arguments = &self->objects[pop(self)], *function = &self->objects[pop(self)];
    Object *first = item_of(self, arguments, 0);
    if (is_text(function, "encode")) {
        encode_latin1(first);
        push_index(self, arguments->items[0]);
    } else if (is_text(function, "tuple")) {
        push_index(self, first->items[1]);
    } else if (is_text(function, "dtype")) {
        push(self, (Object){OBJECT_DTYPE, .size = is_text(first, "f4")});
    } else {
        push(self,
             (Object){.kind = is_text(function, "_reconstruct") ? OBJECT_ARRAY : OBJECT_OTHER});
    }
}

/* Gives an object its state. */
static void build(Unpickler *self)
{
    const Object *state = &self->objects[pop(self)];
    Object *object = &self->objects[top(self)];
    if (object->kind == OBJECT_DTYPE && !is_text(item_of(self, state, 1), "<"))
        object->size = 0;
    if (object->kind == OBJECT_ARRAY)
        memmove(object->items, state->items, sizeof state->items);
}

static void add_array(Unpickler *self, const Object *name, const Object *state)
{
    const Object *shape = item_of(self, state, STATE_SHAPE),
                 *data = item_of(self, state, STATE_DATA),
                 *dtype = item_of(self, state, STATE_DTYPE);
    if (!name->data || shape->kind != OBJECT_TUPLE || shape->size > LONGEST_TUPLE ||
        data->kind != OBJECT_BYTES) {
        self->is_malformed = true;
        return;
    }
    PickledArray array = {name->data, name->size, .rows = 1, .columns = 1, data->data, data->size};
    array.is_float32 =
        dtype->kind == OBJECT_DTYPE && dtype->size && !item_of(self, state, STATE_IS_FORTRAN)->size;
    for (size_t i = 0; i < shape->size; i++)
        *(i ? &array.columns : &array.rows) *= item_of(self, shape, i)->size;
    ARRAY_RESERVE(self->arrays->items, self->arrays->capacity, self->arrays->count + 1);
    self->arrays->items[self->arrays->count++] = array;
    self->is_malformed |= self->arrays->count == MOST_OBJECTS;
}

static void set_items(Unpickler *self, size_t pairs)
{
    while (pairs-- > 0) {
        const Object *value = &self->objects[pop(self)], *key = &self->objects[pop(self)];
        if (value->kind == OBJECT_ARRAY)
            add_array(self, key, value);
    }
}

static void memoize(Unpickler *self, size_t place)
{
    self->is_malformed |= place >= MOST_OBJECTS;
    if (self->is_malformed)
        return;
    ARRAY_RESERVE(self->memo, self->memo_capacity, place + 1);
    while (self->memo_count <= place)
        self->memo[self->memo_count++] = 0;
    self->memo[place] = top(self);
}

static void recall(Unpickler *self, size_t place)
{
    self->is_malformed |= place >= self->memo_count;
    push_index(self, place < self->memo_count ? self->memo[place] : 0);
}

static void push_number(Unpickler *self, size_t number)
{
    push(self, (Object){OBJECT_NUMBER, .size = number});
}

/* Returns false for an opcode that no dictionary of arrays has. A function is known by its name
 * alone, without its module. */
static bool run_opcode(Unpickler *self, size_t opcode)
{
    switch (opcode) {
    case PROTO: take(self, 1); break;
    case FRAME: take(self, 8); break;
    case MARK: push(self, (Object){.kind = OBJECT_MARK}); break;
    case NONE:
    case EMPTY_DICT: push(self, (Object){.kind = OBJECT_OTHER}); break;
    case NEWTRUE:
    case NEWFALSE: push_number(self, opcode == NEWTRUE); break;
    case BININT1: push_number(self, take_number(self, 1)); break;
    case BININT2: push_number(self, take_number(self, 2)); break;
    case BININT: push_number(self, take_number(self, 4)); break;
    case SHORT_BINUNICODE: push_string(self, OBJECT_TEXT, 1); break;
    case BINUNICODE: push_string(self, OBJECT_TEXT, 4); break;
    case BINUNICODE8: push_string(self, OBJECT_TEXT, 8); break;
    case SHORT_BINSTRING:
    case SHORT_BINBYTES: push_string(self, OBJECT_BYTES, 1); break;
    case BINSTRING:
    case BINBYTES: push_string(self, OBJECT_BYTES, 4); break;
    case BINBYTES8: push_string(self, OBJECT_BYTES, 8); break;
    case GLOBAL:
        take_line(self);
        push(self, take_line(self));
        break;
    case STACK_GLOBAL: push_index(self, pop_tuple(self, 2).items[1]); break;
    case EMPTY_TUPLE: push(self, pop_tuple(self, 0)); break;
    case TUPLE1:
    case TUPLE2:
    case TUPLE3: push(self, pop_tuple(self, opcode - TUPLE1 + 1)); break;
    case TUPLE: {
        Object tuple = pop_tuple(self, count_marked(self));
        pop(self);
        push(self, tuple);
        break;
    }
    case SETITEM: set_items(self, 1); break;
    case SETITEMS:
        set_items(self, count_marked(self) / 2);
        pop(self);
        break;
    case REDUCE: reduce(self); break;
    case BUILD: build(self); break;
    case MEMOIZE: memoize(self, self->memo_count); break;
    case BINPUT: memoize(self, take_number(self, 1)); break;
    case LONG_BINPUT: memoize(self, take_number(self, 4)); break;
    case BINGET: recall(self, take_number(self, 1)); break;
    case LONG_BINGET: recall(self, take_number(self, 4)); break;
    default: return false;
    }
    return true;
}

static bool run_all(Unpickler *self, const char *start, Error *error)
{
    for (;;) {
        size_t place = (size_t)(self->at - start), opcode = take_number(self, 1);
        if (opcode == STOP)
            return true;
        if (!self->is_malformed && !run_opcode(self, opcode))
            return error_set(error,
                             "byte %zu has the opcode 0x%02zx, so this is not a pickled "
                             "dictionary of NumPy arrays",
                             place, opcode);
        if (self->is_malformed)
            return error_set(error, "the pickle is cut short or damaged at byte %zu", place);
    }
}

bool pickled_arrays_parse(Bytes *pickle, PickledArrays *arrays, Error *error)
{
    Unpickler self = {pickle->data, pickle->data + pickle->size, .arrays = arrays};
    push(&self, (Object){.kind = OBJECT_OTHER});
    pop(&self);
    bool parsed = run_all(&self, pickle->data, error);
    free(self.objects);
    free(self.stack);
    free(self.memo);
    return parsed;
}

const PickledArray *pickled_arrays_find(const PickledArrays *arrays, const char *name)
{
    for (size_t i = 0; i < arrays->count; i++)
        if (arrays->items[i].name_size == strlen(name) &&
            !memcmp(arrays->items[i].name, name, strlen(name)))
            return &arrays->items[i];
    return NULL;
}
