/* What each family of models calls its parameters. Ours are saved under Hugging Face's names. */
#pragma once

#include "trainer/model/text/family.h"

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
Name param_name(const Family *family, Address address);

/* The other names that a file may have it under, from 0: with or without the family's prefix, and
 * as TensorFlow had it. "" after the last. */
Name param_name_variant(const Family *family, Address address, size_t variant);

/* Its file's, among ERNIE-Doc's variables. If layers `share` their biases, those have names of
 * their own. */
Name param_name_in_paddle(Address address, bool shares);
