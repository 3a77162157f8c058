#include "base/os/temporary_folder.h"

#include <fcntl.h>
#include <unistd.h>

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
  stand_ins_.clear();  // NFS cannot remove a folder that has an open file
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

void TemporaryFolder::add_stand_in(const Path& name, std::string_view start, int64_t size) {
  const Path path = path_ / name;
  std::error_code ignored;
  std::filesystem::create_directories(path.parent_path(), ignored);
  const Descriptor& file = stand_ins_.emplace_back(path, O_RDWR | O_CREAT | O_EXCL);
  // Without /proc, as in a bare chroot, the file has to keep its name.
  if (const std::string self = fmt::format("/proc/self/fd/{}", file.get()); is_file(self)) {
    if (::unlink(path.c_str()) != 0 || ::symlink(self.c_str(), path.c_str()) != 0)
      fail_with_errno("create", path);
  }
  file.write(start);
  if (::ftruncate(file.get(), size) != 0) fail_with_errno("write", path);
}

}  // namespace telquel
