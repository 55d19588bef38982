// The loss and its gradient, in three kernels after `prepare`. The scores are read once and the gradient is written
// once, but for the few classes that are an item's labels. `gradient`, `scales` and `losses` may be null.

template <class D> __forceinline__ Wide<D> scale_of(const D* scales, i64 item) {
    return scales ? widen(scales[item]) : Wide<D>(1);
}

// Gathers each frame's probabilities of the blank and the labels, and writes the gradient of the classes that no
// path uses.
template <class T, class D, int LANES, int PACKS, int GROUP>
__global__ void __launch_bounds__(ROW_THREADS<GROUP>)
read_frames(const T* __restrict__ x, const D* __restrict__ scales, T* __restrict__ gradient, Sizes sizes,
            LossOptions options, Workspace<Wide<T>> workspace) {
    typedef Wide<T> W;
    const Place<GROUP> place(sizes);
    const Item item = place.exists ? workspace.items[place.item] : Item{};
    const bool is_valid = place.exists && place.frame < item.frames;
    const bool writes_probs = is_valid && gradient && options.gradient == Gradient::Logits;
    const bool reads_all = writes_probs || (is_valid && options.apply_softmax);
    const Row<T, LANES, PACKS, GROUP> row(x, reads_all ? sizes.rows() : 0, sizes.classes);
    const Normalizer<W> normalizer = options.apply_softmax ? normalizer_of(row) : Normalizer<W>{0, 0};

    const int member = threadIdx.x % GROUP;
    if (is_valid) {
        const auto log2_prob = [&](i64 column) { return normalizer.log_prob(widen(row.first[column])) * W(LOG2_E); };
        if (member == GROUP - 1) workspace.blank_log2s[workspace.at_frame(place.item, place.frame)] = log2_prob(options.blank);
        const Label* const labels = workspace.labels + item.first_strip * WARP;
#pragma unroll 4
        for (u32 position = member; position < u32(item.labels); position += GROUP)
            *workspace.label_log2(item, position, place.frame) = log2_prob(labels[position].value);
    }
    if (writes_probs) {
        const W scale = scale_of(scales, place.item);
        row.for_each_pack([&](auto column, Pack<T, LANES> pack) {
#pragma unroll
            for (int lane = 0; lane < LANES; ++lane)
                pack[lane] = narrow<T>(probability(normalizer.log_prob(widen(pack[lane]))) * scale);
            store(gradient + row.offset + column, pack);
        });
    } else if (gradient && place.exists) {
        for (i64 column = member * LANES; column < sizes.classes; column += GROUP * LANES)
            store(gradient + row.offset + column, Pack<T, LANES>{});
    }
}

// A block runs one recurrence of one item. β alone gives the loss, so the blocks for α come last and are launched
// only for a gradient.
template <class W>
__global__ void __launch_bounds__(512) sweep(W* losses, i64 batch, LossOptions options, Workspace<W> workspace) {
    if (blockIdx.x < batch) sweep_item<BACKWARD>(workspace, blockIdx.x, options, losses);
    else sweep_item<FORWARD>(workspace, blockIdx.x - batch, options, losses);
}

// A block completes the gradient of one chunk of one item. Where several labels are of one class, the first adds up
// their terms in order, so no atomics are needed.
template <class T, class D, bool IS_BY_PROBS>
__global__ void __launch_bounds__(128, is_same<T, f64> ? 2 : 4)
write_label_gradients(const D* scales, T* gradient, Sizes sizes, LossOptions options, Workspace<Wide<T>> workspace) {
    typedef Wide<T> W;
    // The rows that were written last come first, while they are still in the cache.
    const u32 block = gridDim.x - 1 - blockIdx.x, batch = u32(sizes.batch), chunks = u32(workspace.chunks);
    const i64 index = sizes.time_major ? block % batch : block / chunks;
    const i64 chunk = sizes.time_major ? block / batch : block % chunks, start = chunk * CHUNK;
    const Item item = workspace.items[index];
    if (start >= item.frames) return;
    const int frames = int(min(item.frames - start, i64(CHUNK)));
    T* const first_row = gradient + sizes.row(index, start) * sizes.classes;
    const i64 frame_stride = sizes.row(0, 1) * sizes.classes;

    const Scaled<W> likelihood = workspace.likelihoods[index];
    if (likelihood.exponent == -infinity<W>()) {
        for (int frame = 0; frame < frames; ++frame)
            for (i64 column = threadIdx.x; column < sizes.classes; column += blockDim.x) first_row[frame * frame_stride + column] = T{};
        return;
    }
    const W scale = scale_of(scales, index);
    for (i64 strip = threadIdx.x / WARP; strip < item.strips(); strip += blockDim.x / WARP) {
        const Label label = workspace.label(item, strip);
        const bool adds_prob = options.gradient == Gradient::Logits && label.is_first_alike;
        W* const terms = workspace.label_log2(item, strip * WARP + threadIdx.x % WARP, start);
        const auto write = [&](int frame, W prob, W used) {
            const W if_unused = adds_prob ? prob : W(0), term = if_unused - used;
            if (!label.is_unique()) terms[frame * WARP] = term;
            // Scattered writes are slow, and far from a label's likely frames they would change nothing.
            else if (frame < frames && term != if_unused) first_row[frame * frame_stride + label.value] = narrow<T>(term * scale);
        };
        find_posteriors<IS_BY_PROBS>(workspace, index, item, strip, chunk, label, likelihood.recip(), write);
    }
    __syncthreads();

    const Label* const labels = workspace.labels + item.first_strip * WARP;
    for (u32 position = threadIdx.x; position < u32(item.labels); position += blockDim.x) {
        const Label label = labels[position];
        if (!label.is_first_alike || label.is_unique()) continue;
        W sums[CHUNK] = {};
        u32 alike = position;
        do {
            const W* const terms = workspace.label_log2(item, alike, start);
#pragma unroll
            for (int frame = 0; frame < CHUNK; ++frame) sums[frame] += terms[frame * WARP];
            alike = labels[alike].next_alike;
        } while (alike != 0);
#pragma unroll
        for (int frame = 0; frame < CHUNK; ++frame)
            if (frame < frames) first_row[frame * frame_stride + label.value] = narrow<T>(sums[frame] * scale);
    }
    if (const int frame = blockDim.x - 1 - threadIdx.x; frame < frames) {
        const W log2_prob = workspace.blank_log2s[workspace.at_frame(index, start + frame)];
        W sum = options.gradient == Gradient::Logits ? power_of_two(log2_prob) : W(0);
        for (i64 strip = 0; strip < item.strips(); ++strip)
            sum -= workspace.blank_uses[workspace.at_frame(item.first_strip + strip, start + frame)];
        first_row[frame * frame_stride + options.blank] = narrow<T>(sum * scale);
    }
}
