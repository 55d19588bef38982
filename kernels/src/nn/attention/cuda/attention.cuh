// What all attention kernels share.

enum { Q, K, V, Y, MASK, OPERANDS };
enum { NEVER, IF_MASKED, ALWAYS };

constexpr f32 LOG2_E = 1.44269504f;

// The error, of two units in float32's last place, vanishes when the weight is rounded to a half.
__forceinline__ f32 quick_exp2(f32 x) {
    f32 power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
    return power;
}

// Mirrors `AttentionSizes` in mod.rs.
struct AttentionSizes {
    i64 queries, keys, depth, width;
    f64 scale;
    i64 causal, zeros;

    // The keys before this one are all that `query` may see.
    template <class Index> __forceinline__ Index key_limit(Index query) const { return causal ? min(Index(keys), query + 1) : Index(keys); }

    // Whether a query whose weights add up to `total` gives zeros. With no keys there is no softmax to be NaN.
    template <class W> __forceinline__ bool gives_zeros(W total) const {
        return zeros == NEVER ? keys == 0 : total == W(0) || (zeros == ALWAYS && total != total);
    }
};

template <class W, class M> __forceinline__ W masked(W score, M element) {
    if constexpr (is_same<M, bool>) return element ? score : -infinity<W>();
    else return score + W(widen(element));
}

// What is subtracted from scores. While every key is masked, the weights must be 0 and not NaN.
template <class W> __forceinline__ W origin_of(W maximum) { return maximum == -infinity<W>() ? W(0) : maximum; }

// One query's largest score so far. SHARERS threads, SPACING lanes apart, each hold some of its scores.
template <class W, int SHARERS, int SPACING = 1> struct RunningMaximum {
    W maximum = -infinity<W>();

    // Turns the next scores into weights. Returns the factor by which the earlier weights shrink.
    template <int COUNT, class Exp> __forceinline__ W weigh(W (&scores)[COUNT], Exp exponential) {
        W largest = maximum;
#pragma unroll
        for (int i = 0; i < COUNT; ++i) largest = fmax(largest, scores[i]);
#pragma unroll
        for (int distance = 1; distance < SHARERS; distance *= 2) largest = fmax(largest, __shfl_xor_sync(ALL_LANES, largest, distance * SPACING));
        const W origin = origin_of(largest), fading = exponential(maximum - origin);
        maximum = largest;
#pragma unroll
        for (int i = 0; i < COUNT; ++i) scores[i] = exponential(scores[i] - origin);
        return fading;
    }
};
