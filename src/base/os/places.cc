#include "base/os/places.h"

#include <wordexp.h>

#include <string>

namespace telquel {

Path expand_home(const Path& path) {
  // Only the tilde and a plain user name are passed to wordexp, so that the rest of the path gets no shell
  // expansion.
  const std::string tilde = path.native().substr(0, path.native().find('/'));
  if (!tilde.starts_with('~') || tilde.find_first_of("$`\\\"'*?[: \t") != std::string::npos) return path;
  wordexp_t words{};
  // NOLINTNEXTLINE(concurrency-mt-unsafe): for a tilde it calls only getenv and the reentrant getpw*_r
  if (::wordexp(tilde.c_str(), &words, WRDE_NOCMD) != 0) return path;
  const std::string home = words.we_wordc == 1 ? words.we_wordv[0] : tilde;
  ::wordfree(&words);
  return home + path.native().substr(tilde.size());
}

Path resolve(const Path& path) {
  std::error_code error;
  const Path absolute = std::filesystem::absolute(path, error);
  const Path resolved = std::filesystem::weakly_canonical(absolute, error);
  return error ? absolute : resolved;
}

Path program_folder() { return resolve("/proc/self/exe").parent_path(); }

}  // namespace telquel
