// The recurrences, over tiles of one strip and one chunk of frames. A warp takes a tile, and each lane keeps a pair
// of states in registers. In a frame only one value passes between neighbouring pairs, so a tile can be computed
// from its checkpoint and the edge of the strip beside it, and nothing else of α or β is stored.

constexpr int CHUNK = 16;

enum Direction { FORWARD, BACKWARD };

template <class W> struct alignas(16) Pair {
    Scaled<W> blank, label;

    __forceinline__ Pair operator*(Pair other) const { return {blank * other.blank, label * other.label}; }
    __forceinline__ Pair normalized() const { return {blank.normalized(), label.normalized()}; }
};

// `LossWorkspace` in `loss.rs` sizes these arrays, in this order. Frames are padded to whole chunks.
template <class W> struct Workspace {
    Item* items;
    Label* labels;             // [strip, lane]
    Scaled<W>* likelihoods;    // [item]
    W* blank_log2s;            // [item, frame]: log₂ of the blank's probability
    W* label_log2s;            // [strip, frame, lane]: the same for labels, and later their terms of the gradient
    W* blank_uses;             // [strip, frame]: the strip's part of the blank's γ
    Scaled<W>* edges;          // [strip, direction, frame]: what the strip passes to the next
    Pair<W>* checkpoints;      // [strip, direction, chunk, lane]: the states before the chunk
    i64 chunks;

    __forceinline__ i64 at_frame(i64 outer, i64 frame) const { return outer * chunks * CHUNK + frame; }

    __forceinline__ W* label_log2(const Item& item, i64 position, i64 frame) const {
        return label_log2s + at_frame(item.first_strip + position / WARP, frame) * WARP + position % WARP;
    }

    __forceinline__ Scaled<W>* edge(const Item& item, i64 strip, Direction direction, i64 chunk) const {
        return edges + at_frame(2 * (item.first_strip + strip) + direction, chunk * CHUNK);
    }

    __forceinline__ Pair<W>& checkpoint(const Item& item, i64 strip, Direction direction, i64 chunk) const {
        return checkpoints[((2 * (item.first_strip + strip) + direction) * chunks + chunk) * WARP + threadIdx.x % WARP];
    }

    // This lane's label. A pair that has none gets one that no path can use.
    __forceinline__ Label label(const Item& item, i64 strip) const {
        const i64 position = strip * WARP + threadIdx.x % WARP;
        return position < item.labels ? labels[item.first_strip * WARP + position] : Label{};
    }

    // What enters a tile from the strip beside it. Lane k holds frame k's.
    __forceinline__ Scaled<W> inflow(const Item& item, i64 strip, Direction direction, i64 chunk) const {
        const i64 source = direction == FORWARD ? strip - 1 : strip + 1;
        if (source < 0 || source == item.strips()) return Scaled<W>::zero();
        return edge(item, source, direction, chunk)[threadIdx.x % CHUNK];
    }
};

// The log₂-probabilities of a tile. Frames past the item's end are certain blanks, which change no sum.
template <class W> struct Emissions {
    W labels[CHUNK];
    W blank;  // Lane k holds frame k's.

    __forceinline__ void read(const Workspace<W>& workspace, i64 index, const Item& item, i64 strip, i64 chunk) {
        const i64 position = strip * WARP + threadIdx.x % WARP;
        const int frames = int(min(item.frames - chunk * CHUNK, i64(CHUNK))), own = threadIdx.x % CHUNK;
        const int readable = position < item.labels ? frames : 0;
        const W* const first = workspace.label_log2(item, position, chunk * CHUNK);
#pragma unroll
        for (int frame = 0; frame < CHUNK; ++frame) labels[frame] = frame < readable ? first[frame * WARP] : -infinity<W>();
        blank = own < frames ? workspace.blank_log2s[workspace.at_frame(index, chunk * CHUNK + own)] : W(0);
    }

    __forceinline__ Pair<W> probs(int frame) const {
        return {Scaled<W>::from_log2(blank).of_lane(frame), Scaled<W>::from_log2(labels[frame])};
    }
};

// One frame of a recurrence, without that frame's probabilities: going forward, what arrives at each state; going
// backward, what leaves it. `passed` is set to what this pair gives its neighbour.
template <Direction DIRECTION, class W>
__forceinline__ Pair<W> step(Pair<W> states, bool can_skip_to, Scaled<W> inflow, Scaled<W>& passed) {
    const int lane = threadIdx.x % WARP;
    // All that reaches a blank can enter the label after it too, so sums have only two terms.
    if constexpr (DIRECTION == FORWARD) {
        passed = states.label;
        const Scaled<W> blank = states.blank + either(lane == 0, inflow, passed.of_lane((lane + WARP - 1) % WARP));
        return {blank, states.label + either(can_skip_to, blank, states.blank)};
    } else {
        const Scaled<W> blank = states.blank + states.label;
        passed = either(can_skip_to, blank, states.blank);
        return {blank, states.label + either(lane == WARP - 1, inflow, passed.of_lane((lane + 1) % WARP))};
    }
}

// Runs one recurrence over a whole item, leaving its checkpoints and edges. Each warp of the block takes a strip
// and trails the one before by two chunks: one for it to write the edge, and one to fetch that ahead of its use.
template <Direction DIRECTION, class W>
__forceinline__ void sweep_item(const Workspace<W>& workspace, i64 index, const LossOptions& options, W* losses) {
    constexpr int LAG = 2, EDGE_LANE = DIRECTION == FORWARD ? WARP - 1 : 0;
    const Item item = workspace.items[index];
    const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP, warps = blockDim.x / WARP;
    const i64 strips = item.strips(), chunks = (item.frames + CHUNK - 1) / CHUNK;
    const auto nth = [](i64 turn, i64 count) { return DIRECTION == FORWARD ? turn : count - 1 - turn; };

    for (i64 done = 0; done < strips; done += warps) {
        const bool has_strip = done + warp < strips;
        const i64 strip = has_strip ? nth(done + warp, strips) : 0, position = strip * WARP + lane;
        const bool can_skip_to = workspace.label(item, strip).can_skip_to;
        // Paths start in the first blank and end in the last, one frame outside the item.
        const bool is_origin = position == (DIRECTION == FORWARD ? 0 : item.labels);
        Pair<W> states = {either(is_origin, Scaled<W>::one(), Scaled<W>::zero()), Scaled<W>::zero()};
        Emissions<W> next_emissions = {};
        Scaled<W> next_inflow = {};

        const i64 rounds = chunks + LAG * (min(strips - done, i64(warps)) - 1);
        for (i64 round = -1; round < rounds; ++round) {
            const i64 turn = round - LAG * warp;
            const Emissions<W> emissions = next_emissions;
            const Scaled<W> inflow = next_inflow;
            if (has_strip && turn + 1 >= 0 && turn + 1 < chunks) {
                next_emissions.read(workspace, index, item, strip, nth(turn + 1, chunks));
                next_inflow = workspace.inflow(item, strip, DIRECTION, nth(turn + 1, chunks));
            }
            if (has_strip && turn >= 0 && turn < chunks) {
                states = states.normalized();
                workspace.checkpoint(item, strip, DIRECTION, nth(turn, chunks)) = states;
                Scaled<W>* const edge = workspace.edge(item, strip, DIRECTION, nth(turn, chunks));
#pragma unroll
                for (int count = 0; count < CHUNK; ++count) {
                    const int frame = int(nth(count, CHUNK));
                    Scaled<W> passed;
                    states = step<DIRECTION>(states, can_skip_to, inflow.of_lane(frame), passed) * emissions.probs(frame);
                    if (lane == EDGE_LANE) edge[frame] = passed;
                }
            }
            __syncthreads();
        }
        if (DIRECTION == BACKWARD && has_strip && position == 0) {
            const Scaled<W> likelihood = (states.blank + states.label) * either(item.labels_fit, Scaled<W>::one(), Scaled<W>::zero());
            workspace.likelihoods[index] = likelihood.normalized();
            if (losses) losses[index] = W(options.loss(likelihood.natural_log()));
        }
    }
}

// Recomputes α and β in a tile. It calls visit(frame, probability, γ) for this lane's label, and leaves the sum of
// the blanks' γ in `blank_uses`. With IS_BY_PROBS, each γ is divided by its probability.
template <bool IS_BY_PROBS, class W, class Visit>
__forceinline__ void find_posteriors(const Workspace<W>& workspace, i64 index, const Item& item, i64 strip, i64 chunk,
                                     Label label, Scaled<W> inverse_likelihood, Visit visit) {
    const int lane = threadIdx.x % WARP;
    Emissions<W> emissions;
    emissions.read(workspace, index, item, strip, chunk);
    // The recurrence is linear, so dividing what enters the tile by P divides all of α.
    const Scaled<W> alpha_inflow = workspace.inflow(item, strip, FORWARD, chunk) * inverse_likelihood;
    Pair<W> alpha = workspace.checkpoint(item, strip, FORWARD, chunk) * Pair<W>{inverse_likelihood, inverse_likelihood};
    const Scaled<W> beta_inflow = workspace.inflow(item, strip, BACKWARD, chunk);
    Pair<W> beta = workspace.checkpoint(item, strip, BACKWARD, chunk);
    Pair<W> weighted[CHUNK];
    Scaled<W> passed;
#pragma unroll
    for (int frame = 0; frame < CHUNK; ++frame) {
        const Pair<W> probs = emissions.probs(frame);
        const Pair<W> arriving = step<FORWARD>(alpha, label.can_skip_to, alpha_inflow.of_lane(frame), passed);
        alpha = arriving * probs;
        // Leaving the probability out, rather than dividing by it later, is exact where γ underflows.
        weighted[frame] = IS_BY_PROBS ? arriving * Pair<W>{probs.blank.indicator(), probs.label.indicator()} : alpha;
    }

    W blank_use = 0;
#pragma unroll
    for (int frame = CHUNK - 1; frame >= 0; --frame) {
        const Pair<W> probs = emissions.probs(frame);
        const Pair<W> leaving = step<BACKWARD>(beta, label.can_skip_to, beta_inflow.of_lane(frame), passed);
        beta = leaving * probs;
        const Pair<W> used = weighted[frame] * leaving;
        visit(frame, probs.label.value(), used.label.value());
        const W sum = group_sum<WARP>(used.blank.value());
        if (lane == frame) blank_use = sum;
    }
    if (lane < CHUNK) workspace.blank_uses[workspace.at_frame(item.first_strip + strip, chunk * CHUNK + lane)] = blank_use;
}
