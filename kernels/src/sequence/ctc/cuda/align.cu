// Forced alignment, in two kernels after `prepare`.

template <class T, int LANES, int PACKS, int GROUP>
__global__ void __launch_bounds__(ROW_THREADS<GROUP>)
find_normalizers(const T* x, const Item* items, Sizes sizes, Normalizer<Wide<T>>* normalizers) {
    const Place<GROUP> place(sizes);
    const bool is_valid = place.exists && place.frame < items[place.item].frames;
    const auto normalizer = normalizer_of(Row<T, LANES, PACKS, GROUP>(x, is_valid ? sizes.rows() : 0, sizes.classes));
    if (is_valid && threadIdx.x % GROUP == 0) normalizers[place.row] = normalizer;
}

constexpr int ALIGN_THREADS = 256;

// A block takes an item. As in `align.rs`, paths are compared by their raw scores in float64. For each strip,
// `all_best` has two frames of states and `all_moves` has every frame.
template <class T>
__global__ void __launch_bounds__(ALIGN_THREADS)
align(const T* x, const Item* items, const Label* all_labels, const Normalizer<Wide<T>>* normalizers, f64* all_best,
      u8* all_moves, Sizes sizes, LossOptions options, i64* paths, Wide<T>* totals, Wide<T>* frame_scores) {
    typedef Wide<T> W;
    const i64 index = blockIdx.x;
    const Item item = items[index];
    const i64 states = 2 * item.labels + 1, first_state = item.first_strip * 2 * WARP;
    const Label* const labels = all_labels + item.first_strip * WARP;
    u8* const moves = all_moves + first_state * sizes.frames;
    f64 *best = all_best + 2 * first_state, *next = best + states;
    const auto class_of = [&](i64 state) { return state & 1 ? labels[state >> 1].value : options.blank; };
    const auto score_of = [&](i64 frame, i64 column) { return widen(x[sizes.row(index, frame) * sizes.classes + column]); };

    for (i64 state = threadIdx.x; state < states; state += ALIGN_THREADS) best[state] = state == 0 ? 0.0 : -infinity<f64>();
    __syncthreads();
    for (i64 frame = 0; frame < item.frames; ++frame) {
        for (i64 state = threadIdx.x; state < states; state += ALIGN_THREADS) {
            const f64 score = score_of(frame, class_of(state));
            const int farthest = state == 0 ? 0 : state & 1 && labels[state >> 1].can_skip_to ? 2 : 1;
            int move = 0;
            for (int other = 1; other <= farthest; ++other)
                if (best[state - other] > best[state - move]) move = other;
            next[state] = score + best[state - move];
            moves[frame * states + state] = move;
        }
        __syncthreads();
        f64* const older = best;
        best = next, next = older;
    }

    i64 state = states > 1 && best[states - 2] > best[states - 1] ? states - 2 : states - 1;
    const bool has_path = item.labels_fit && best[state] != -infinity<f64>();
    const i64 length = has_path ? item.frames : 0;
    i64* const path = paths + index * sizes.frames;
    if (threadIdx.x == 0)
        for (i64 frame = length - 1; frame >= 0; --frame) path[frame] = state, state -= moves[frame * states + state];
    __syncthreads();

    f64 total = 0;
    for (i64 frame = threadIdx.x; frame < sizes.frames; frame += ALIGN_THREADS) {
        const i64 column = frame < length ? class_of(path[frame]) : -1;
        W score = column < 0 ? W(0) : score_of(frame, column);
        if (column >= 0 && options.apply_softmax) score = normalizers[sizes.row(index, frame)].log_prob(score);
        path[frame] = column, frame_scores[index * sizes.frames + frame] = score;
        total += score;
    }
    total = group_sum<ALIGN_THREADS>(total);
    if (threadIdx.x == 0) totals[index] = has_path ? W(total) : -infinity<W>();
}
