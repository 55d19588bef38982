// Heads that share their keys and values form a group, whose rows are each query of each member. A group's keys may be
// split among blocks, each of which gives a part of every row's result.

// Mirrors `GroupLayout` in groups.rs.
struct GroupLayout {
    i64 strides[OPERANDS][2], member_strides[OPERANDS];
    Divisor members;
    i64 rows, splits;

    // Where a row of q, y or the mask is within its group.
    template <class Index> __forceinline__ Index row_offset(int operand, Index row) const {
        const Index query = members.split(row);
        return query * Index(strides[operand][0]) + row * Index(member_strides[operand]);
    }
};

// A part is stored as its maximum, its total, padding, and then its sums.
constexpr int PART_HEADER = 4;

// LANES adjacent columns of a row's result, over some of the keys.
template <class W, int LANES> struct Part {
    W maximum = -infinity<W>(), total = 0;
    Pack<W, LANES> sums = {};

    template <class Index> __forceinline__ void write(W* record, Index column) const {
        if (column == 0) store<2>(record, {{maximum, total}});
        store(record + PART_HEADER + column, sums);
    }

    // Takes in `count` stored parts, always in the same order.
    template <class Index> __forceinline__ void merge(const W* record, Index stride, int count, Index column) {
#pragma unroll 8
        for (int i = 0; i < count; ++i, record += stride) {
            const Pack<W, 2> header = load<2>(record);
            const Pack<W, LANES> more = load<LANES>(record + PART_HEADER + column);
            const W fading = header[0] == maximum ? W(1) : exp(-fabs(header[0] - maximum));
            const W old_factor = header[0] > maximum ? fading : W(1), new_factor = header[0] > maximum ? W(1) : fading;
            maximum = fmax(maximum, header[0]), total = total * old_factor + header[1] * new_factor;
#pragma unroll
            for (int lane = 0; lane < LANES; ++lane) sums[lane] = sums[lane] * old_factor + more[lane] * new_factor;
        }
    }

    template <class T> __forceinline__ Pack<T, LANES> result(const AttentionSizes& p) const {
        Pack<T, LANES> columns;
        const W factor = W(1) / total;
#pragma unroll
        for (int lane = 0; lane < LANES; ++lane) columns[lane] = narrow<T>(p.gives_zeros(total) ? W(0) : sums[lane] * factor);
        return columns;
    }
};

// The workspace holds a record for each group, row and split, in that order.
__forceinline__ i64 record_length(const AttentionSizes& p) { return PART_HEADER + (p.width + 3) / 4 * 4; }

// A block finishes one row.
template <class T, int LOOPS>
__global__ void merge_splits(const Wide<T>* parts, T* y, BY_VALUE AttentionSizes p, BY_VALUE GroupLayout layout, BY_VALUE Nest<OPERANDS, LOOPS> groups) {
    i64 starts[OPERANDS] = {};
    groups.advance(i64(blockIdx.x / u32(layout.rows)), starts);
    y += starts[Y] + layout.row_offset(Y, i64(blockIdx.x % u32(layout.rows)));
    follow_previous_kernel();
    for (i64 column = threadIdx.x; column < p.width; column += blockDim.x) {
        Part<Wide<T>, 1> whole;
        whole.merge(parts + blockIdx.x * layout.splits * record_length(p), record_length(p), int(layout.splits), column);
        y[column * layout.strides[Y][1]] = whole.template result<T>(p)[0];
    }
}
