/* Pooling: the mean of a run of tokens. That of no tokens is zero. */

#include "kernels.h"

static void average_task(const void *shared, isize number, void *scratch) {
    const Average *job = shared;
    const int64_t *pick = job->picks + 3 * number;
    const isize width = job->width, tokens = pick[2] - pick[1];
    const float *first = job->hidden + (job->bounds[pick[0]] + pick[1]) * width;
    for (isize at = 0; at < width; at += LANES) {
        floats sums = splat(0);
        for (isize token = 0; token < tokens; token++)
            sums += load_some(first + token * width + at, width - at, 0);
        store_some(job->outputs + number * width + at, width - at, sums / (float)MAX(1, tokens));
    }
}

bool average(const Average *job, int threads) {
    return run_tasks(average_task, job, job->count, 0, threads);
}
