#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/os/file.h"
#include "chat/formats/python_constants.h"
#include "tokenizer/tokenizer.h"

namespace telquel {

// The long fixed passages of DeepSeek V4's prompts. They differ between releases, so they are read from the
// encoding_dsv4.py that the checkpoint ships, without running it. Asking for a missing passage throws.
class DeepSeekPassages {
 public:
  // The tokenizer's folder need not contain encoding_dsv4.py. For a GGUF file, the passages come from its
  // chat template instead.
  explicit DeepSeekPassages(const Tokenizer& tokenizer);

  static Path file_in(const Path& folder);

  // Returns the text that opens a prompt in thinking mode, for a level of reasoning effort. An empty `level`
  // selects the release's default.
  std::string effort(std::string_view level) const;
  std::vector<std::string> effort_levels() const;

  // tools() and response_format() return Python format strings.
  const std::string& tools() const { return passage("TOOLS_TEMPLATE", "tools"); }
  const std::string& response_format() const {
    return passage("response_format_template", "a response format");
  }

  const Path& file() const { return file_; }

 private:
  const PythonConstants& constants(std::string_view purpose) const;
  const std::string& passage(std::string_view name, std::string_view purpose) const;
  PythonConstants::Strings efforts() const;

  Path file_;
  bool is_gguf_ = false;
  std::optional<PythonConstants> constants_;
};

}  // namespace telquel
