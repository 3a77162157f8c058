#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <initializer_list>
#include <string>
#include <string_view>

#include "base/os/file.h"
#include "telquel/error.h"

namespace telquel::testing {

// A fresh folder, with a space and an accent in its name, removed on destruction.
class TempFolder {
 public:
  TempFolder() {
    std::string name = (std::filesystem::temp_directory_path() / "telquel tést XXXXXX").string();
    if (mkdtemp(name.data()) == nullptr) fail_with_errno("create", name);
    path_ = name;
  }
  ~TempFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }
  TempFolder(const TempFolder&) = delete;
  TempFolder& operator=(const TempFolder&) = delete;

  const Path& path() const { return path_; }

  Path write(const Path& name, std::string_view bytes) const {
    Path file = path_ / name;
    std::filesystem::create_directories(file.parent_path());
    write_file(file, bytes);
    return file;
  }

 private:
  Path path_;
};

// EXPECT_TRUE(fails_with([&] { ... }, {"each", "of these words"}));
template <class Action>
::testing::AssertionResult fails_with(const Action& action, std::initializer_list<std::string_view> words) {
  try {
    action();
  } catch (const Error& error) {
    for (const std::string_view word : words) {
      if (std::string_view(error.what()).find(word) == std::string_view::npos) {
        return ::testing::AssertionFailure() << "\"" << error.what() << "\" lacks \"" << word << "\"";
      }
    }
    return ::testing::AssertionSuccess();
  }
  return ::testing::AssertionFailure() << "no Error was thrown";
}

}  // namespace telquel::testing
