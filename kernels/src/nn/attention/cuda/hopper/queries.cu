// The pass that owns queries while keys and values stream by. It gives attention's result or, as GRADIENT, that of q.
//
// The gradient is Σ weight * (dy · v - dy · y) * k over the keys, so it has the same running softmax, and needs nothing of the
// forward's but y. It also leaves each query's statistics for keys.cu.

template <class T, class M, bool MASKED, bool DROPS, int HEAD, int GROUPS_, int STEP_, bool GRADIENT> struct QueryPass {
    static constexpr int GROUPS = GROUPS_, STEP = STEP_, OWNED = GRADIENT ? 3 : 1;
    static constexpr bool READS_STATISTICS = false;
    enum { OWN_Q, OWN_DY, OWN_Y };
    enum { KEYS, VALUES, SUMMED = GRADIENT ? KEYS : VALUES, ONLY_SCORED = GRADIENT ? VALUES : KEYS };
    typedef Pipeline<HEAD, GROUPS, OWNED, STEP, GRADIENT ? 3 : 2> Shared;
    typedef Problem<T, M> Given;

    Shared& shared;
    const Given& problem;
    int band_top;
    Item item;
    f32 scores[STEP / 2], slopes[GRADIENT ? STEP / 2 : 1], sums[HEAD / 2];
    u32 weights[STEP / 4];
    f32 maxima[2], totals[2], fadings[2], deltas[2];
    HeadDraws draws;

    static __forceinline__ Item locate(const Given& problem, int position) {
        Item item = problem.schedule.place(position, GROUPS * BAND);
        int end = problem.sizes.key_limit(min(item.top + GROUPS * BAND, int(problem.sizes.queries)) - 1);
        item.first = item.mask_edge = 0;
        if (MASKED && problem.spans.first) {
            const int2 span = *problem.spans.row(item.at, min(item.top / BAND + int(threadIdx.x % WARP % GROUPS), problem.bands() - 1));
            item.mask_edge = __reduce_min_sync(ALL_LANES, span.x), end = min(end, max(__reduce_max_sync(ALL_LANES, span.y), 1));
        }
        item.steps = (end + STEP - 1) / STEP;
        return item;
    }

    __forceinline__ int query(int r) const { return item.top + band_top + row_in_band() + 8 * r; }

    __forceinline__ void begin_item(u32 own_use) {
        if constexpr (DROPS) draws.start(problem.dropout, item.head);
#pragma unroll
        for (int r = 0; r < 2; ++r) {
            maxima[r] = -infinity<f32>(), totals[r] = 0;
            if constexpr (GRADIENT) {
                // Both tiles have one swizzle, so any order of a row's packs will do. This one has no bank conflicts.
                f32 delta = 0;
#pragma unroll
                for (int i = 0; i < 2 * Shared::Own::STRETCHES; ++i) {
                    const int row = band_top + row_in_band() + 8 * r, pack = threadIdx.x % 8 ^ i % 2 * 4;
                    const Pack<u32, 4> dy = shared.own_tile(OWN_DY, own_use).packs[i / 2][row][pack], y = shared.own_tile(OWN_Y, own_use).packs[i / 2][row][pack];
#pragma unroll
                    for (int j = 0; j < 8; ++j) delta = fma(widen_half<T>(dy[j / 2], j % 2), widen_half<T>(y[j / 2], j % 2), delta);
                }
                deltas[r] = group_sum<4>(delta);
            }
        }
    }

    __forceinline__ void start_scores(u32 own_use, u32 use) {
        shared.rings[KEYS].await_filled(use);
        if constexpr (GRADIENT) shared.rings[VALUES].await_filled(use), pin(slopes);
        pin(scores);
        begin_products();
        start_dots<T>(scores, shared.own_tile(OWN_Q, own_use), band_top, shared.streamed(KEYS, use));
        if constexpr (GRADIENT) start_dots<T>(slopes, shared.own_tile(OWN_DY, own_use), band_top, shared.streamed(VALUES, use));
        end_products();
    }

    __forceinline__ void end_scores(u32 use) {
        pin(scores);
        if constexpr (GRADIENT) pin(slopes);
        shared.rings[ONLY_SCORED].release(use);
    }

    __forceinline__ void start_sums(u32 use) {
        if constexpr (!GRADIENT) shared.rings[VALUES].await_filled(use);
        pin(sums), pin(weights);
        begin_products();
        start_weighted_sums<T>(sums, weights, shared.streamed(SUMMED, use));
        end_products();
    }

    __forceinline__ void end_sums(u32 use) {
        pin(sums);
        shared.rings[SUMMED].release(use);
    }

    // Scales the scores and applies the mask.
    __forceinline__ void apply_mask(int first_key) {
        const AttentionSizes& p = problem.sizes;
        const int own_key = first_key + first_column(), stride = int(problem.mask.column_stride);
#pragma unroll
        for (int r = 0; r < 2; ++r) {
            const M* row = problem.mask.row(item.at, min(query(r), int(p.queries) - 1)) + own_key * problem.mask.column_stride;
            if (problem.has_paired_mask && first_key + STEP <= int(p.keys)) {
#pragma unroll
                for (int c = 0; c < STEP; c += 8) {
                    const Pack<M, 2> pair = load<2>(row + c);
#pragma unroll
                    for (int e = 0; e < 2; ++e) scores[c / 2 + 2 * r + e] = masked(scores[c / 2 + 2 * r + e] * f32(p.scale), pair[e]);
                }
            } else {
#pragma unroll
                for (int j = 0; j < STEP / 4; ++j) {
                    const int c = j / 2 * 8 + j % 2, i = j / 2 * 4 + 2 * r + j % 2;
                    scores[i] = masked(scores[i] * f32(p.scale), c < int(p.keys) - own_key ? row[c * stride] : M{});
                }
            }
        }
    }

    __forceinline__ void weigh(u32, int first_key) {
        // A maximum may lag by this much, so that the sums seldom need rescaling.
        constexpr f32 LAG = 4.0f;
        // Beyond this, the maximum must be subtracted before the change to base 2, whose rounding would show.
        constexpr f32 LARGE = 4096.0f;
        const AttentionSizes& p = problem.sizes;
        // What the scores have yet to be multiplied by. It is positive.
        f32 unit = f32(p.scale);
        if (MASKED && min(first_key + STEP, int(p.keys)) > item.mask_edge) apply_mask(first_key), unit = 1.0f;
        if (first_key + STEP > p.key_limit(item.top + band_top)) {
            const int visible[2] = {p.key_limit(query(0)) - first_key - first_column(), p.key_limit(query(1)) - first_key - first_column()};
#pragma unroll
            for (int i = 0; i < STEP / 2; ++i)
                if (i / 4 * 8 + i % 2 >= visible[i / 2 % 2]) scores[i] = -infinity<f32>();
        }
        f32 largest[4], origins[2];
#pragma unroll
        for (int i = 0; i < STEP / 2; ++i) largest[i % 4] = i < 4 ? scores[i] : fmax(largest[i % 4], scores[i]);
#pragma unroll
        for (int r = 0; r < 2; ++r) {
            const f32 candidate = group_max<4>(fmax(largest[2 * r], largest[2 * r + 1])) * unit;
            const bool rises = candidate > maxima[r] + LAG;
            fadings[r] = rises ? quick_exp2((maxima[r] - candidate) * LOG2_E) : 1.0f;
            maxima[r] = rises ? candidate : maxima[r];
            origins[r] = origin_of(maxima[r]);
        }
        if (__any_sync(ALL_LANES, fmax(fabs(origins[0]), fabs(origins[1])) > LARGE)) {
#pragma unroll
            for (int i = 0; i < STEP / 2; ++i) scores[i] = __fmul_rn(scores[i], unit) - origins[i / 2 % 2];
            unit = 1.0f, origins[0] = origins[1] = 0.0f;
        }
        f32 partial_totals[4];
#pragma unroll
        for (int i = 0; i < STEP / 2; ++i) {
            scores[i] = quick_exp2(fma(scores[i], unit * LOG2_E, origins[i / 2 % 2] * -LOG2_E));
            partial_totals[i % 4] = i < 4 ? scores[i] : partial_totals[i % 4] + scores[i];
        }
#pragma unroll
        for (int r = 0; r < 2; ++r) totals[r] = fma(totals[r], fadings[r], partial_totals[2 * r] + partial_totals[2 * r + 1]);
#pragma unroll
        for (int block = 0; block < STEP / 8; ++block) {
            bool kept[2][2] = {{true, true}, {true, true}};
            if constexpr (DROPS) draws.draw(query(0), first_key + first_column() + block / 2 * 16 + block % 2, kept);
#pragma unroll
            for (int j = 0; j < 4; ++j) {
                const int r = j % 2, i = block / 2 * 8 + block % 2 + 2 * j;
                if constexpr (GRADIENT) scores[i] *= fma(slopes[i], !DROPS ? 1.0f : kept[r][j / 2] ? f32(problem.dropout.boost) : 0.0f, -deltas[r]);
                else if (!kept[r][j / 2]) scores[i] = 0.0f;
            }
        }
        pin(scores);
    }

    __forceinline__ void fade_sums() {
        if (__all_sync(ALL_LANES, fadings[0] == 1.0f && fadings[1] == 1.0f)) return;
#pragma unroll
        for (int i = 0; i < HEAD / 2; ++i) sums[i] *= fadings[i / 2 % 2];
    }

    __forceinline__ void narrow_weights() { narrow_all<T>(weights, scores); }

    __forceinline__ void write_results() {
        const AttentionSizes& p = problem.sizes;
        f32 factors[2];
#pragma unroll
        for (int r = 0; r < 2; ++r) {
            totals[r] = group_sum<4>(totals[r]);
            factors[r] = __fdividef(GRADIENT ? f32(p.scale) : DROPS ? f32(problem.dropout.boost) : 1.0f, totals[r]);
        }
        const int r = threadIdx.x % 2, row = query(r);
        const f32 total = r ? totals[1] : totals[0], origin = origin_of(r ? maxima[1] : maxima[0]);
        const bool is_inside = row < int(p.queries), is_zero = p.gives_zeros(total);
        if (GRADIENT && is_inside && threadIdx.x % 4 < 2) {
            Statistics& statistics = *problem.statistics_of(item.head, row);
            statistics.offsets[row % 16] = is_zero ? infinity<f32>() : fma(MASKED ? 0.0f : origin, LOG2_E, __log2f(total));
            statistics.maxima[row % 16] = origin, statistics.deltas[row % 16] = r ? deltas[1] : deltas[0];
        }
        drain_rows(sums, factors, is_inside ? problem.results[0].row(item.at, row) : nullptr, int(GRADIENT ? p.depth : p.width), is_zero);
    }
};

template <class T, class M, bool MASKED, bool DROPS, int HEAD, int GROUPS, int STEP, bool GRADIENT>
__global__ void __launch_bounds__((GROUPS + 1) * WARPGROUP, 1) attend_by_queries(BY_VALUE Problem<T, M> problem) {
    run_pass<QueryPass<T, M, MASKED, DROPS, HEAD, GROUPS, STEP, GRADIENT>>(problem);
}
