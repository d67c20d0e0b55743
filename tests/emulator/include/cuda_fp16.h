#pragma once

#include "tests/emulator/narrow.h"

#define __float2half half_from_float
#define __half_as_ushort(bits) (bits)
#define __half2float float_from_half
#define __ushort_as_half(bits) (bits)
