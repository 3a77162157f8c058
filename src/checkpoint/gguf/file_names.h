#pragma once

#include <string>
#include <string_view>

// What the name of a published GGUF file says about it.
namespace telquel::gguf {

// Returns the quantisation that a path names, in upper case, such as "UD-Q4_K_XL". Empty if it names none.
std::string quantisation_in(std::string_view path);

// Whether a file with this name accompanies a model: a vision projector, an importance matrix, a separate
// draft head or a hidden file.
bool is_companion(std::string_view file_name);

}  // namespace telquel::gguf
