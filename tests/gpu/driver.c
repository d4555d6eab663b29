/* Stands in front of the simulated driver, and fills in two calls that it leaves open. */
#include "simulated.h"

enum { DEVICE_ORDINAL = 9 };

/* Before some copies TensorFlow asks which GPU holds a buffer, and aborts without an answer. */
int cuPointerGetAttribute(int *value, int which, void *address) {
    if (which == DEVICE_ORDINAL) *value = 0;
    DONE_WITH("attribute=%d", which);
}

int cuCtxGetDevice(int *device);

/* An event follows each copy, so this tells which of the machine's GPUs is at work. */
int cuEventRecord(void *event, void *stream) {
    int device;
    cuCtxGetDevice(&device);
    DONE_WITH("device=%d", device);
}
