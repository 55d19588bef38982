// What the transducer and CTC losses share. `mod.rs` declares and explains the same items for the CPU.

enum class Gradient : i32 { Logits, LogProbs, Probs };

struct LossOptions {
    i64 blank;
    Gradient gradient;
    bool apply_softmax, zero_infinity;

    __forceinline__ f64 loss(f64 log_likelihood) const {
        return zero_infinity && log_likelihood == -infinity<f64>() ? 0.0 : 0.0 - log_likelihood;
    }

    // A bad label is reported and read as the blank.
    __forceinline__ i64 checked_label(const Fault& fault, i64 label, i64 classes, i64 item, i64 position) const {
        if (label >= 0 && label < classes && label != blank) return label;
        fault.raise(label == blank ? "label {} of item {} is {}, which is the blank"
                                   : "label {} of item {} is {}, which is not a class",
                    position, item, label);
        return blank;
    }
};

// A bad length is reported and read as 0. `name` is a string literal.
#define CHECKED_LENGTH(fault, name, length, item, limit) \
    checked_length(fault, "`" name "` of item {} is {}, but must be from 0 to {}", length, item, limit)

__forceinline__ i64 checked_length(const Fault& fault, const char* message, i64 length, i64 item, i64 limit) {
    if (length >= 0 && length <= limit) return length;
    fault.raise(message, item, length, limit);
    return 0;
}

template <class P, class W> __forceinline__ W log_add_exp_in(W a, W b) {
    const W larger = a > b ? a : b, smaller = a > b ? b : a;
    return larger + log(P(1) + exp(P(larger == -infinity<W>() ? smaller : smaller - larger)));
}

template <class W> __forceinline__ W log_add_exp(W a, W b) { return log_add_exp_in<W>(a, b); }

// exp of a log-probability. In float32 the short form's absolute error is below 2^-22 wherever x <= 0.
template <class W> __forceinline__ W probability(W x) {
    if constexpr (is_same<W, f32>) return exp2f(x * 1.44269504f);
    else return exp(x);
}

template <class W> struct alignas(2 * sizeof(W)) Normalizer {
    W largest, log_sum;

    __forceinline__ W log_prob(W score) const { return score - largest - log_sum; }
};

// Every thread of the block must call it.
template <class T, int LANES, int PACKS, int GROUP>
__forceinline__ Normalizer<Wide<T>> normalizer_of(const Row<T, LANES, PACKS, GROUP>& logits) {
    typedef Wide<T> W;
    W largest = group_max<GROUP>(logits.fold(-infinity<W>(), [](W most, W x) { return fmax(most, x); }));
    if (largest == -infinity<W>()) largest = 0;
    const W sum = group_sum<GROUP>(logits.fold(W(0), [&](W sum, W x) { return sum + probability(x - largest); }));
    return {largest, sum == 0 ? sum : log(sum)};
}
