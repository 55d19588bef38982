// The first kernel of the loss and of alignment.

constexpr int PREPARE_THREADS = 256;

// Checks lengths and labels, and fills in `items` and `labels`. A block takes an item.
__global__ void __launch_bounds__(PREPARE_THREADS)
prepare(Integers given, Integers label_lengths, Integers input_lengths, Sizes sizes, LabelSizes label_sizes,
        LossOptions options, Item* items, Label* all_labels, BY_VALUE Fault fault) {
    const i64 index = blockIdx.x;
    const auto length_of = [&](i64 item) {
        return CHECKED_LENGTH(fault, "label_lengths", label_lengths[item], item, label_sizes.width);
    };
    i64 count = length_of(index), start = index * label_sizes.width;
    if (label_sizes.is_concatenated) {
        start = 0;
        for (i64 before = threadIdx.x; before < index; before += PREPARE_THREADS) start += length_of(before);
        start = group_sum<PREPARE_THREADS>(start);
        if (index + 1 == sizes.batch && start + count != label_sizes.count)
            fault.raise("`label_lengths` sum to {}, but there are {} concatenated labels", start + count, label_sizes.count);
        if (start + count > label_sizes.count) count = 0, start = min(start, label_sizes.count);
    }
    Item item;
    item.frames = CHECKED_LENGTH(fault, "input_lengths", input_lengths[index], index, sizes.frames);
    item.labels_fit = count <= item.frames;
    item.labels = item.labels_fit ? count : 0;
    // `LabelSizes::strips` of the items before. Both bounds grow by at least what this item needs.
    item.first_strip = min(index * (min(label_sizes.width, sizes.frames) / WARP + 1), start / WARP + index);
    if (threadIdx.x == 0) items[index] = item;

    Label* const labels = all_labels + item.first_strip * WARP;
    for (i64 at = threadIdx.x; at < count; at += PREPARE_THREADS) {
        const i64 value = options.checked_label(fault, given[start + at], sizes.classes, index, at);
        if (item.labels_fit) labels[at] = {value, 0, true, at > 0 && value != given[start + at - 1]};
    }
    __syncthreads();
    for (i32 at = threadIdx.x; at < item.labels; at += PREPARE_THREADS) {
        const i64 value = labels[at].value;
        // From the end, and with no early exit, so that a warp's loads are uniform and do not wait on each other.
        i32 next = 0;
#pragma unroll 8
        for (i32 other = i32(item.labels) - 1; other > at; --other) next = labels[other].value == value ? other : next;
        if (next != 0) labels[at].next_alike = next, labels[next].is_first_alike = false;
    }
}
