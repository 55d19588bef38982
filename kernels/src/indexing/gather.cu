// An index out of range raises a fault, and its part of the output is zeros.

// `row_threads` threads share a row, and each loads up to PACKS of its packs before it stores any.
template <class Word, int LANES, int PACKS, class Index>
__global__ void gather_rows(const Word* __restrict__ x, Integers indices, Word* __restrict__ output, i64 threads,
                            Divisor row_threads, i64 row_packs, Divisor tuples, i64 batch_step, i64 tuple_len,
                            BY_VALUE IndexedAxes indexed, BY_VALUE Fault fault) {
    if (global_thread() >= threads) return;
    Index first_pack = Index(global_thread());
    const Index row = row_threads.split(first_pack), batch = tuples.divide(row);
    const i64 first = (batch * batch_step + (row - batch * Index(tuples.value))) * tuple_len;
    i64 source = batch;
    for (int axis = 0; axis < int(tuple_len) && source >= 0; ++axis) {
        const i64 position = locate(indices[first + axis], indexed.extents[axis], fault);
        source = position < 0 ? -1 : source * indexed.extents[axis] + position;
    }
    const auto place = [&](int pack) { return first_pack + pack * i64(row_threads.value); };
    Pack<Word, LANES> packs[PACKS] = {};
#pragma unroll
    for (int pack = 0; pack < PACKS; ++pack)
        if (source >= 0 && place(pack) < row_packs) packs[pack] = load<LANES>(x + (source * row_packs + place(pack)) * LANES);
#pragma unroll
    for (int pack = 0; pack < PACKS; ++pack)
        if (place(pack) < row_packs) store(output + (row * row_packs + place(pack)) * LANES, packs[pack]);
}

template <class Word, class Index, int LOOPS>
__global__ void gather_elements(const Word* __restrict__ x, Integers indices, Word* __restrict__ output, i64 count,
                                i64 extent, i64 stride, BY_VALUE Nest<1, LOOPS> nest, BY_VALUE Fault fault) {
    const i64 at = global_thread();
    if (at >= count) return;
    Index offset = 0;
    nest.advance(Index(at), &offset);
    const i64 position = locate(indices[at], extent, fault);
    output[at] = position < 0 ? Word(0) : x[offset + position * stride];
}
