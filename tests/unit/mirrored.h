/* For the cases of test_kernels: host arrays with a copy on the device that is being tested. */
#pragma once

#include "tests/unit/support.h"

#include "kernels/device.h"

#include <math.h>

extern Device *device;
extern double gemm_tolerance; /* relative to the sum of the terms' magnitudes */

/* Whether activations are now in the device's 16-bit type. */
extern bool is_16_bit;

/* The value, rounded as an activation is; and how large that error can be, relative to the value.
 */
float as_activation(float value);
double activation_tolerance(void);

/* From -1 to 1; and from 0 to before the bound. */
float draw(void);
uint32_t draw_below(size_t bound);

/* These last until release_all. */
void *zeros(size_t count, size_t size);
float *randoms(size_t count);
float *activations(size_t count); /* random. The host has them as floats, whatever their type */
void release_all(void);

/* The array's copy on the device, made at the first call; and what that holds now. */
void *on_device(const void *host);
void *downloaded(const void *host);

/* A copy of the descriptor on the device. */
const StepDescriptor *step_on_device(StepDescriptor step);

/* The device has `expected`, on top of what the array held before if it `adds`. */
void check_all(const float *host, const double *expected, size_t count, bool adds,
               double tolerance);

/* A dropout whose pointers are the host's; the same on the device; and its factor for an element.
 */
Dropout make_dropout(size_t rows, bool drops);
Dropout dropout_on_device(Dropout dropout);
double dropout_factor(const Dropout *dropout, size_t row, size_t head, size_t column);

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
int run_sentence_cases(void);
int run_attention_cases(void);
int run_gpu_cases(void);
