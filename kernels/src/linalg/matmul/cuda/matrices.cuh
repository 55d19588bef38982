// The extents and strides of a product's matrices, and its epilogue.

enum { A, B, C, BIAS, RESIDUAL, OPERANDS };

// Mirrors `Matrices` in mod.rs.
struct Matrices {
    i64 m, n, k;
    i64 strides[OPERANDS][2];
    f64 alpha;
    i64 relu;

    __forceinline__ i64 at(int operand, i64 row, i64 column) const {
        return row * strides[operand][0] + column * strides[operand][1];
    }
};
