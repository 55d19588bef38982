// The pass that owns keys and values while q and the gradient of y stream by. It gives the gradients of k and v.
//
// Its scores are transposed, so that the weights and the scores' gradients are in registers as the next products take them.
// Computing the scores again costs two more products than one pass for all three gradients, but that pass would have to
// add up the gradient of q across blocks, in an order that changes from run to run.

template <class T, class M, bool MASKED, bool DROPS, int HEAD, int GROUPS_, int STEP_> struct KeyPass {
    static constexpr int GROUPS = GROUPS_, STEP = STEP_, OWNED = 2;
    static constexpr bool READS_STATISTICS = true;
    enum { OWN_K, OWN_V };
    enum { QUERIES, UPSTREAM, SUMMED = QUERIES };
    typedef Pipeline<HEAD, GROUPS, OWNED, STEP, 3> Shared;
    typedef Problem<T, M> Given;

    Shared& shared;
    const Given& problem;
    int band_top;
    Item item;
    f32 scores[STEP / 2], slopes[STEP / 2], key_sums[HEAD / 2], value_sums[HEAD / 2];
    u32 weights[STEP / 4], narrow_slopes[STEP / 4];
    HeadDraws draws;

    static __forceinline__ Item locate(const Given& problem, int position) {
        Item item = problem.schedule.place(position, GROUPS * BAND);
        const int queries = int(problem.sizes.queries);
        item.first = problem.sizes.causal ? item.top : 0, item.mask_edge = queries;
        if (MASKED && problem.spans.first) {
            const int end = min(item.top + GROUPS * BAND, int(problem.sizes.keys));
            int first_seeing = queries, masked_until = 0;
#pragma unroll 1
            for (int band = threadIdx.x % WARP; band < problem.bands(); band += WARP) {
                const int2 span = *problem.spans.row(item.at, band);
                if (span.y > item.top) first_seeing = min(first_seeing, band * BAND);
                if (span.x < end) masked_until = (band + 1) * BAND;
            }
            item.first = max(item.first, __reduce_min_sync(ALL_LANES, first_seeing));
            item.mask_edge = __reduce_max_sync(ALL_LANES, masked_until);
        }
        item.first = min(item.first, queries - 1) / 16 * 16;
        item.steps = (queries - item.first + STEP - 1) / STEP;
        return item;
    }

    __forceinline__ int key(int r) const { return item.top + band_top + row_in_band() + 8 * r; }

    __forceinline__ void begin_item(u32) {
        if constexpr (DROPS) draws.start(problem.dropout, item.head);
    }

    __forceinline__ void start_scores(u32 own_use, u32 use) {
        shared.rings[QUERIES].await_filled(use), shared.rings[UPSTREAM].await_filled(use);
        pin(scores), pin(slopes);
        begin_products();
        start_dots<T>(scores, shared.own_tile(OWN_K, own_use), band_top, shared.streamed(QUERIES, use));
        start_dots<T>(slopes, shared.own_tile(OWN_V, own_use), band_top, shared.streamed(UPSTREAM, use));
        end_products();
    }

    __forceinline__ void end_scores(u32) { pin(scores), pin(slopes); }

    __forceinline__ void start_sums(u32 use) {
        pin(key_sums), pin(value_sums), pin(weights), pin(narrow_slopes);
        begin_products();
        start_weighted_sums<T>(value_sums, weights, shared.streamed(UPSTREAM, use));
        start_weighted_sums<T>(key_sums, narrow_slopes, shared.streamed(QUERIES, use));
        end_products();
    }

    __forceinline__ void end_sums(u32 use) {
        pin(key_sums), pin(value_sums);
        shared.rings[QUERIES].release(use), shared.rings[UPSTREAM].release(use);
    }

    // Scales the scores and applies the mask.
    __forceinline__ void apply_mask(int first_query) {
        const AttentionSizes& p = problem.sizes;
        const int own_query = first_query + first_column(), stride = int(problem.mask.row_stride);
#pragma unroll
        for (int r = 0; r < 2; ++r) {
            const M* column = problem.mask.row(item.at, own_query) + min(key(r), int(p.keys) - 1) * problem.mask.column_stride;
            if (stride == 0) {
                const M element = *column;
#pragma unroll
                for (int j = 0; j < STEP / 4; ++j) scores[j / 2 * 4 + 2 * r + j % 2] = masked(scores[j / 2 * 4 + 2 * r + j % 2] * f32(p.scale), element);
            } else {
#pragma unroll
                for (int j = 0; j < STEP / 4; ++j) {
                    const int c = j / 2 * 8 + j % 2, i = j / 2 * 4 + 2 * r + j % 2;
                    scores[i] = masked(scores[i] * f32(p.scale), c < int(p.queries) - own_query ? column[c * stride] : M{});
                }
            }
        }
    }

    __forceinline__ void weigh(u32 use, int first_query) {
        const AttentionSizes& p = problem.sizes;
        f32 unit = f32(p.scale);
        if (MASKED && first_query < item.mask_edge) apply_mask(first_query), unit = 1.0f;
#pragma unroll
        for (int chunk = 0; chunk < STEP / 16; ++chunk) {
            const Statistics& statistics = shared.statistics[use % Shared::STAGES][chunk];
            bool kept[2][2][2];
#pragma unroll
            for (int e = 0; e < 2 && DROPS; ++e) draws.draw(first_query + 16 * chunk + first_column() + e, key(0), kept[e]);
#pragma unroll
            for (int half = 0; half < 2; ++half) {
                const int column = 8 * half + first_column();
                const Pack<f32, 2> offsets = load<2>(statistics.offsets + column), deltas = load<2>(statistics.deltas + column);
                const Pack<f32, 2> maxima = load<2>(statistics.maxima + column);
#pragma unroll
                for (int j = 0; j < 4; ++j) {
                    const int i = 8 * chunk + 4 * half + j, r = j / 2, e = j % 2;
                    const f32 weight = quick_exp2(MASKED ? fma(fma(scores[i], unit, -maxima[e]), LOG2_E, -offsets[e]) : fma(scores[i], unit * LOG2_E, -offsets[e]));
                    scores[i] = !DROPS || kept[e][half][r] ? weight : 0.0f;
                    slopes[i] = DROPS ? fma(scores[i] * f32(problem.dropout.boost), slopes[i], -weight * deltas[e]) : weight * (slopes[i] - deltas[e]);
                }
            }
        }
        // Past the last query the statistics are leftovers, so these are replaced and not multiplied.
        if (first_query + STEP > int(p.queries) || (p.causal && first_query < item.top + band_top + BAND - 1)) {
            const int own_query = first_query + first_column(), end = int(p.queries) - own_query;
            const int starts[2] = {p.causal ? key(0) - own_query : 0, p.causal ? key(1) - own_query : 0};
#pragma unroll
            for (int i = 0; i < STEP / 2; ++i)
                if (i / 4 * 8 + i % 2 >= end || i / 4 * 8 + i % 2 < starts[i / 2 % 2]) scores[i] = slopes[i] = 0.0f;
        }
        pin(scores), pin(slopes);
    }

    __forceinline__ void fade_sums() {}

    __forceinline__ void narrow_weights() { narrow_all<T>(weights, scores), narrow_all<T>(narrow_slopes, slopes); }

    __forceinline__ void write_results() {
        const AttentionSizes& p = problem.sizes;
        const int row = key(threadIdx.x % 2);
        const f32 boost = DROPS ? f32(problem.dropout.boost) : 1.0f;
        drain_rows(key_sums, {f32(p.scale), f32(p.scale)}, row < int(p.keys) ? problem.results[0].row(item.at, row) : nullptr, int(p.depth));
        drain_rows(value_sums, {boost, boost}, row < int(p.keys) ? problem.results[1].row(item.at, row) : nullptr, int(p.width));
    }
};

template <class T, class M, bool MASKED, bool DROPS, int HEAD, int GROUPS, int STEP>
__global__ void __launch_bounds__((GROUPS + 1) * WARPGROUP, 1) attend_by_keys(BY_VALUE Problem<T, M> problem) {
    run_pass<KeyPass<T, M, MASKED, DROPS, HEAD, GROUPS, STEP>>(problem);
}
