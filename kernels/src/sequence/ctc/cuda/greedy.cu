// Greedy decoding.

// Writes each valid frame's best class and its log-probability, batch first.
template <class T, int LANES, int PACKS, int GROUP>
__global__ void __launch_bounds__(ROW_THREADS<GROUP>)
find_best_classes(const T* x, Integers input_lengths, Sizes sizes, LossOptions options, i64* tokens, Wide<T>* frame_scores) {
    typedef Wide<T> W;
    const Place<GROUP> place(sizes);
    const bool is_valid = place.exists && place.frame < input_lengths[place.item];
    const Row<T, LANES, PACKS, GROUP> row(x, is_valid ? sizes.rows() : 0, sizes.classes);
    const Normalizer<W> normalizer = options.apply_softmax ? normalizer_of(row) : Normalizer<W>{0, 0};
    const W largest = group_max<GROUP>(row.fold(-infinity<W>(), [](W most, W x) { return fmax(most, x); }));
    i64 best = sizes.classes;
    row.for_each_pack([&](auto column, const Pack<T, LANES>& pack) {
#pragma unroll
        for (int lane = 0; lane < LANES; ++lane)
            if (widen(pack[lane]) == largest) best = min(best, i64(column + lane));
    });
    best = group_reduce<GROUP>(best, [](i64 a, i64 b) { return min(a, b); });
    if (!is_valid || threadIdx.x % GROUP != 0) return;
    if (best == sizes.classes) best = 0;  // All are NaN.
    tokens[place.item * sizes.frames + place.frame] = best;
    frame_scores[place.item * sizes.frames + place.frame] = normalizer.log_prob(widen(row.first[best]));
}

// A block of one warp drops an item's blanks and repeats, in place.
template <class W>
__global__ void collapse(Integers input_lengths, const W* frame_scores, Sizes sizes, i64 blank, bool merge_repeated,
                         i64* all_tokens, W* scores, i64* lengths, BY_VALUE Fault fault) {
    const i64 item = blockIdx.x, frames = CHECKED_LENGTH(fault, "input_lengths", input_lengths[item], item, sizes.frames);
    const int lane = threadIdx.x;
    i64* const tokens = all_tokens + item * sizes.frames;
    i64 length = 0, last = blank;
    f64 score = 0;
    for (i64 start = 0; start < frames; start += WARP) {
        const i64 frame = start + lane, token = frame < frames ? tokens[frame] : blank;
        if (frame < frames) score += frame_scores[item * sizes.frames + frame];
        const i64 neighbour = __shfl_up_sync(ALL_LANES, token, 1);
        const bool is_kept = token != blank && !(merge_repeated && token == (lane == 0 ? last : neighbour));
        const u32 kept = __ballot_sync(ALL_LANES, is_kept);
        __syncwarp();
        if (is_kept) tokens[length + __popc(kept & ((1u << lane) - 1))] = token;
        length += __popc(kept), last = __shfl_sync(ALL_LANES, token, WARP - 1);
    }
    for (i64 at = length + lane; at < sizes.frames; at += WARP) tokens[at] = -1;
    score = group_sum<WARP>(score);
    if (lane == 0) scores[item] = W(score), lengths[item] = length;
}
