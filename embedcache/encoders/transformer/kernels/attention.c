/* Self-attention over windows that lie end to end. For each head of a window, the keys and values
 * are laid out for the product, and the queries go through them a few at a time. */

#include "kernels.h"

#define QUERIES (4 * TILE_ROWS)
#define LOG2_E 1.44269504f

/* One head of one window, and where its scratch memory lies. */
typedef struct {
    const Attention *job;
    isize start, length, head;
    isize padded_width, score_stride;
    word *keys;    /* (panels of keys, words of a head, PANEL) */
    word *values;  /* (words of keys, padded width) */
    word *queries; /* (QUERIES, padded width) */
    float *scores; /* (QUERIES, score stride) */
    float *mixed;  /* (QUERIES, padded width) */
} Head;

INLINE const float *row_of(Heads heads, const Head *head, isize token) {
    return heads.values + (head->start + token) * heads.token_stride +
           head->head * heads.head_stride;
}

INLINE float *output_of(const Head *head, isize token) {
    const Attention *job = head->job;
    return job->outputs + ((head->start + token) * job->heads + head->head) * job->width;
}

/* A head's rows lie too far apart for the CPU to fetch them ahead by itself. */
INLINE void fetch(const Head *head, isize token, isize heads_ahead) {
    const Heads all[] = {head->job->q, head->job->k, head->job->v};
    for (int which = 0; which < 3; which++) {
        const float *row = row_of(all[which], head, token) + heads_ahead * all[which].head_stride;
        for (isize at = 0; at < head->job->width; at += CACHE_LINE / sizeof(float))
            __builtin_prefetch(row + at, 0, 2);
    }
}

INLINE void convert(Precision precision, const float *from, isize width, float scale, word *to) {
    for (isize at = 0; at < width; at += LANES)
        store_as(precision, to, at, load_some(from + at, width - at, 0) * scale);
}

/* Keys often share a large offset. The softmax ignores it, but it would use up bf16's few bits. */
INLINE void average_keys(const Head *head, float *mean) {
    const isize width = head->job->width;
    for (isize at = 0; at < width; at += LANES) {
        floats sums = splat(0);
        for (isize key = 0; key < head->length; key++)
            sums += load_some(row_of(head->job->k, head, key) + at, width - at, 0);
        store(mean + at, sums * (1.0f / head->length));
    }
}

INLINE void lay_out_keys(Precision precision, const Head *head) {
    const isize width = head->job->width, depth = words_for(width, precision);
    const isize last = (head->length - 1) / LANES * LANES;
    for (isize step = 0; step < depth; step++)
        store(head->keys + (last / PANEL * depth + step) * PANEL + last % PANEL, splat(0));
    if (precision == BF16) average_keys(head, head->mixed);
    for (isize key = 0; key < head->length; key++) {
        const word *row = (const word *)row_of(head->job->k, head, key);
        if (precision == BF16) {
            for (isize at = 0; at < width; at += LANES) {
                floats value = load_some((const float *)row + at, width - at, 0);
                store_as(BF16, head->queries, at, value - load(head->mixed + at));
            }
            row = head->queries;
        }
        word *column = head->keys + key / PANEL * depth * PANEL + key % PANEL;
#pragma GCC unroll 8
        for (isize step = 0; step < depth; step++) column[step * PANEL] = row[step];
    }
}

INLINE void lay_out_values(Precision precision, const Head *head) {
    const isize width = head->job->width;
    word *to = head->values;
    for (isize key = 0; key < head->length; key += 1 << precision, to += head->padded_width) {
        const float *row = row_of(head->job->v, head, key);
        for (isize at = 0; at < width; at += LANES) {
            floats value = load_some(row + at, width - at, 0);
            if (precision == BF16) { /* A word holds one channel of two keys, each rounded. */
                floats next = splat(0);
                if (key + 1 < head->length)
                    next = load_some(row + head->job->v.token_stride + at, width - at, 0);
                value = pair_up(value, next);
            }
            store(to + at, value);
        }
    }
}

/* Turn one query's scores, for the keys from `low` to `high`, into weights. Returns their sum. */
INLINE float softmax(Precision precision, const Head *head, isize query, float *scores, isize low,
                     isize high) {
    const Attention *job = head->job;
    const isize count = high - low;
    if (job->bias) {
        const float *bias =
            job->bias + (head->head * job->bias_size + query) * job->bias_size + low;
        for (isize at = 0; at < count; at += LANES)
            store(scores + at, load(scores + at) + LOG2_E * load_some(bias + at, count - at, 0));
    }
    const isize first = query - job->left - low, end = MIN(count, query + job->right + 1 - low);
    floats highest = splat(-INFINITY);
    for (isize at = 0; at < count; at += LANES) {
        floats some = load(scores + at);
        if (at < first || at + LANES > end) {
            some = only_lanes(some, first - at, end - at, -INFINITY);
            store(scores + at, some);
        }
        highest = larger(highest, some);
    }
    const float peak = max_of(highest);
    floats sums = splat(0);
    for (isize at = 0; at < count; at += LANES) {
        floats weights = power_of_two(load(scores + at) - peak, precision == FP32);
        store_as(precision, (word *)scores, at, weights);
        sums += weights;
    }
    return sum_of(sums);
}

INLINE void attend_queries(Precision precision, const Head *head, isize first, isize rows) {
    const Attention *job = head->job;
    const isize width = job->width, padded = head->padded_width,
                depth = words_for(width, precision);
    const isize low = MAX(0, first - job->left) / PANEL * PANEL;
    const isize high = MIN(head->length, first + rows + job->right);
    const float scale = LOG2_E / sqrtf(width);
    for (isize row = 0; row < rows; row++)
        convert(precision, row_of(job->q, head, first + row), width, scale,
                head->queries + row * padded);

    Product product = {precision,
                       head->queries,
                       .a_stride = padded,
                       .b_stride = PANEL,
                       .c_stride = head->score_stride,
                       .rows = rows,
                       .depth = depth};
    for (isize key = low; key < high; key += PANEL) {
        product.b = head->keys + key * depth, product.c = head->scores + key - low;
        product.vectors = MIN(TILE_VECTORS, divide_up(high - key, LANES));
        multiply(&product);
    }
    float sums[QUERIES];
    for (isize row = 0; row < rows; row++) {
        float *scores = head->scores + row * head->score_stride;
        fetch(head, first + row, 1);
        sums[row] = softmax(precision, head, first + row, scores, low, high);
    }

    product = (Product){precision,
                        (word *)head->scores,
                        .a_stride = head->score_stride,
                        .b_stride = padded,
                        .c_stride = padded,
                        .rows = rows,
                        .depth = words_for(high - low, precision)};
    for (isize at = 0; at < width; at += PANEL) {
        product.b = head->values + words_for(low, precision) * padded + at;
        for (isize row = 0; row < rows; row++)
            for (isize ahead = at; ahead < MIN(width, at + PANEL);
                 ahead += CACHE_LINE / sizeof(float))
                __builtin_prefetch(output_of(head, first + row) + ahead, 1, 2);
        product.c = head->mixed + at;
        product.vectors = MIN(TILE_VECTORS, (padded - at) / LANES);
        multiply(&product);
    }
    for (isize row = 0; row < rows; row++) {
        float *outputs = output_of(head, first + row);
        const float inverse = 1 / sums[row];
        for (isize at = 0; at < width; at += LANES)
            store_some(outputs + at, width - at, load(head->mixed + row * padded + at) * inverse);
    }
}

INLINE void attend_in(Precision precision, const Head *head) {
    lay_out_keys(precision, head);
    lay_out_values(precision, head);
    for (isize first = 0; first < head->length; first += QUERIES)
        attend_queries(precision, head, first, MIN(QUERIES, head->length - first));
}

typedef struct {
    const Attention *job;
    isize shares; /* Into so many tasks are a window's heads divided. */
} Plan;

static void attention_task(const void *shared, isize number, void *scratch) {
    const Plan *plan = shared;
    const Attention *job = plan->job;
    const int64_t *bounds = job->bounds + number / plan->shares;
    const isize share = number % plan->shares, end = job->heads * (share + 1) / plan->shares;
    Head head = {job, bounds[0], bounds[1] - bounds[0], job->heads * share / plan->shares};
    if (!head.length) return;
    const isize keys = round_up(head.length, PANEL), padded = round_up(job->width, LANES);
    head.padded_width = padded, head.score_stride = keys + LANES;
    head.keys = scratch;
    head.values = head.keys + keys * padded;
    head.queries = head.values + keys * padded;
    head.mixed = (float *)head.queries + QUERIES * padded;
    head.scores = head.mixed + QUERIES * padded;
    for (isize token = 0; token < head.length; token++) fetch(&head, token, 0);
    for (; head.head < end; head.head++) {
        if (HAS_BF16 && job->precision == BF16) attend_in(BF16, &head);
        else attend_in(FP32, &head);
    }
}

bool attend(const Attention *job, int threads) {
    const isize keys = round_up(job->longest, PANEL), padded = round_up(job->width, LANES);
    const isize words = 2 * (keys + QUERIES) * padded + QUERIES * (keys + LANES);
    const isize tasks = job->windows > 1 ? 8 * threads : threads; /* Windows differ in length. */
    Plan plan = {job, MIN(job->heads, divide_up(tasks, MAX(1, job->windows)))};
    return run_tasks(attention_task, &plan, job->windows * plan.shares, words, threads);
}
