// One thread for each element of the mask, which has steps + 1 rows.

__global__ void valid_steps(Integers lengths, bool* __restrict__ mask, i64 steps, i64 batch, BY_VALUE Fault fault) {
    const i64 at = global_thread(), step = at / batch, item = at % batch;
    if (step > steps) return;
    const i64 length = lengths[item];
    if (step == 0 && (length < 0 || length > steps))
        fault.raise("sequence {} has length {}, but there are {} steps", item, length, steps);
    mask[at] = step < length;
}
