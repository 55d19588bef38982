// Where each item's cells are. `layout.rs` explains the fields.

enum class Packing : i32 { Padded, Packed, Exact };

struct Item {
    i64 frames, steps, first_row, pitch;

    __forceinline__ i64 row(i64 frame, i64 step) const { return first_row + frame * pitch + step; }
};

struct Items {
    i64 batch, max_frames, max_steps, rows, max_length;
    Packing packing;
    bool counts_labels;
    Integers first_lengths, second_lengths;
    i64* ends;  // If packed: the row after each item's last, which `place_items` writes.
    Fault fault;

    __forceinline__ bool is_packed() const { return packing != Packing::Padded; }

    // The item as if it were padded.
    __forceinline__ Item unplaced(i64 index) const {
        const i64 first = first_lengths[index], second = second_lengths[index];
        const i64 frames = CHECKED_LENGTH(fault, "f_len", first, index, max_frames);
        const i64 steps = counts_labels ? CHECKED_LENGTH(fault, "y_len", second, index, max_length) + 1
                                        : CHECKED_LENGTH(fault, "g_len", second, index, max_length);
        return {frames, steps, index * max_frames * max_steps, max_steps};
    }

    // An item that does not fit the array, which `place_items` reports, has no frames.
    __forceinline__ Item operator[](i64 index) const {
        const Item item = unplaced(index);
        if (!is_packed()) return item;
        const i64 end = ends[index];
        return {end <= rows ? item.frames : 0, item.steps, end - item.frames * item.steps, item.steps};
    }

    // The item that `row` belongs to, or `batch` if it is left over.
    __forceinline__ i64 owner(i64 row) const {
        if (!is_packed()) return row / (max_frames * max_steps);
        i64 low = 0, high = batch;
        while (low < high) {
            const i64 middle = (low + high) / 2;
            if (ends[middle] > row) high = middle;
            else low = middle + 1;
        }
        return low;
    }
};
