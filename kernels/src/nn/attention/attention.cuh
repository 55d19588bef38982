// What both attention kernels share. A block takes some queries of one head, and walks over tiles of keys.

enum { Q, K, V, Y, MASK, OPERANDS };
enum { NEVER, IF_MASKED, ALWAYS };

// Mirrors `AttentionSizes` in cuda.rs.
struct AttentionSizes {
    i64 queries, keys, depth, width;
    i64 strides[OPERANDS][2];
    f64 scale;
    i64 causal, zeros;

    // The keys before this one are all that `query` may see.
    __forceinline__ i64 key_limit(i64 query) const { return causal ? min(keys, query + 1) : keys; }

    // Whether a query whose weights add up to `total` gives zeros. With no keys there is no softmax to be NaN.
    template <class W> __forceinline__ bool gives_zeros(W total) const {
        return zeros == NEVER ? keys == 0 : total == W(0) || (zeros == ALWAYS && total != total);
    }
};

template <class W, class M> __forceinline__ W masked(W score, M element) {
    if constexpr (is_same<M, bool>) return element ? score : -infinity<W>();
    else return score + W(widen(element));
}

// One query's largest score so far. SHARERS neighbouring threads each hold some of its scores.
template <class W, int SHARERS> struct RunningMaximum {
    W maximum = -infinity<W>();

    // Turns the next scores into weights. Returns the factor by which the earlier weights shrink.
    template <int COUNT, class Exp> __forceinline__ W weigh(W (&scores)[COUNT], Exp exponential) {
        W largest = maximum;
#pragma unroll
        for (int i = 0; i < COUNT; ++i) largest = fmax(largest, scores[i]);
        largest = group_max<SHARERS>(largest);
        // While every key is masked, the weights must be 0 and not NaN.
        const W origin = largest == -infinity<W>() ? W(0) : largest, fading = exponential(maximum - origin);
        maximum = largest;
#pragma unroll
        for (int i = 0; i < COUNT; ++i) scores[i] = exponential(scores[i] - origin);
        return fading;
    }
};
