// Mirrors `Sizes` in blocks.rs. A block has 2 ^ block_shift terms. The bytes are those of one column.
struct Sizes { i32 rows, columns, depth, blocks, block_shift, code_bytes, zero_bytes; };
