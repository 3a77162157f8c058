#pragma once

#include <span>

#include "base/thread_pool.h"
#include "tensor/matrix.h"

// Lossless rearrangements, for codes that are not stored one output after another.

namespace telquel::cpu {

bool is_row_major(const Matrix& matrix);

// Elements of 2 or 4 bytes, or a packed plane's whole words.
void copy_row_major(const Plane& plane, int64_t first_row, int64_t rows, int64_t cols, ThreadPool& pool,
                    std::byte* out);

// Writes the matrix's codes row by row, with the columns in `order` unless that is empty. Fields of 2
// bits become 4.
int64_t repacked_row_bytes(const Matrix& matrix);
void repack(const Matrix& matrix, std::span<const int32_t> order, ThreadPool& pool, std::byte* out);

}  // namespace telquel::cpu
