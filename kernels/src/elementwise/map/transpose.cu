// A copy between arrays that are dense along different axes.

// Element (row, column) is input[column * input_stride + row] and output[row * output_stride + column].
template <class T> struct Matrix {
    const T* input;
    T* output;
    i64 rows, columns, input_stride, output_stride;
};

// A block's tile: its first row and column, and where that element is in the input and in the output.
struct Corner { i64 row, column, at[2]; };

template <int SIDE, class T, class Batches>
__forceinline__ Corner find_corner(const Matrix<T>& matrix, const Batches& batches) {
    const u32 row_tiles = (matrix.rows + SIDE - 1) / SIDE, column_tiles = (matrix.columns + SIDE - 1) / SIDE;
    const i64 column = i64(blockIdx.x % column_tiles) * SIDE, row = i64(blockIdx.x / column_tiles % row_tiles) * SIDE;
    Corner corner = {row, column, {column * matrix.input_stride + row, row * matrix.output_stride + column}};
    batches.advance(i64(blockIdx.x / column_tiles / row_tiles), corner.at);
    return corner;
}

// For arrays whose lines are whole, aligned packs. Each of 256 threads turns a square of LANES packs in registers.
template <class T, int SIDE, int LOOPS>
__global__ void transpose_packs(Matrix<T> matrix, BY_VALUE Nest<2, LOOPS> batches) {
    constexpr int LANES = SIDE / 16;
    const Corner corner = find_corner<SIDE>(matrix, batches);
    // A warp takes 8 by 4 squares: it reads whole cache lines and writes halves, which is faster than the reverse.
    const int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
    const int row = (warp % 2 * 8 + lane / 4) * LANES, column = (warp / 2 * 4 + lane % 4) * LANES;
    if (corner.row + row >= matrix.rows || corner.column + column >= matrix.columns) return;
    Pack<T, LANES> square[LANES];
#pragma unroll
    for (int i = 0; i < LANES; ++i)
        square[i] = load<LANES>(matrix.input + corner.at[0] + (column + i) * matrix.input_stride + row);
#pragma unroll
    for (int j = 0; j < LANES; ++j) {
        Pack<T, LANES> line;
#pragma unroll
        for (int i = 0; i < LANES; ++i) line[i] = square[i][j];
        store(matrix.output + corner.at[1] + (row + j) * matrix.output_stride + column, line);
    }
}

// For any alignment: 256 threads pass the tile through shared memory, one element at a time.
template <class T, int SIDE, int LOOPS>
__global__ void transpose_elements(Matrix<T> matrix, BY_VALUE Nest<2, LOOPS> batches) {
    // The padding puts consecutive lines in different banks.
    __shared__ T tile[SIDE][SIDE + (sizeof(T) < 4 ? 4 / sizeof(T) : 1)];
    constexpr int LINES_PER_PASS = 256 / SIDE, PASSES = SIDE / LINES_PER_PASS;
    const Corner corner = find_corner<SIDE>(matrix, batches);
    const int along = threadIdx.x % SIDE, first_line = threadIdx.x / SIDE;

    T held[PASSES] = {};
#pragma unroll
    for (int pass = 0, line = first_line; pass < PASSES; ++pass, line += LINES_PER_PASS)
        if (corner.column + line < matrix.columns && corner.row + along < matrix.rows)
            held[pass] = matrix.input[corner.at[0] + line * matrix.input_stride + along];
#pragma unroll
    for (int pass = 0; pass < PASSES; ++pass) tile[first_line + pass * LINES_PER_PASS][along] = held[pass];
    __syncthreads();
#pragma unroll
    for (int line = first_line; line < SIDE; line += LINES_PER_PASS)
        if (corner.row + line < matrix.rows && corner.column + along < matrix.columns)
            matrix.output[corner.at[1] + line * matrix.output_stride + along] = tile[along][line];
}
