/* Prints how the inputs are laid out, as settings of [data]. */
#pragma once

#include "trainer/tasks/browse.h"

/* `layout` is that of the first input, as `decoding` reads it. A choice is left out if the sample
 * leaves it open, or if another of the inputs, or of data.dev and data.test, settles it otherwise.
 */
void layout_settings_append(Bytes *out, const InputLayout *layout, const Decoding *decoding,
                            const Strings *inputs);
