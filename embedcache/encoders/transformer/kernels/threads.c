/* Sharing tasks among torch's own OpenMP threads. No second runtime is linked. */

#include <stdatomic.h>
#include <stdlib.h>

#include "kernels.h"

Parallel openmp_parallel;

typedef struct {
    Task task;
    const void *job;
    isize count, scratch_words;
    _Atomic isize next;
    atomic_bool failed;
} Queue;

static void work(void *shared) {
    Queue *queue = shared;
    char *memory = malloc(queue->scratch_words * sizeof(word) + CACHE_LINE);
    if (!memory) {
        queue->failed = true;
        return;
    }
    for (isize number; (number = queue->next++) < queue->count;)
        queue->task(queue->job, number, on_cache_line(memory));
    free(memory);
}

bool run_tasks(Task task, const void *job, isize count, isize scratch_words, int threads) {
    Queue queue = {task, job, count, scratch_words, 0, false};
    /* All the threads or one: OpenMP ends those that a smaller team leaves out. */
    if (count > 1 && threads > 1 && openmp_parallel) openmp_parallel(work, &queue, threads, 0);
    else work(&queue);
    return !queue.failed;
}
