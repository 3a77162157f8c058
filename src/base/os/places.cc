#include "base/os/places.h"

#include <pwd.h>
#include <unistd.h>

#include <array>
#include <cstdlib>

namespace telquel {
namespace {

std::string home_of(const std::string& user) {
  if (const char* home = std::getenv("HOME"); user.empty() && home != nullptr) return home;
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 1 << 14> buffer{};
  if (user.empty()) {  // A service may be started without HOME.
    ::getpwuid_r(::getuid(), &entry, buffer.data(), buffer.size(), &found);
  } else {
    ::getpwnam_r(user.c_str(), &entry, buffer.data(), buffer.size(), &found);
  }
  return found != nullptr ? found->pw_dir : "";
}

}  // namespace

Path expand_home(const Path& path) {
  const std::string& text = path.native();
  if (!text.starts_with('~')) return path;
  const size_t end = std::min(text.find('/'), text.size());
  const std::string home = home_of(text.substr(1, end - 1));
  return home.empty() ? path : Path(home + text.substr(end));
}

Path resolve(const Path& path) {
  std::error_code error;
  const Path absolute = std::filesystem::absolute(path, error);
  const Path resolved = std::filesystem::weakly_canonical(absolute, error);
  return error ? absolute : resolved;
}

Path program_folder() { return resolve("/proc/self/exe").parent_path(); }

}  // namespace telquel
