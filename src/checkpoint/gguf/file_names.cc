#include "checkpoint/gguf/file_names.h"

#include <fmt/format.h>

#include "base/ascii.h"
#include "base/glob.h"
#include "base/parse.h"

namespace telquel::gguf {

// "UD-" marks Unsloth's own mixes of types, and counts as part of the quantisation's name.
std::string quantisation_in(std::string_view path) {
  const std::string lower = lower_case(path);
  std::string found;
  std::string_view previous;
  for (const std::string_view word : split(lower, "-./")) {
    if (matches_glob("q#|q#_*|iq#_*|tq#_*|f#|bf#|fp#|mxfp#*|nvfp#*", word))
      found = fmt::format("{}{}", previous == "ud" ? "ud-" : "", word);
    previous = word;
  }
  for (char& c : found) c = c >= 'a' && c <= 'z' ? static_cast<char>(c - 'a' + 'A') : c;
  return found;
}

// A model's own name may have "imatrix" beside its quantisation, and "mtp" anywhere but at its start.
bool is_companion(std::string_view file_name) {
  const std::string lower = lower_case(file_name);
  return matches_glob(".*|mtp-*|*dflash-*|*eagle3-*|*dspark-*", file_name) ||
         matches_glob("*mmproj*", lower) ||
         (matches_glob("*imatrix*", lower) && quantisation_in(file_name).empty());
}

}  // namespace telquel::gguf
