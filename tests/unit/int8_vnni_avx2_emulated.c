#ifdef __x86_64__
#include "tests/unit/int8_emulation.h"

#define int8_vnni_avx2 int8_vnni_avx2_emulated
#include "kernels/cpu/int8_vnni_avx2.c" // NOLINT(bugprone-suspicious-include)
#endif
