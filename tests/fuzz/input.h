#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "base/os/temporary_folder.h"

namespace telquel::fuzz {

// A line "--- NAME" starts a section. What comes before the first has the empty name.
std::map<std::string, std::string> sections_of(std::string_view input);

// A new folder with a file for each section. So that inputs are short text, and survive mutation:
// - A .safetensors file that starts with "{" gets the length of its first line before it, and loses that
//   line's end.
// - NAME.shapes becomes the safetensors file NAME. It is a JSON object of tensors, such as
//   "wq.weight wk.weight": ["BF16", 8, 4, "803f"], where the last item is optional and its bytes repeat. An
//   object in a tensor's place gives a prefix to the names in it.
// - $RANKS becomes tekken.json's entries for the 256 bytes, and $ALPHABET a byte-level vocabulary's.
std::unique_ptr<TemporaryFolder> unpack(std::string_view input);

// Unlike write_file, it does not wait for the disk.
void write_quickly(const Path& path, std::string_view bytes);

std::string little_endian(uint64_t value, size_t bytes);

}  // namespace telquel::fuzz
