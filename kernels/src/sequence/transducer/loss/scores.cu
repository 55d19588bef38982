// The two passes over the scores. In both, a block first looks up its cells with a thread for each, and then streams
// through their rows in aligned 16-byte packs, whatever the number of classes. Padding is skipped.

// Makes every edge impossible, before those of a pruned lattice's band are found.
template <class W> __global__ void clear_edges(Edges<W>* edges, i64 slots) {
    if (global_thread() < slots) edges[global_thread()] = {-infinity<W>(), -infinity<W>()};
}

template <int DURATIONS, class T>
__forceinline__ void find_durations(const Lattices<Wide<T>>& lattices, const T* scores, i64 slot) {
    typedef Wide<T> W;
    W largest = -infinity<W>(), sum = 0;
#pragma unroll
    for (int which = 0; which < DURATIONS; ++which) largest = fmax(largest, widen(scores[which]));
    if (largest == -infinity<W>()) largest = 0;
#pragma unroll
    for (int which = 0; which < DURATIONS; ++which) sum += probability(widen(scores[which]) - largest);
    const Normalizer<W> normalizer = {largest, sum == 0 ? sum : log(sum)};
#pragma unroll
    for (int which = 0; which < DURATIONS; ++which)
        lattices.duration(which, slot) = normalizer.log_prob(widen(scores[which]));
}

// A block has `rows` rows, a multiple of THREADS / GROUP.
template <class T, int THREADS, int GROUP, int PACKS, int DURATIONS>
__global__ void __launch_bounds__(THREADS)
find_edges(const T* __restrict__ x, BY_VALUE Lattices<Wide<T>> lattices, i64 rows) {
    typedef Wide<T> W;
    __shared__ bool is_valid[THREADS];
    __shared__ Normalizer<W> normalizers[THREADS];
    const i64 classes = lattices.classes, first_row = blockIdx.x * rows, row = first_row + threadIdx.x;
    const Cell cell = threadIdx.x < rows ? lattices.cell(row) : Cell{};
    const i64 label = cell.is_valid && cell.has_label() ? lattices.label(cell.index, cell.step) : -1;

    Normalizer<W> normalizer = {};
    if (lattices.options.apply_softmax) {
        is_valid[threadIdx.x] = cell.is_valid;
        if (!__syncthreads_or(cell.is_valid)) return;
        for (int own = threadIdx.x / GROUP; own < int(rows); own += THREADS / GROUP) {
            const i64 len = is_valid[own] ? classes - DURATIONS : 0;
            const Normalizer<W> found = stream_normalizer<GROUP, PACKS>(x, (first_row + own) * classes, len);
            if (threadIdx.x % GROUP == 0) normalizers[own] = found;
        }
        __syncthreads();
        if (cell.is_valid) normalizer = normalizers[threadIdx.x];
    }
    if (!cell.is_valid) return;
    const auto log_prob = [&](i64 column) { return normalizer.log_prob(widen(x[row * classes + column])); };
    const Edges<W> bonuses = lattices.bonuses(cell);
    lattices.edges[cell.slot] = {log_prob(lattices.options.blank) + bonuses.blank,
                                 label < 0 ? -infinity<W>() : log_prob(label) + bonuses.label};
    lattices.normalizers[row] = normalizer;
    if constexpr (DURATIONS > 0) find_durations<DURATIONS>(lattices, x + (row + 1) * classes - DURATIONS, cell.slot);
}

// A row's gradient at every class but the blank and the label: `total`, shared by their probabilities.
template <class W> struct alignas(4 * sizeof(W)) Spread {
    Normalizer<W> normalizer;
    W total;

    __forceinline__ W share(W log_prob) const { return total == 0 ? W(0) : probability(log_prob) * total; }

    template <class T> __forceinline__ T at(T score) const {
        return narrow<T>(share(normalizer.log_prob(widen(score))));
    }
};

template <class W, int DURATIONS> struct RowGradient {
    Spread<W> spread;
    Edges<W> at_edges;
    W at_durations[DURATIONS > 0 ? DURATIONS : 1];
};

template <int DURATIONS, class W>
__forceinline__ RowGradient<W, DURATIONS> row_gradient(const Lattices<W>& lattices, const Cell& cell, i64 row, W dloss) {
    const f64 log_likelihood = lattices.log_likelihoods[cell.index];
    const f64 before = lattices.alpha()[cell.slot] - log_likelihood;
    const Edges<W> edges = lattices.edges[cell.slot], bonuses = lattices.bonuses(cell);
    const Normalizer<W> normalizer = lattices.normalizers[row];
    const Gradient gradient = lattices.options.gradient;

    RowGradient<W, DURATIONS> own = {};
    W blank = 0, label = 0;
    if constexpr (DURATIONS > 0) {
#pragma unroll
        for (int which = 0; which < DURATIONS; ++which) {
            const Edges<f64> paths = lattices.leaving(cell, which);
            const Edges<W> uses = {dloss * exp(W(before + paths.blank)), dloss * exp(W(before + paths.label))};
            blank += uses.blank, label += uses.label, own.at_durations[which] = -(uses.blank + uses.label);
        }
#pragma unroll
        for (int which = 0; which < DURATIONS; ++which)
            own.at_durations[which] += Spread<W>{{}, blank + label}.share(lattices.duration(which, cell.slot));
    } else {
        const auto use = [&](W edge, W bonus, f64 after) {
            // The derivative by a probability leaves that probability out of the path.
            const bool is_left_out = gradient == Gradient::Probs && edge != -infinity<W>();
            return dloss * exp(W(before + after + (is_left_out ? bonus : edge)));
        };
        const Edges<f64> after = lattices.after(cell, 1, 0);
        blank = use(edges.blank, bonuses.blank, after.blank), label = use(edges.label, bonuses.label, after.label);
    }
    if (log_likelihood == IMPOSSIBLE) return {};
    label *= W(1 + lattices.arcs.fastemit_lambda);
    own.spread = {normalizer, gradient == Gradient::Logits ? blank + label : W(0)};
    own.at_edges = {own.spread.share(edges.blank - bonuses.blank) - blank,
                    own.spread.share(edges.label - bonuses.label) - label};
    return own;
}

// A block writes `span` consecutive elements, which lie in at most THREADS rows. `width` is the number of classes,
// or `span` if that is less.
template <class T, class DLoss, int THREADS, int PACKS, int DURATIONS>
__global__ void __launch_bounds__(THREADS)
write_gradient(const T* __restrict__ x, const DLoss* __restrict__ dloss, T* __restrict__ dx,
               BY_VALUE Lattices<Wide<T>> lattices, i64 span, Divisor width) {
    typedef Wide<T> W;
    constexpr int LANES = 16 / sizeof(T);
    __shared__ Spread<W> spreads[THREADS];
    const i64 classes = lattices.classes, first = blockIdx.x * span, first_row = first / classes;
    const i32 len = i32(min(span, lattices.score_rows * classes - first));
    x += first, dx += first;

    const i64 row = first_row + threadIdx.x, row_start = row * classes - first;
    const Cell cell = row_start < len ? lattices.cell(row) : Cell{};
    RowGradient<W, DURATIONS> own = {};
    i64 blank_at = -1, label_at = -1;
    if (cell.is_valid) {
        own = row_gradient<DURATIONS>(lattices, cell, row, dloss ? W(widen(dloss[cell.index])) : W(1));
        blank_at = row_start + lattices.options.blank;
        if (cell.has_label()) label_at = row_start + lattices.label(cell.index, cell.step);
    }
    spreads[threadIdx.x] = own.spread;
    __syncthreads();

    const i32 lead = i32(max(0ll, i64(width.value) - ((first_row + 1) * classes - first))), whole = len / LANES * LANES;
    const auto row_of = [&](i32 at) { return width.divide(at + lead); };
    for (i32 start = threadIdx.x * LANES; start < whole; start += PACKS * THREADS * LANES) {
        Pack<T, LANES> packs[PACKS];
#pragma unroll
        for (int pack = 0; pack < PACKS; ++pack) {
            const i32 at = min(start + pack * THREADS * LANES, whole - LANES), row = row_of(at);
            const bool is_needed = (row != row_of(at + LANES - 1)) | (spreads[row].total != 0);
            // As above, a load that is not needed is aimed at a cached pack.
            packs[pack] = load<LANES>(x + (is_needed ? at : 0));
        }
#pragma unroll
        for (int pack = 0; pack < PACKS; ++pack) {
            const i32 at = start + pack * THREADS * LANES;
            if (at >= whole) break;
            if (row_of(at) == row_of(at + LANES - 1)) {
                const Spread<W> spread = spreads[row_of(at)];
#pragma unroll
                for (int lane = 0; lane < LANES; ++lane) packs[pack][lane] = spread.at(packs[pack][lane]);
            } else {
#pragma unroll
                for (int lane = 0; lane < LANES; ++lane)
                    packs[pack][lane] = spreads[row_of(at + lane)].at(packs[pack][lane]);
            }
            store_streaming(dx + at, packs[pack]);
        }
    }
    if (const i32 at = whole + threadIdx.x; at < len) dx[at] = spreads[row_of(at)].at(x[at]);

    __syncthreads();
    if (u64(blank_at) < u64(len)) dx[blank_at] = narrow<T>(own.at_edges.blank);
    if (u64(label_at) < u64(len)) dx[label_at] = narrow<T>(own.at_edges.label);
#pragma unroll
    for (int which = 0; which < DURATIONS; ++which)
        if (const i64 at = row_start + classes - DURATIONS + which; cell.is_valid && u64(at) < u64(len))
            dx[at] = narrow<T>(own.at_durations[which]);
}
