#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace telquel::hub {

struct ModelName {
  std::string repository;  // "owner/name" or "name"
  std::string revision = "main";
  bool has_revision = false;  // whether the user wrote @revision
  std::string tag;            // chooses a GGUF file, as in owner/name:Q4_K_M
};

// Parses [hf.co/]owner/name[:TAG][@REVISION]. Returns nullopt if `text` is not a valid hub name, or if it
// looks like a file, such as a/b.safetensors.
std::optional<ModelName> parse_model_name(std::string_view text);

// Whether `name` stays inside a folder that it is joined to. Every name from the hub must pass this check,
// is_sha1() or is_sha256() before it becomes part of a path.
bool is_safe_file_name(std::string_view name);
bool is_sha1(std::string_view text);
bool is_sha256(std::string_view text);

// Whether `name` has the extension of a supported weights format.
bool is_weights_file(std::string_view name);

}  // namespace telquel::hub
