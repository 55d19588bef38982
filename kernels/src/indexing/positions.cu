constexpr int SEGMENT_ID = 1, LENGTH = 2;

__global__ void count_up(i64* __restrict__ positions, i64 count) {
    if (global_thread() < count) positions[global_thread()] = global_thread();
}

// A tuple that is out of range raises a fault, and its position is -1.
__global__ void locate_tuples(Integers indices, i64* __restrict__ positions, i64 count, i64 tuple_len, int meaning,
                              BY_VALUE IndexedAxes indexed, BY_VALUE Fault fault) {
    const i64 at = global_thread();
    if (at >= count) return;
    i64 flat = 0;
    for (int axis = 0; axis < int(tuple_len) && flat >= 0; ++axis) {
        const i64 index = indices[at * tuple_len + axis], extent = indexed.extents[axis];
        i64 position = -1;
        if (u64(index) < u64(extent)) position = index;
        else if (meaning == SEGMENT_ID) fault.raise("segment id {} is out of range for {} segments", index, extent);
        else if (meaning == LENGTH) fault.raise("length {} is out of range for an axis of extent {}", index, extent - 1);
        else position = locate(index, extent, fault);
        flat = position < 0 ? -1 : flat * extent + position;
    }
    positions[at] = flat;
}

__global__ void list_rises(const i64* __restrict__ counts, i64* __restrict__ positions, i64 count) {
    const i64 at = global_thread();
    if (at >= count) return;
    const i64 before = at == 0 ? 0 : counts[at - 1];
    if (counts[at] != before) positions[before] = at;
    if (at >= counts[count - 1]) positions[at] = 0;
}
