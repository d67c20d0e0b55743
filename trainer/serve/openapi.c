#include "trainer/serve/openapi.h"

/* tools/rules.mk makes this file's object depend on the included one. */
__asm__(".pushsection .rodata\n"
        ".global OPENAPI_DOCUMENT\n"
        ".hidden OPENAPI_DOCUMENT\n"
        "OPENAPI_DOCUMENT:\n"
        ".incbin \"trainer/serve/openapi.json\"\n"
        ".byte 0\n"
        ".popsection");
