// From the sums of an integer product to what its kernel stores.

template <int LANES, class T> __forceinline__ Pack<T, LANES> load_or_zeros(const T* array, int first) {
    return array ? load<LANES>(array + first) : Pack<T, LANES>{};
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
            const i32 zero = sizeof(Scaled) == 1 ? i32(*zero_point) : 0;
            const f32 lowest = (is_same<Scaled, i8> ? -128 : 0) - zero;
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
                    // Adding this rounds to even and leaves the integer in the lowest bits, faster than a conversion.
                    constexpr f32 SHIFT = 0x1.8p23f;
                    if constexpr (is_same<Scaled, f32>) scaled[lane] = numbers[lane];
                    else scaled[lane] = Scaled(__float_as_int(fminf(fmaxf(numbers[lane], lowest), lowest + 255) + SHIFT) + zero);
                }
                return scaled;
            };
        }
    }
};
