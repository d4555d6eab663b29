/* Stands in front of the simulated driver, and answers a question that it leaves open. */
#include "simulated.h"

enum { DEVICE_ORDINAL = 9 };

/* Before some copies TensorFlow asks which GPU holds a buffer, and aborts without an answer. */
int cuPointerGetAttribute(int *value, int which, void *address) {
    if (which == DEVICE_ORDINAL) *value = 0;
    DONE_WITH("attribute=%d", which);
}
