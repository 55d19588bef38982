// The band that a pruned lattice keeps. `pruning.rs` explains the fields.

struct Ranges { i64 width, stride, label_steps; };

// A warp finds one frame's first start whose band has the most paths, less those that enter it from below.
template <class T>
__global__ void best_starts(BY_VALUE Items items, Ranges ranges, const T* __restrict__ blanks, const T* __restrict__ labels,
                            i64* __restrict__ starts) {
    const i64 line = global_thread() / WARP, index = line / items.max_frames, frame = line - index * items.max_frames;
    if (index >= items.batch) return;
    const Item item = items[index];
    i64 best = max(0ll, item.steps - ranges.width);
    if (frame + 1 < item.frames) {
        blanks += line * items.max_steps, labels += line * ranges.label_steps, best = 0;
        f64 most = -infinity<f64>();
        for (i64 start = threadIdx.x % WARP; start + ranges.width <= items.max_steps; start += WARP) {
            f64 score = 0;
            for (i64 step = start; step < min(start + ranges.width, item.steps); ++step) score += widen(blanks[step]);
            if (start > 0 && start < item.steps) score -= widen(labels[start - 1]);
            if (score > most) most = score, best = start;
        }
        best = group_reduce<WARP>(most == group_max<WARP>(most) ? best : items.max_steps, [](i64 a, i64 b) { return min(a, b); });
    }
    if (threadIdx.x % WARP == 0) starts[line] = best;
}

// Combines each lane's value with those of the lanes before it, and with `carried`, which then takes in the whole warp.
template <class Combine> __forceinline__ i64 scan_warp(i64 value, i64& carried, Combine combine) {
    value = combine(value, carried);
    for (int distance = 1; distance < WARP; distance *= 2) value = combine(value, __shfl_up_sync(ALL_LANES, value, distance));
    carried = __shfl_sync(ALL_LANES, value, WARP - 1);
    return value;
}

// A warp goes back through one item's starts, so that they never fall, rise by at most the stride, and begin at 0.
__global__ void connect_starts(BY_VALUE Items items, Ranges ranges, i64* starts) {
    // With no frames, nothing else checks the lengths.
    items[blockIdx.x];
    starts += blockIdx.x * items.max_frames;
    i64 least = items.max_steps, lead = -ranges.stride * items.max_frames;
    for (i64 last = items.max_frames - 1; last >= 0; last -= WARP) {
        const i64 frame = last - threadIdx.x, reach = ranges.stride * frame;
        const i64 rising = scan_warp(frame >= 0 ? starts[frame] : 0, least, [](i64 a, i64 b) { return min(a, b); });
        const i64 ahead = scan_warp(rising - reach, lead, [](i64 a, i64 b) { return max(a, b); });
        if (frame >= 0) starts[frame] = reach + min(ahead, 0ll);
    }
}

__global__ void kept_rows(Integers starts, i64 frames, i64 steps, i64 width, i64* rows, i64 count, BY_VALUE Fault fault) {
    const i64 at = global_thread(), line = at / width, index = line / frames, most = max(0ll, steps - width);
    if (at >= count) return;
    i64 start = starts[line];
    if (start < 0 || start > most) fault.raise("`starts` of item {} has {}, but must be from 0 to {}", index, start, most), start = 0;
    rows[at] = index * steps + min(start + at - line * width, steps - 1);
}
