#include "tokenizer/confinement.h"

#include <algorithm>

#include "base/error.h"
#include "base/os/optional_file.h"
#include "base/os/places.h"

namespace telquel {
namespace {

// Whether `path` is inside `folder` and not hidden. Hidden files belong to the user and not to the model: a
// clone keeps its access token in .git/config. The test for a leading dot also catches "..".
bool is_openly_within(const Path& path, const Path& folder) {
  const Path relative = path.lexically_relative(folder);
  return !relative.empty() &&
         std::ranges::none_of(relative, [](const Path& part) { return part.native().starts_with('.'); });
}

// Recognises a hub cache by its layout, since a machine may have several. A file's contents are in
// models--*/blobs/HASH, in the shared store blobs/XX/HASH, or, if the cache uses no links, under
// models--*/snapshots.
bool is_in_hub_cache(const Path& file) {
  const std::string name = file.filename().string();
  const bool is_hash = (name.size() == 40 || name.size() == 64) &&
                       name.find_first_not_of("0123456789abcdef") == std::string::npos;
  const Path parent = file.parent_path();
  if (is_hash && parent.filename() == "blobs") return true;
  if (is_hash && parent.filename() == name.substr(0, 2) && parent.parent_path().filename() == "blobs")
    return true;
  return std::ranges::adjacent_find(file, [](const Path& repository, const Path& part) {
           return repository.native().starts_with("models--") && (part == "snapshots" || part == "blobs");
         }) != file.end();
}

bool has_confined_file(const Path& folder, const Path& name, const Path& root, bool allows_namesake) {
  if (!is_provided(folder / name)) return false;
  const Path target = resolve(folder / name);
  if (is_openly_within(target, resolve(root.empty() ? "." : root)) || is_in_hub_cache(target)) return true;
  if (allows_namesake && target.filename() == name.filename()) return true;
  // A server's clients may see this message, so it does not name the link's target.
  fail(ErrorCode::kBadFile,
       "{} links to a file outside the model's folder and the hub cache, or to a hidden one, whose contents "
       "could be shown; if that is meant, replace the link with a copy",
       (folder / name).string());
}

}  // namespace

bool has_prompt_file(const Path& folder, const Path& name) {
  // A model's tokenizer/ subfolder is used without the user naming it. If it is itself a link, the file is
  // therefore confined to the model's folder instead.
  std::error_code ignored;
  const bool is_linked_part =
      folder.filename() == "tokenizer" && std::filesystem::is_symlink(folder, ignored);
  return has_confined_file(folder, name, is_linked_part ? folder.parent_path() : folder, false);
}

bool has_tokenizer_file(const Path& folder, const Path& name) {
  return has_confined_file(folder, name, folder, true);
}

}  // namespace telquel
