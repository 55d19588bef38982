// ReLU and dropout, which both passes evaluate. `mod.rs` explains the fields.

struct Activation {
    u64 threshold;
    f64 scale;
    u64 seed;
    bool relu;

    // Which elements of a pack dropout keeps, from element `first` of the padded output.
    template <bool DROPS, int LANES> __forceinline__ Pack<bool, LANES> draw(const u64* given_seed, i64 first) const {
        Pack<u32, LANES> words;
        if constexpr (DROPS) words = random_words<LANES>(given_seed ? *given_seed : seed, first);
        Pack<bool, LANES> kept;
#pragma unroll
        for (int lane = 0; lane < LANES; ++lane) kept[lane] = !DROPS || words[lane] > u32(threshold - 1);
        return kept;
    }
};

// NaN passes.
template <class W> __forceinline__ bool passes(W sum, bool relu) { return !(relu && sum <= W(0)); }
