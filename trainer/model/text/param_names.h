/* What each family of models calls its parameters. Ours are saved under Hugging Face's names. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct Family;

typedef enum Member {
    MEMBER_WORDS,
    MEMBER_POSITIONS,
    MEMBER_SEGMENTS,
    MEMBER_EMBEDDING_NORM,
    MEMBER_POSITION_NORM,
    MEMBER_QUERY,
    MEMBER_KEY,
    MEMBER_VALUE,
    MEMBER_OUTPUT_PROJECTION,
    MEMBER_ATTENTION_NORM,
    MEMBER_RELATIVE_POSITION,
    MEMBER_CONTENT_BIAS,
    MEMBER_POSITION_BIAS,
    MEMBER_INNER,
    MEMBER_OUTER,
    MEMBER_LAYER_NORM,
    MEMBER_LAST_NORM,
    MEMBER_POOLER,
    MEMBER_CLASSES,
    MEMBER_SPANS,
    MEMBER_OUTPUT,
    MEMBERS
} Member;

/* A parameter's place in a model. */
typedef struct Address {
    Member member;
    uint32_t layer;
    bool is_bias;
    bool is_decoder, is_across; /* in a translator */
} Address;

typedef struct Name {
    char text[96];
} Name;

/* It is "" if the family has no such thing. */
Name param_name(const struct Family *family, Address address);

/* The other names that a file may have it under, from 0: with or without the family's prefix, and
 * as TensorFlow had it. "" after the last. */
Name param_name_variant(const struct Family *family, Address address, size_t variant);

/* Its file's, among ERNIE-Doc's variables. If layers `share` their biases, those have names of
 * their own. */
Name param_name_in_paddle(Address address, bool shares);
