// α and β. A block sweeps one of them for one item, with a thread for each step of a strip. Each thread starts a
// frame after its neighbour, so the block is always on one diagonal. β runs from the last step and frame to the first.

// Returns what leaves this thread's last cell by a blank. `place` counts steps in the order of the sweep.
template <bool BETA, bool BEST, class W, int WIDEST>
__forceinline__ f64 sweep_strip(const Item& item, i64 first_place, const Edges<W>* edges, f64* sums,
                                f64 (&handed_on)[2][WIDEST]) {
    // Loads do not depend on the sums, so they are issued this many diagonals early.
    constexpr int AHEAD = 4;
    const i64 place = first_place + threadIdx.x, step = BETA ? item.steps - 1 - place : place;
    const i64 cells = item.frames * item.steps, frames = place < item.steps ? item.frames : 0;
    const i64 diagonals = item.frames + min(item.steps - first_place, i64(blockDim.x)) - 1;
    const auto next_slot = [&](i64 slot) {
        if constexpr (BETA) return slot - item.steps + (slot < item.steps ? cells : 0);
        else return slot + item.steps - (slot + item.steps >= cells ? cells : 0);
    };
    const auto is_on = [&](i64 diagonal) { return u64(diagonal - threadIdx.x) < u64(frames); };

    struct Fetched {
        Edges<W> edges;
        f64 from_earlier_strip;
    };
    i64 slot = (BETA ? item.frames + item.steps - 2 - first_place : first_place) % item.frames * item.steps + step;
    i64 fetch_slot = slot;
    // Where the earlier strip's last step has the same frame: on the diagonal before.
    i64 border_slot = (BETA ? slot + item.steps + 1 : slot + cells - item.steps - 1) % cells;
    const auto fetch = [&](Fetched (&fetched)[AHEAD], i64 first) {
#pragma unroll
        for (int turn = 0; turn < AHEAD; ++turn, fetch_slot = next_slot(fetch_slot)) {
            if (is_on(first + turn)) fetched[turn].edges = edges[fetch_slot];
            fetched[turn].from_earlier_strip = IMPOSSIBLE;
        }
        if (first_place == 0 || threadIdx.x > 0) return;
#pragma unroll
        for (int turn = 0; turn < AHEAD; ++turn, border_slot = next_slot(border_slot))
            fetched[turn].from_earlier_strip = sums[border_slot] + (BETA ? 0 : edges[border_slot].label);
    };

    Fetched now[AHEAD] = {}, next[AHEAD] = {};
    f64 by_blank = place == 0 ? 0.0 : IMPOSSIBLE, by_label = IMPOSSIBLE;
    fetch(next, 0);
    for (i64 first = 0; first < diagonals; first += AHEAD) {
#pragma unroll
        for (int turn = 0; turn < AHEAD; ++turn) now[turn] = next[turn];
        fetch(next, first + AHEAD);
#pragma unroll
        for (int turn = 0; turn < AHEAD; ++turn, slot = next_slot(slot)) {
            const f64 blank = now[turn].edges.blank, label = now[turn].edges.label;
            if (threadIdx.x == 0) by_label = now[turn].from_earlier_strip;
            const f64 sum = BETA   ? log_add_exp_in<W>(by_blank + blank, by_label + label)
                            : BEST ? (by_blank > by_label || by_blank != by_blank ? by_blank : by_label)
                                   : log_add_exp_in<W>(by_blank, by_label);
            handed_on[turn % 2][threadIdx.x] = BETA ? sum : sum + label;
            if (is_on(first + turn)) sums[slot] = sum, by_blank = BETA ? sum : sum + blank;
            __syncthreads();
            if (threadIdx.x > 0) by_label = handed_on[turn % 2][threadIdx.x - 1];
        }
    }
    return by_blank;
}

// The first `batch` blocks sweep α, and any others β. With BEST, α has maxima in place of sums.
template <class W, int WIDEST, bool BEST>
__global__ void __launch_bounds__(WIDEST) sweep(BY_VALUE Lattices<W> lattices, W* losses) {
    __shared__ f64 handed_on[2][WIDEST];
    const bool is_beta = blockIdx.x >= lattices.items.batch;
    const i64 index = blockIdx.x - (is_beta ? lattices.items.batch : 0);
    const Item item = lattices.arcs.swept(lattices.items[index]);
    Edges<W>* edges = lattices.edges + item.first_row;
    if (lattices.arcs.shears(item) && item.frames > 0) {
        // The last cell has no scores. Both of an item's blocks write the same.
        if (threadIdx.x == 0) edges[(item.frames + item.steps - 2) % item.frames * item.steps + item.steps - 1] = {0, -infinity<W>()};
        __syncthreads();
    }
    f64 log_likelihood = item.steps == 1 ? 0.0 : IMPOSSIBLE;
    for (i64 first = 0; first < item.steps; first += blockDim.x) {
        const i64 step = first + threadIdx.x;
        // No cell may have checked this label.
        if ((item.frames == 0 || lattices.width > 0) && step + 1 < item.steps) lattices.label(index, step);
        if (item.frames > 0 && is_beta)
            sweep_strip<true, false>(item, first, edges, lattices.beta() + item.first_row, handed_on);
        else if (item.frames > 0)
            log_likelihood = sweep_strip<false, BEST>(item, first, edges, lattices.alpha() + item.first_row, handed_on);
        if (!is_beta && step + 1 == item.steps) {
            lattices.log_likelihoods[index] = log_likelihood;
            if (losses) losses[index] = W(lattices.options.loss(log_likelihood));
        }
    }
}

// A block writes the frame of each label on one item's best path, and -1 elsewhere. Of equal paths it takes the one whose
// labels come first.
template <class W> __global__ void trace_back(BY_VALUE Lattices<W> lattices, i64* frames, W* scores) {
    const i64 index = blockIdx.x;
    const Item item = lattices.arcs.swept(lattices.items[index]);
    const i64 labels = lattices.log_likelihoods[index] > IMPOSSIBLE ? item.steps - 1 : 0;
    frames += index * lattices.max_labels;
    for (i64 step = labels + threadIdx.x; step < lattices.max_labels; step += blockDim.x) frames[step] = -1;
    if (threadIdx.x == 0) scores[index] = W(lattices.log_likelihoods[index]);
    if (threadIdx.x > 0 || labels == 0) return;
    // Both cells that lead to one are on the diagonal before it.
    i64 frame = item.frames - 1, line = (frame + labels - 1) % item.frames;
    for (i64 step = labels - 1; step >= 0; line = (line == 0 ? item.frames : line) - 1) {
        const i64 slot = item.first_row + line * item.steps + step;
        const f64 by_label = lattices.alpha()[slot] + lattices.edges[slot].label;
        const f64 by_blank = lattices.alpha()[slot + 1] + lattices.edges[slot + 1].blank;
        if (frame > 0 && by_blank >= by_label) --frame;
        else frames[step] = frame + (lattices.arcs.is_modified ? step : 0), --step;
    }
}
