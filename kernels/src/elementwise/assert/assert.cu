__global__ void require_true(const bool* __restrict__ conditions, bool* __restrict__ copy, i64 count, BY_VALUE Fault fault) {
    const i64 index = global_thread();
    if (index >= count) return;
    copy[index] = conditions[index];
    if (!conditions[index]) fault.raise("element {} of `cond` is false", index);
}
