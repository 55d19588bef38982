// α and β of lattices whose arcs skip frames. Every arc leads to a later diagonal, so a block still sweeps one at a time,
// but it reads the sums of earlier ones from memory.

template <class W, int DURATIONS> __forceinline__ f64 log_sum_exp(const Edges<f64> (&terms)[DURATIONS]) {
    f64 largest = IMPOSSIBLE;
#pragma unroll
    for (int which = 0; which < DURATIONS; ++which) largest = fmax(largest, fmax(terms[which].blank, terms[which].label));
    const f64 shift = largest == IMPOSSIBLE ? 0.0 : largest;
    W sum = 0;
#pragma unroll
    for (int which = 0; which < DURATIONS; ++which) sum += exp(W(terms[which].blank - shift)) + exp(W(terms[which].label - shift));
    return shift + log(sum);
}

// The sums over the paths that reach a cell by a blank and by a label, with one of the durations.
template <class W> __forceinline__ Edges<f64> arriving(const Lattices<W>& lattices, const Cell& cell, int which) {
    const i64 duration = lattices.arcs.durations[which];
    const bool by_blank = duration > 0 && duration <= cell.frame, by_label = cell.step > 0 && duration <= cell.frame;
    // An arc that does not exist reads the cell's own slot, since branches would make loads wait for each other.
    const i64 same = by_blank ? cell.slot_after(-duration) : cell.slot;
    const i64 earlier = by_label ? cell.slot_after(-duration - 1) - 1 : cell.slot;
    const f64 blank = f64(lattices.edges[same].blank) + lattices.duration(which, same);
    const f64 label = f64(lattices.edges[earlier].label) + lattices.duration(which, earlier);
    return {(by_blank ? lattices.alpha()[same] : IMPOSSIBLE) + blank, (by_label ? lattices.alpha()[earlier] : IMPOSSIBLE) + label};
}

// The first `batch` blocks sweep β, which gives the loss, and any others α.
template <class W, int WIDEST, int DURATIONS>
__global__ void __launch_bounds__(WIDEST) sweep_durations(BY_VALUE Lattices<W> lattices, W* losses) {
    const bool is_beta = blockIdx.x < lattices.items.batch;
    const i64 index = blockIdx.x - (is_beta ? 0 : lattices.items.batch);
    const Item item = lattices.items[index];
    // No cell has checked these labels.
    if (item.frames == 0)
        for (i64 step = threadIdx.x; step + 1 < item.steps; step += blockDim.x) lattices.label(index, step);

    const i64 diagonals = item.frames > 0 ? item.frames + item.steps - 1 : 0;
    i64 line = is_beta && diagonals > 0 ? (diagonals - 1) % item.frames : 0;
    for (i64 turn = 0; turn < diagonals; ++turn) {
        const i64 diagonal = is_beta ? diagonals - 1 - turn : turn, end = min(item.steps, diagonal + 1);
        for (i64 step = max(0ll, diagonal + 1 - item.frames) + threadIdx.x; step < end; step += blockDim.x) {
            const Cell cell = {true, index, item, diagonal - step, step, line, item.first_row + line * item.steps + step};
            Edges<f64> terms[DURATIONS];
            if (is_beta) {
#pragma unroll
                for (int which = 0; which < DURATIONS; ++which) terms[which] = lattices.leaving(cell, which);
                lattices.beta()[cell.slot] = log_sum_exp<W>(terms);
            } else {
#pragma unroll
                for (int which = 0; which < DURATIONS; ++which) terms[which] = arriving(lattices, cell, which);
                lattices.alpha()[cell.slot] = diagonal == 0 ? 0.0 : log_sum_exp<W>(terms);
            }
        }
        line = is_beta ? (line == 0 ? item.frames : line) - 1 : line + 1 == item.frames ? 0 : line + 1;
        __syncthreads();
    }
    if (!is_beta || threadIdx.x > 0) return;
    const f64 log_likelihood = diagonals > 0 ? lattices.beta()[item.first_row] : item.steps == 1 ? 0.0 : IMPOSSIBLE;
    lattices.log_likelihoods[index] = log_likelihood;
    if (losses) losses[index] = W(lattices.options.loss(log_likelihood));
}
