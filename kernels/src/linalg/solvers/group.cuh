// SIZE threads that work on one matrix: part of a warp, a warp, or the whole block.
template <int SIZE> struct Group {
    const int lane = threadIdx.x % SIZE;
    const i64 item = global_thread() / SIZE;
    const u32 mask = SIZE >= WARP ? ALL_LANES : ((1u << SIZE % WARP) - 1) << (threadIdx.x % WARP / SIZE * SIZE);

    __forceinline__ void sync() const {
        if constexpr (SIZE > WARP) __syncthreads();
        else __syncwarp(mask);
    }

    // Gives every thread the result. It is a barrier too.
    template <class T, class Combine> __forceinline__ T reduce(T value, Combine combine) const {
        if constexpr (SIZE > WARP) {
            return group_reduce<SIZE>(value, combine);
        } else {
#pragma unroll
            for (int distance = SIZE / 2; distance > 0; distance /= 2)
                value = combine(value, __shfl_xor_sync(mask, value, distance));
            sync();
            return value;
        }
    }

    template <class T> __forceinline__ T sum(T value) const {
        return reduce(value, [](T a, T b) { return a + b; });
    }

    // The group's `len` elements of shared memory. An odd pitch keeps neighbouring groups in different banks.
    template <class T> __forceinline__ T* shared(int len) const {
        extern __shared__ __align__(16) u8 shared_bytes[];
        return reinterpret_cast<T*>(shared_bytes) + threadIdx.x / SIZE * (len | 1);
    }

    // Shares out the elements of a rectangle, and then waits for the group.
    template <class Visit> __forceinline__ void each(int rows, int columns, Visit visit) const {
        if (columns > 0) {
            const int row_step = SIZE / columns, column_step = SIZE % columns;
            for (int row = lane / columns, column = lane % columns; row < rows;) {
                visit(row, column);
                row += row_step, column += column_step;
                if (column >= columns) column -= columns, ++row;
            }
        }
        sync();
    }

    template <class T> __forceinline__ void copy(const T* from, T* to, int len) const {
        for (int at = lane; at < len; at += SIZE) to[at] = from[at];
        sync();
    }
};

template <class T> constexpr T EPSILON = T(is_same<T, f64> ? 2.220446049250313e-16 : 1.1920928955078125e-7);

// Kernels that turn square tiles through shared memory have blocks of TILE * TILE_STEP threads.
constexpr int TILE = 32, TILE_STEP = 8;
