// A block has one item. `transcripts.rs` explains the outputs.
__global__ void read_transcripts(BY_VALUE Items items, Integers labels, i64 max_labels, LossOptions options, i64 classes,
                                 i64* next, bool* frames, bool* steps) {
    const i64 index = blockIdx.x;
    const Item item = items[index];
    for (i64 frame = threadIdx.x; frame < items.max_frames; frame += blockDim.x)
        frames[index * items.max_frames + frame] = frame < item.frames;
    for (i64 step = threadIdx.x; step < items.max_steps; step += blockDim.x) {
        const i64 at = index * items.max_steps + step;
        steps[at] = step < item.steps;
        next[at] = step + 1 < item.steps ? options.checked_label(items.fault, labels[index * max_labels + step], classes, index, step)
                                         : options.blank;
    }
}
