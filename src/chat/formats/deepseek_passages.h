#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/os/file.h"
#include "chat/formats/python_constants.h"

namespace telquel {

// The long fixed passages of DeepSeek V4's prompts. They differ between releases, so they come from the
// encoder that the checkpoint ships, which is read as text. Asking for one that is not there throws.
class DeepSeekPassages {
 public:
  // `folder` is the checkpoint's, and need not hold the file.
  explicit DeepSeekPassages(const Path& folder);

  static Path file_in(const Path& folder);

  // What opens a prompt in thinking mode. An empty `level` is the release's default.
  std::string effort(std::string_view level) const;
  std::vector<std::string> effort_levels() const;

  // Python format strings.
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
  std::optional<PythonConstants> constants_;
};

}  // namespace telquel
