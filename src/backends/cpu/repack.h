#pragma once

#include <span>

#include "base/thread_pool.h"
#include "tensor/matrix.h"

// These functions losslessly rearrange weights that are not stored row-major, one output's row after another.

namespace telquel::cpu {

bool is_row_major(const Matrix& matrix);

// Copies rows of a plane to `out` in row-major order. The elements have 2 or 4 bytes; a packed plane is
// copied as whole 32-bit words.
void copy_row_major(const Plane& plane, int64_t first_row, int64_t rows, int64_t cols, ThreadPool& pool,
                    std::byte* out);

// repack() writes the matrix's codes row by row, with the columns in `order` unless that is empty. 2-bit
// codes are widened to 4 bits.
int64_t repacked_row_bytes(const Matrix& matrix);
void repack(const Matrix& matrix, std::span<const int32_t> order, ThreadPool& pool, std::byte* out);

}  // namespace telquel::cpu
