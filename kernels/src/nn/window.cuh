// Mirrors window.rs.

struct Axis {
    i64 input, output, kernel, stride, dilation, pad_begin, pad_end;

    // How many taps of the window at `at` come before `limit`, a position in the padded input.
    __forceinline__ i32 taps_before(i64 at, i64 limit) const {
        i64 count = limit - at * stride;
        if (dilation != 1) count = (count + dilation - 1) / dilation;
        return i32(count < 0 ? 0 : count < kernel ? count : kernel);
    }
    __forceinline__ i32 first_tap(i64 at) const { return taps_before(at, pad_begin); }
    __forceinline__ i32 end_tap(i64 at) const { return taps_before(at, pad_begin + input); }
    __forceinline__ i64 source(i64 at, i32 tap) const { return at * stride + tap * dilation - pad_begin; }
};

struct Pixel {
    i64 image, y, x;
};

struct Window {
    i64 batch;
    Axis y, x;
    i64 channels;

    // The output pixel with this number. Index is i32 where that is enough, since its division is faster.
    template <class Index> __forceinline__ Pixel pixel(Index number) const {
        const Index line = number / Index(x.output), image = line / Index(y.output);
        return {image, line - image * Index(y.output), number - line * Index(x.output)};
    }

    // An input pixel's first channel, or null if it is in the padding.
    template <class T> __forceinline__ const T* find(const T* input, i64 image, i64 row, i64 col) const {
        const bool is_inside = u64(row) < u64(y.input) && u64(col) < u64(x.input);
        return is_inside ? input + ((image * y.input + row) * x.input + col) * channels : nullptr;
    }

    // Calls `visit` with the number and input offset of each tap that is not in the padding.
    template <class Visit> __forceinline__ void for_each_tap(Pixel at, Visit visit) const {
        const i32 y_end = y.end_tap(at.y), x_first = x.first_tap(at.x), x_end = x.end_tap(at.x);
        for (i32 y_tap = y.first_tap(at.y); y_tap < y_end; ++y_tap) {
            const i64 line = (at.image * y.input + y.source(at.y, y_tap)) * x.input;
            for (i32 x_tap = x_first; x_tap < x_end; ++x_tap)
                visit(y_tap * x.kernel + x_tap, (line + x.source(at.x, x_tap)) * channels);
        }
    }
};
