// Non-negative numbers with a float's precision and a logarithm's range. `scaled.rs` explains them.

constexpr f64 LOG2_E = 1.4426950408889634, LN_2 = 0.6931471805599453;

// Exact for whole numbers, and within 2 units in the last place for others.
template <class W> __forceinline__ W power_of_two(W x) {
    if constexpr (is_same<W, f32>) {
        f32 power;
        asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
        return power;
    } else {
        return exp2(x);
    }
}

template <class W> struct alignas(2 * sizeof(W)) Scaled {
    W mantissa, exponent;

    static __forceinline__ Scaled zero() { return {W(1), -infinity<W>()}; }
    static __forceinline__ Scaled one() { return {W(1), W(0)}; }

    static __forceinline__ Scaled from_log2(W log2) {
        const W exponent = rint(log2);
        return {power_of_two(exponent == -infinity<W>() ? W(0) : log2 - exponent), exponent};
    }

    __forceinline__ f64 natural_log() const { return log(f64(mantissa)) + f64(exponent) * LN_2; }
    __forceinline__ W value() const { return mantissa * power_of_two(exponent); }
    __forceinline__ Scaled indicator() const { return {W(1), exponent == -infinity<W>() ? exponent : W(0)}; }
    __forceinline__ Scaled recip() const { return {W(1) / mantissa, -exponent}; }

    __forceinline__ Scaled normalized() const {
        const W shift = rintf(__log2f(f32(mantissa)));
        return {mantissa * power_of_two(-shift), exponent + shift};
    }

    __forceinline__ Scaled operator+(Scaled other) const {
        // The bound also replaces the NaN that two zeros give.
        const W ratio = power_of_two(fmax(-fabs(exponent - other.exponent), W(-2000)));
        const bool leads = exponent >= other.exponent;
        return {fma(leads ? other.mantissa : mantissa, ratio, leads ? mantissa : other.mantissa), fmax(exponent, other.exponent)};
    }

    __forceinline__ Scaled operator*(Scaled other) const { return {mantissa * other.mantissa, exponent + other.exponent}; }

    __forceinline__ Scaled of_lane(int lane) const {
        return {__shfl_sync(ALL_LANES, mantissa, lane), __shfl_sync(ALL_LANES, exponent, lane)};
    }
};

template <class W> __forceinline__ Scaled<W> either(bool condition, Scaled<W> a, Scaled<W> b) {
    return {condition ? a.mantissa : b.mantissa, condition ? a.exponent : b.exponent};
}
