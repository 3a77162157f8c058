#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace telquel::hub {

struct ModelName {
  std::string repository;  // "owner/name" or "name"
  std::string revision = "main";
  bool has_revision = false;  // the user wrote one
};

// Nothing for text that the hub would not take as a name, or that ends like a file's name.
std::optional<ModelName> parse_model_name(std::string_view text);

// Whether `name`, joined to a folder, stays inside it. Every name from the hub passes here, or through one
// of the two below, before it becomes part of a path.
bool is_safe_file_name(std::string_view name);
bool is_sha1(std::string_view text);
bool is_sha256(std::string_view text);

// Whether `name` ends like a file of weights that can be read.
bool is_weights_file(std::string_view name);

}  // namespace telquel::hub
