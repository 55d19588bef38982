// Mirrors mod.rs.
struct RoiPool {
    i64 images[4], bins[2];
    float scale;
};

// A thread pools one channel of one bin.
template <class T>
__global__ void roi_pool(const T* __restrict__ x, const T* __restrict__ boxes, Integers images, T* __restrict__ y,
                         i64 len, BY_VALUE RoiPool job, BY_VALUE Fault fault) {
    const i64 at = global_thread(), channels = job.images[3];
    if (at >= len) return;
    const i64 line = at / channels / job.bins[1], number = line / job.bins[0], image = images[number];
    y[at] = narrow<T>(0);
    if (image < 0 || image >= job.images[0])
        return fault.raise("box {} is in image {}, but there are {}", number, image, job.images[0]);

    const i64 bin[2] = {line % job.bins[0], at / channels % job.bins[1]};
    i64 start[2], end[2];
    for (int axis = 0; axis < 2; ++axis) {
        const float first = roundf(float(widen(boxes[4 * number + 1 - axis])) * job.scale);
        const float last = roundf(float(widen(boxes[4 * number + 3 - axis])) * job.scale);
        const float length = fmaxf(last - first + 1, 1) / float(job.bins[axis]);
        const i64 extent = job.images[1 + axis];
        start[axis] = min(convert<i64>(fmaxf(first + floorf(float(bin[axis]) * length), 0)), extent);
        end[axis] = min(convert<i64>(fmaxf(first + ceilf(float(bin[axis] + 1) * length), 0)), extent);
        if (start[axis] >= end[axis]) return;
    }
    Wide<T> largest = -infinity<Wide<T>>();
    for (i64 row = start[0]; row < end[0]; ++row) {
        for (i64 column = start[1]; column < end[1]; ++column) {
            const Wide<T> value = widen(x[((image * job.images[1] + row) * job.images[2] + column) * channels + at % channels]);
            if (value > largest || value != value) largest = value;
        }
    }
    y[at] = narrow<T>(largest);
}
