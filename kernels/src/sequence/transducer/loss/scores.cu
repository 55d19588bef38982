// The two passes over the scores. In both, a block first looks up its cells with a thread for each, and then streams
// through their rows in aligned 16-byte packs, whatever the number of classes. Padding is skipped.

// The normaliser of a row that GROUP threads of a warp share, in one pass. Every thread of the warp must call it.
template <int GROUP, int PACKS, class T>
__forceinline__ Normalizer<Wide<T>> stream_normalizer(const T* x, i64 first, i64 len) {
    typedef Wide<T> W;
    constexpr int LANES = 16 / sizeof(T);
    const auto shift_for = [](W largest) { return largest == -infinity<W>() ? W(0) : largest; };
    const i64 head = min(len, -first & (LANES - 1)), body = (len - head) / LANES * LANES;
    const int member = threadIdx.x % GROUP;
    W largest = -infinity<W>(), sum = 0;
    const auto raise_to = [&](W raised) {
        sum *= probability(largest - shift_for(raised));
        return shift_for(largest = raised);
    };

    for (i64 at = member * LANES; at < body; at += PACKS * GROUP * LANES) {
        // Packs past the row repeat the first, since branches would make loads wait for each other.
        const auto is_in_row = [&](int pack) { return at + pack * GROUP * LANES < body; };
        Pack<T, LANES> packs[PACKS];
#pragma unroll
        for (int pack = 0; pack < PACKS; ++pack)
            packs[pack] = load<LANES>(x + first + head + at + (is_in_row(pack) ? pack * GROUP * LANES : 0));
        W raised = largest;
#pragma unroll
        for (int i = 0; i < PACKS * LANES; ++i) raised = fmax(raised, widen(packs[i / LANES][i % LANES]));
        const W shift = raise_to(raised);
#pragma unroll
        for (int pack = 0; pack < PACKS; ++pack) {
            W part = 0;
#pragma unroll
            for (int lane = 0; lane < LANES; ++lane) part += probability(widen(packs[pack][lane]) - shift);
            if (is_in_row(pack)) sum += part;
        }
    }
    for (int ragged = member; ragged < int(len - body); ragged += GROUP) {
        const W score = widen(x[first + ragged + (ragged < head ? 0 : body)]), shift = raise_to(fmax(largest, score));
        sum += probability(score - shift);
    }
    const W shift = raise_to(group_max<GROUP>(largest));
    sum = group_sum<GROUP>(sum);
    return {shift, sum == 0 ? sum : log(sum)};
}

// A block has `rows` rows, a multiple of THREADS / GROUP.
template <class T, int THREADS, int GROUP, int PACKS>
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
            const i64 len = is_valid[own] ? classes : 0;
            const Normalizer<W> found = stream_normalizer<GROUP, PACKS>(x, (first_row + own) * classes, len);
            if (threadIdx.x % GROUP == 0) normalizers[own] = found;
        }
        __syncthreads();
        if (cell.is_valid) normalizer = normalizers[threadIdx.x];
    }
    if (!cell.is_valid) return;
    const auto log_prob = [&](i64 column) { return normalizer.log_prob(widen(x[row * classes + column])); };
    lattices.edges[cell.slot] = {log_prob(lattices.options.blank), label < 0 ? -infinity<W>() : log_prob(label)};
    lattices.normalizers[row] = normalizer;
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

template <class W> struct RowGradient {
    Spread<W> spread;
    Edges<W> at_edges;
};

template <class W>
__forceinline__ RowGradient<W> row_gradient(const Lattices<W>& lattices, const Cell& cell, i64 row, W dloss) {
    const f64 log_likelihood = lattices.log_likelihoods[cell.index];
    const f64 before = lattices.alpha()[cell.slot] - log_likelihood;
    const f64* later = lattices.beta() + cell.later_slot;
    const f64 after_blank = cell.frame + 1 < cell.item.frames ? later[0] : cell.has_label() ? IMPOSSIBLE : 0.0;
    const f64 after_label = cell.has_label() ? later[1] : IMPOSSIBLE;
    const Edges<W> edges = lattices.edges[cell.slot];
    const Normalizer<W> normalizer = lattices.normalizers[row];
    if (log_likelihood == IMPOSSIBLE) return {};

    const Gradient gradient = lattices.options.gradient;
    const auto use = [&](W edge, f64 after) {
        // The derivative by a probability leaves that probability out of the path.
        const bool is_left_out = gradient == Gradient::Probs && edge != -infinity<W>();
        return dloss * exp(W(before + after + (is_left_out ? W(0) : edge)));
    };
    const W blank = use(edges.blank, after_blank), label = use(edges.label, after_label);
    const Spread<W> spread = {normalizer, gradient == Gradient::Logits ? blank + label : W(0)};
    return {spread, {spread.share(edges.blank) - blank, spread.share(edges.label) - label}};
}

// A block writes `span` consecutive elements, which lie in at most THREADS rows. `width` is the number of classes,
// or `span` if that is less.
template <class T, class DLoss, int THREADS, int PACKS>
__global__ void __launch_bounds__(THREADS)
write_gradient(const T* __restrict__ x, const DLoss* __restrict__ dloss, T* __restrict__ dx,
               BY_VALUE Lattices<Wide<T>> lattices, i64 span, Divisor width) {
    typedef Wide<T> W;
    constexpr int LANES = 16 / sizeof(T);
    __shared__ Spread<W> spreads[THREADS];
    const i64 classes = lattices.classes, first = blockIdx.x * span, first_row = first / classes;
    const i32 len = i32(min(span, lattices.items.rows * classes - first));
    x += first, dx += first;

    const i64 row = first_row + threadIdx.x, row_start = row * classes - first;
    const Cell cell = row_start < len ? lattices.cell(row) : Cell{};
    RowGradient<W> own = {};
    i64 blank_at = -1, label_at = -1;
    if (cell.is_valid) {
        own = row_gradient(lattices, cell, row, dloss ? W(widen(dloss[cell.index])) : W(1));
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
}
