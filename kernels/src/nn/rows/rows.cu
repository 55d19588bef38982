// Softmax and layer normalisation.

// For a half, the error of the short form is far below the rounding of the result.
template <class T> __forceinline__ Wide<T> exp_for(Wide<T> x) {
    if constexpr (is_half<T>) return exp2f(x * 1.44269504f);
    else return exp(x);
}

template <class T, int LANES, int PACKS, int GROUP, bool LOG>
__global__ void __launch_bounds__(ROW_THREADS<GROUP>) softmax(const T* x, T* y, i64 rows, i64 len) {
    typedef Wide<T> W;
    const Row<T, LANES, PACKS, GROUP> row(x, rows, len);
    const W largest = group_max<GROUP>(row.fold(-infinity<W>(), [](W most, W x) { return fmax(most, x); }));
    const auto sum_of = [&](auto term) {
        return group_sum<GROUP>(row.fold(W(0), [&](W sum, W x) { return sum + term(x - largest); }));
    };
    W normaliser;
    if constexpr (LOG) {
        // The maximum's term is 1, which would swallow tiny ones, so ones are counted apart from the rest.
        const W ones = sum_of([](W shifted) { return W(shifted == 0); });
        normaliser = log1p(ones - 1 + sum_of([](W shifted) { return shifted == 0 ? W(0) : exp_for<T>(shifted); }));
    } else {
        normaliser = W(1) / sum_of([](W shifted) { return exp_for<T>(shifted); });
    }
    row.for_each_pack([&](auto column, Pack<T, LANES> pack) {
#pragma unroll
        for (int lane = 0; lane < LANES; ++lane) {
            const W shifted = widen(pack[lane]) - largest;
            pack[lane] = narrow<T>(LOG ? shifted - normaliser : exp_for<T>(shifted) * normaliser);
        }
        store(y + row.offset + column, pack);
    });
}

template <class T, int LANES, int PACKS, int GROUP>
__global__ void __launch_bounds__(ROW_THREADS<GROUP>)
layer_norm(const T* x, T* y, const T* gain, const T* bias, i64 rows, i64 len, f64 epsilon) {
    typedef Wide<T> W;
    const Row<T, LANES, PACKS, GROUP> row(x, rows, len);
    const W mean = group_sum<GROUP>(row.fold(W(0), [](W sum, W x) { return sum + x; })) / W(len);
    // The mean's own rounding error would be scaled up with the rest. Halves are too coarse for it to show.
    W error = 0;
    if constexpr (!is_half<T>)
        error = group_sum<GROUP>(row.fold(W(0), [&](W sum, W x) { return sum + (x - mean); })) / W(len);
    const auto centred = [&](W x) { return x - mean - error; };
    const W squares = group_sum<GROUP>(row.fold(W(0), [&](W sum, W x) { return sum + centred(x) * centred(x); }));
    const W scale = W(1) / sqrt(squares / W(len) + W(epsilon));
    row.for_each_pack([&](auto column, Pack<T, LANES> pack) {
        const Pack<T, LANES> gains = load<LANES>(gain + column);
        const Pack<T, LANES> biases = bias ? load<LANES>(bias + column) : Pack<T, LANES>{};
#pragma unroll
        for (int lane = 0; lane < LANES; ++lane)
            pack[lane] = narrow<T>(centred(widen(pack[lane])) * scale * widen(gains[lane]) + widen(biases[lane]));
        store(y + row.offset + column, pack);
    });
}
