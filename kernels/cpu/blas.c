#include "kernels/cpu/blas.h"

#include "pipeline/base/log.h"

#include <dlfcn.h>
#include <strings.h>

enum { ROW_MAJOR = 101, AS_IS = 111, TRANSPOSED = 112 };

static void (*sgemm)(int order, int a_form, int b_form, int rows, int columns, int depth,
                     float alpha, const float *a, int a_stride, const float *b, int b_stride,
                     float beta, float *c, int c_stride);

/* On a CPU newer than itself, OpenBLAS falls back to the kernels for one of these old cores, and
 * runs at a third of the speed. */
static void check_core(const char *core)
{
    static const char *const OLD[] = {"Prescott",  "Core2",  "Nehalem", "Sandybridge",
                                      "Barcelona", "Katmai", "generic"};
    Isa isa = machine_isa();
    for (size_t i = 0; i < sizeof OLD / sizeof *OLD; i++)
        if (isa != ISA_PORTABLE && !strcasecmp(core, OLD[i]))
            log_warning("OpenBLAS has picked its slow %s kernels for this %s CPU. Set "
                        "OPENBLAS_CORETYPE=%s in the environment, or install a newer OpenBLAS.",
                        core, machine_isa_name(isa), isa == ISA_AVX512 ? "SkylakeX" : "Haswell");
}

static void load(void)
{
    void *library = dlopen("libopenblas.so.0", RTLD_NOW);
    void (*set_threads)(int) =
        library ? (void (*)(int))dlsym(library, "openblas_set_num_threads") : NULL;
    const char *(*core)(void) =
        library ? (const char *(*)(void))dlsym(library, "openblas_get_corename") : NULL;
    if (!set_threads || !core) {
        log_warning("wide layers would train faster with OpenBLAS: %s", dlerror());
        return;
    }
    set_threads(1);
    check_core(core());
    sgemm = (__typeof__(sgemm))dlsym(library, "cblas_sgemm");
}

bool blas_is_available(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return sgemm;
}

void blas_multiply(const Gemm *gemm)
{
    /* A dimension of one has both strides 1, and then either form would do. */
    Matrix a = gemm->a, b = gemm->b;
    bool a_as_is = a.across == 1 && a.down >= gemm->depth;
    bool b_as_is = b.across == 1 && b.down >= gemm->columns;
    sgemm(ROW_MAJOR, a_as_is ? AS_IS : TRANSPOSED, b_as_is ? AS_IS : TRANSPOSED, (int)gemm->rows,
          (int)gemm->columns, (int)gemm->depth, 1, a.data, (int)(a_as_is ? a.down : a.across),
          b.data, (int)(b_as_is ? b.down : b.across), gemm->accumulate, gemm->c,
          (int)gemm->c_stride);
}
