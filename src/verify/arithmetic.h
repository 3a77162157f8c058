#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "program/program.h"
#include "telquel/options.h"

namespace telquel::verify {

// The lowest precision that an engine computes in. kInt8 and kFp8 are bf16 with 8-bit inputs to matrices.
enum class Arithmetic { kF32, kF16, kBf16, kInt8, kFp8 };

inline constexpr std::string_view kArithmeticNames = "f32|f16|bf16|int8|fp8";

std::string_view name_of(Arithmetic arithmetic);
std::optional<Arithmetic> find_arithmetic(std::string_view name);

// The arithmetic that telquel uses for this program with these options.
Arithmetic arithmetic_of(const Program& program, const ModelOptions& options);

// The GGUF block types among the program's weights, such as "Q4_K, Q6_K". It is empty if there are none.
std::string block_types_of(const Program& program);

// The typical rounding error of an arithmetic, as the root mean square (RMS) of the relative error.
struct Rounding {
  double anywhere;
  double matrix_inputs = 0;  // additional error on the inputs of matrix products
};

Rounding rounding_of(Arithmetic arithmetic);
// The combined error of two engines that round independently.
Rounding rounding_between(Arithmetic a, Arithmetic b);

}  // namespace telquel::verify
