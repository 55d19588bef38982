// From the sums of an integer product to what its kernel stores.

template <int LANES, class T> __forceinline__ Pack<T, LANES> load_or_zeros(const T* array, int first) {
    return array ? load<LANES>(array + first) : Pack<T, LANES>{};
}

// `number` rounded to even, plus `zero`, saturated.
template <class T> __forceinline__ T to_byte(f32 number, f32 zero) {
    // Adding this rounds, and leaves the integer in the lowest bits. That is faster than a conversion.
    constexpr f32 SHIFT = 0x1.8p23f;
    const f32 lowest = (is_same<T, i8> ? -128 : 0) - zero;
    return T(__float_as_int(fminf(fmaxf(number, lowest), lowest + 255) + SHIFT + zero));
}

// Mirrors `Results` in mod.rs. Scaled is i32 if the sums are not rescaled. An epilogue's map takes it to Result.
template <class Scaled, class Result> struct Results {
    Result* first;
    const i32* bias;
    const f32 *scales, *offsets;
    const Scaled* zero_point;
    i64 has_scales;

    // A function of the sums, which include the bias, of the LANES columns from `column` on.
    template <int LANES> __forceinline__ auto rescaling(int column) const {
        if constexpr (is_same<Scaled, i32>) {
            return [](const Pack<i32, LANES>& sums) { return sums; };
        } else {
            Pack<f32, LANES> scale;
            if (has_scales) scale = load<LANES>(scales + column);
            else
#pragma unroll
                for (int lane = 0; lane < LANES; ++lane) scale[lane] = *scales;
            const f32 zero = sizeof(Scaled) == 1 ? *zero_point : 0;
            return [=](const Pack<i32, LANES>& sums) {
                Pack<f32, LANES> numbers;
#pragma unroll
                for (int lane = 0; lane < LANES; ++lane) numbers[lane] = __fmul_rn(f32(sums[lane]), scale[lane]);
                if (offsets) {
                    const auto offset = load<LANES>(offsets + column);
#pragma unroll
                    for (int lane = 0; lane < LANES; ++lane) numbers[lane] += offset[lane];
                }
                Pack<Scaled, LANES> scaled;
#pragma unroll
                for (int lane = 0; lane < LANES; ++lane) {
                    if constexpr (is_same<Scaled, f32>) scaled[lane] = numbers[lane];
                    else scaled[lane] = to_byte<Scaled>(numbers[lane], zero);
                }
                return scaled;
            };
        }
    }
};
