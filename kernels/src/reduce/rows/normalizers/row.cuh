// One row of a dense matrix, shared by GROUP threads. Each holds PACKS packs in registers, so the row is read from
// memory once however many passes are made over it. With PACKS = 0, every pass reads it again.

template <int GROUP> constexpr int ROW_THREADS = GROUP < 128 ? 128 : GROUP;

template <class T, int LANES, int PACKS, int GROUP> struct Row {
    typedef Conditional<PACKS == 0, i64, i32> Column;
    const T* first;
    i64 offset;
    Column len;  // 0 for threads past the last row, which must still join in reductions.
    Pack<T, LANES> held[PACKS == 0 ? 1 : PACKS];

    __forceinline__ Row(const T* matrix, i64 rows, i64 row_len) {
        const i64 row = global_thread() / GROUP;
        offset = row * row_len, first = matrix + offset, len = row < rows ? Column(row_len) : 0;
#pragma unroll
        for (int pack = 0; pack < PACKS; ++pack)
            if (column(pack) < len) held[pack] = load<LANES>(first + column(pack));
    }

    static __forceinline__ Column column(Column pack) { return (pack * GROUP + Column(threadIdx.x % GROUP)) * LANES; }

    // Calls visit(column, pack) for each of this thread's packs.
    template <class Visit> __forceinline__ void for_each_pack(Visit visit) const {
        if constexpr (PACKS == 0) {
#pragma unroll 4
            for (Column at = column(0); at < len; at += GROUP * LANES) visit(at, load<LANES>(first + at));
        } else {
#pragma unroll
            for (int pack = 0; pack < PACKS; ++pack)
                if (column(pack) < len) visit(column(pack), held[pack]);
        }
    }

    // Folds this thread's elements into `total` with step(total, element).
    template <class Step> __forceinline__ Wide<T> fold(Wide<T> total, Step step) const {
        for_each_pack([&](Column, const Pack<T, LANES>& pack) {
#pragma unroll
            for (int lane = 0; lane < LANES; ++lane) total = step(total, widen(pack[lane]));
        });
        return total;
    }
};
