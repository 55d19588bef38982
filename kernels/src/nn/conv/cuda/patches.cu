// Mirrors `PatchRows` in patches.rs. A patch is made of runs that are adjacent in the input: one for each tap, or one
// for a whole row of the kernel.
struct PatchRows {
    Divisor packs_per_row, groups, width, height, run_len, runs_per_line;
    i64 first_row, packs;
};

// Writes a row for each output pixel and group: its patch, then zeros. A thread writes 16 bytes, which with
// WHOLE_PACKS are in one run.
template <class T, class Index, bool WHOLE_PACKS>
__global__ void patches(const T* __restrict__ input, T* __restrict__ matrix, BY_VALUE Window window,
                        BY_VALUE PatchRows rows) {
    constexpr int LANES = 16 / sizeof(T);
    if (global_thread() >= rows.packs) return;
    Index pack = Index(global_thread());
    Index group = Index(rows.first_row) + rows.packs_per_row.split(pack);
    Index x = rows.groups.split(group), y = rows.width.split(x);
    const Index image = rows.height.split(y);

    const Index channels = Index(window.channels), line_len = Index(window.x.input) * channels;
    const Index top = Index(window.y.source(y, 0));
    const Index left = Index(window.x.source(x, 0)) * channels + group * rows.groups.divide(channels);
    input += i64(image) * window.y.input * line_len;
    const auto find = [&](Index col) -> const T* {
        Index x_tap = rows.run_len.split(col);
        const Index y_tap = rows.runs_per_line.split(x_tap);
        const Index line = top + y_tap * Index(window.y.dilation);
        const Index at = left + x_tap * Index(window.x.dilation) * channels + col;
        const bool has_line = y_tap < Index(window.y.kernel) && line >= 0 && line < Index(window.y.input);
        return has_line && at >= 0 && at < line_len ? input + (line * line_len + at) : nullptr;
    };

    Pack<T, LANES> values = {};
    if constexpr (WHOLE_PACKS) {
        if (const T* source = find(pack * LANES)) values = load<LANES>(source);
    } else {
#pragma unroll
        for (int lane = 0; lane < LANES; ++lane)
            if (const T* source = find(pack * LANES + lane)) values[lane] = *source;
    }
    store(matrix + global_thread() * LANES, values);
}
