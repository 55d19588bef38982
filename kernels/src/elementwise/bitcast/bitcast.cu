template <class Word> __global__ void bitcast(const Word* __restrict__ x, Word* __restrict__ y, i64 count) {
    const i64 at = global_thread();
    if (at < count) y[at] = x[at];
}
