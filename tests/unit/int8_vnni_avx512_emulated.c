#ifdef __x86_64__
#include "tests/unit/int8_emulation.h"

#define int8_vnni_avx512 int8_vnni_avx512_emulated
#include "kernels/cpu/int8_vnni_avx512.c" // NOLINT(bugprone-suspicious-include)
#endif
