#include "base/os/temporary_folder.h"

#include <cstdlib>
#include <string>
#include <system_error>

#include "base/error.h"

namespace telquel {

TemporaryFolder::TemporaryFolder() {
  std::error_code error;
  const Path parent = std::filesystem::temp_directory_path(error);
  if (error) fail(ErrorCode::kIo, "cannot use the temporary folder: {}; check TMPDIR", error.message());
  std::string name = (parent / "telquel-XXXXXX").string();
  if (::mkdtemp(name.data()) == nullptr) fail_with_errno("create a folder in", parent);
  path_ = name;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace telquel
