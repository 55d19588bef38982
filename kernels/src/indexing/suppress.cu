template <class T> __forceinline__ T area(const T* box) { return (box[2] - box[0]) * (box[3] - box[1]); }

template <class T> __forceinline__ bool overlaps(const T* a, const T* b, T threshold) {
    const T height = fmin(a[2], b[2]) - fmax(a[0], b[0]), width = fmin(a[3], b[3]) - fmax(a[1], b[1]);
    return height > 0 && width > 0 && height * width / (area(a) + area(b) - height * width) > threshold;
}

// A block takes a row. Its threads all walk the boxes, and share out the later ones whenever they find one kept.
template <class T, bool HAS_OVERLAPS>
__global__ void suppress(const T* __restrict__ boxes, const bool* __restrict__ is_candidate, bool* is_kept, i64 len,
                         i64 most, f64 threshold) {
    const i64 first = i64(blockIdx.x) * len;
    boxes += (HAS_OVERLAPS ? len : 4) * first, is_candidate += first, is_kept += first;
    for (i64 at = threadIdx.x; at < len; at += blockDim.x) is_kept[at] = most > 0 && is_candidate[at];
    __syncthreads();
    for (i64 at = 0; at < len && most > 0; ++at) {
        if (!is_kept[at]) continue;
        --most;
        for (i64 later = at + 1 + threadIdx.x; later < len; later += blockDim.x) {
            if (!is_kept[later]) continue;
            if (most == 0 || (HAS_OVERLAPS ? boxes[later * len + at] > T(threshold)
                                           : overlaps(boxes + 4 * at, boxes + 4 * later, T(threshold))))
                is_kept[later] = false;
        }
        __syncthreads();
    }
}
