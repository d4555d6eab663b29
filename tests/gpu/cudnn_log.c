/* Stands in front of the simulated cuDNN, and logs the settings that it leaves out.
 * Each pass gets lines `rnn_settings ...` just before its own; the harness joins them. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "simulated.h"

#define NEXT(function) ((__typeof__(&function))dlsym(RTLD_NEXT, #function))

struct dropout {
    float rate;
    unsigned long long seed;
};

/* Newest first, since the address of a destroyed descriptor is used again. */
static struct network {
    const void *descriptor;
    char settings[256];
    struct network *older;
} *networks;

int cudnnCreateDropoutDescriptor(struct dropout **made) {
    *made = calloc(1, sizeof **made);
    DONE;
}

int cudnnSetDropoutDescriptor(struct dropout *dropout, void *handle, float rate, void *states,
                              size_t size, unsigned long long seed) {
    *dropout = (struct dropout){rate, seed};
    DONE;
}

int cudnnSetRNNDescriptor_v8(void *rnn, int algorithm, int cell, int bias, int direction,
                             int input_mode, int dtype, int precision, int math, int input,
                             int hidden, int projection, int layers, struct dropout *dropout,
                             unsigned flags) {
    static const char *cells[] = {"rnn_relu", "rnn_tanh", "lstm", "gru"};
    static const char *dtypes[] = {"float32", "float64", "float16"};
    struct network *network = calloc(1, sizeof *network);
    network->descriptor = rnn;
    snprintf(network->settings, sizeof network->settings,
             "mode=%s directions=%d input_mode=%s dtype=%s input=%d hidden=%d layers=%d "
             "dropout=%g seed=%llu",
             cells[cell], direction + 1, input_mode ? "skip_input" : "linear_input",
             dtype < 3 ? dtypes[dtype] : "other", input, hidden, layers,
             dropout ? dropout->rate : 0, dropout ? dropout->seed : 0);
    network->older = __atomic_exchange_n(&networks, network, __ATOMIC_SEQ_CST);
    return NEXT(cudnnSetRNNDescriptor_v8)(rnn, algorithm, cell, bias, direction, input_mode, dtype,
                                          precision, math, input, hidden, projection, layers,
                                          dropout, flags);
}

/* Before a pass, its thread describes the states and then the output. */
static _Thread_local int states[3], latest[3];

int cudnnSetTensorNdDescriptor(void *tensor, int dtype, int rank, const int *dims,
                               const int *strides) {
    memcpy(states, latest, sizeof states);
    if (rank == 3) memcpy(latest, dims, sizeof latest);
    DONE;
}

/* TensorFlow asks this before each pass, in either direction. */
int cudnnGetRNNTempSpaceSizes(void *handle, void *rnn, int training, void *data, size_t *work,
                              size_t *reserve) {
    struct network *network = networks;
    while (network->descriptor != rnn) network = network->older;
    sim_log("rnn_settings", "%s training=%d states=%d,%d,%d", network->settings, training,
            states[0], states[1], states[2]);
    return NEXT(cudnnGetRNNTempSpaceSizes)(handle, rnn, training, data, work, reserve);
}

/* A forward pass leaves its number in the reserve space. A backward pass logs the number that it
 * finds there, and wipes it, as cuDNN overwrites that buffer. */
typedef void *any;

int cudnnRNNForward(any handle, any rnn, int training, any lengths, any x_desc, any x, any y_desc,
                    any y, any h_desc, any hx, any hy, any c_desc, any cx, any cy,
                    size_t weights_size, any weights, size_t work_size, any work,
                    size_t reserve_size, long *reserve) {
    static long passes;
    sim_log("rnn_settings", "stamp=%ld", reserve_size ? *reserve = ++passes : 0);
    return NEXT(cudnnRNNForward)(handle, rnn, training, lengths, x_desc, x, y_desc, y, h_desc, hx,
                                 hy, c_desc, cx, cy, weights_size, weights, work_size, work,
                                 reserve_size, reserve);
}

int cudnnRNNBackwardData_v8(any handle, any rnn, any lengths, any y_desc, any y, any dy, any x_desc,
                            any dx, any h_desc, any hx, any dhy, any dhx, any c_desc, any cx,
                            any dcy, any dcx, size_t weights_size, any weights, size_t work_size,
                            any work, size_t reserve_size, long *reserve) {
    sim_log("rnn_settings", "stamp=%ld", *reserve);
    *reserve = 0;
    return NEXT(cudnnRNNBackwardData_v8)(handle, rnn, lengths, y_desc, y, dy, x_desc, dx, h_desc,
                                         hx, dhy, dhx, c_desc, cx, dcy, dcx, weights_size, weights,
                                         work_size, work, reserve_size, reserve);
}
