/* Layer norm and RMS norm. The outputs may be the inputs. */

#include "kernels.h"

#define TASK_ROWS 64

static void norm_task(const void *shared, isize number, void *scratch) {
    const Norm job = *(const Norm *)shared;
    const isize width = job.width;
    for (isize row = number * TASK_ROWS; row < MIN(job.rows, (number + 1) * TASK_ROWS); row++) {
        const float *inputs = job.inputs + row * width;
        floats sums = splat(0), squares = splat(0);
        for (isize at = 0; job.centred && at < width; at += LANES)
            sums += load_some(inputs + at, width - at, 0);
        const float mean = sum_of(sums) / width;
        for (isize at = 0; at < width; at += LANES) {
            floats centred = load_some(inputs + at, width - at, mean) - mean;
            squares += centred * centred;
        }
        const float scale = 1 / sqrtf(sum_of(squares) / width + job.eps);
        for (isize at = 0; at < width; at += LANES) {
            floats value = (load_some(inputs + at, width - at, 0) - mean) * scale;
            value *= load_some(job.weight + at, width - at, 0);
            if (job.bias) value += load_some(job.bias + at, width - at, 0);
            store_some(job.outputs + row * width + at, width - at, value);
        }
    }
}

bool norm(const Norm *job, int threads) {
    return run_tasks(norm_task, job, divide_up(job->rows, TASK_ROWS), 0, threads);
}
