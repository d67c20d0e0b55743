/* For the cases of test_kernels: host arrays with a copy on the device that is being tested. */
#pragma once

#include "tests/unit/support.h"

#include "kernels/device.h"

#include <math.h>

extern Device *device;
extern double gemm_tolerance; /* relative to the sum of the terms' magnitudes */

/* From -1 to 1; and from 0 to before the bound. */
float draw(void);
uint32_t draw_below(size_t bound);

/* These last until release_all. */
void *zeros(size_t count, size_t size);
float *randoms(size_t count);
void release_all(void);

/* The array's copy on the device, made at the first call; and what that holds now. */
void *on_device(const void *host);
void *downloaded(const void *host);

/* A copy of the descriptor on the device. */
const StepDescriptor *step_on_device(StepDescriptor step);

#define assert_near(found, expected, tolerance)                                 \
    do {                                                                        \
        if (!(fabs((double)(found) - (expected)) <= (tolerance)))               \
            fail_msg("%s is %.9g, and should be %.9g", #found, (double)(found), \
                     (double)(expected));                                       \
    } while (0)

/* Each is in the file of its name, and returns how many cases failed. */
int run_linear_cases(void);
int run_click_cases(void);
int run_update_cases(void);
int run_sequence_cases(void);
