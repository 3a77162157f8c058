#include "base/os/private_folder.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <random>
#include <system_error>

#include "base/error.h"

namespace telquel {
namespace {

constexpr int64_t kNanosecondsPerSecond = 1'000'000'000;

bool is_own_file(const struct stat& status) {
  return S_ISREG(status.st_mode) && status.st_uid == ::geteuid();
}

void require_private(const Descriptor& folder) {
  struct stat status{};
  if (::fstat(folder.get(), &status) != 0) fail_with_errno("examine", folder.path());
  if (status.st_uid != ::geteuid())
    fail(ErrorCode::kInvalidArgument, "{} belongs to another user; choose a folder of your own",
         folder.path().string());
  if ((status.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
    fail(ErrorCode::kInvalidArgument,
         "other users can write to {}; run `chmod go-w` on it, or choose another folder",
         folder.path().string());
  }
}

Descriptor open_subfolder(const Path& parent, const std::string& name) {
  const Path path = parent.has_filename() ? parent : parent.parent_path();  // without a trailing slash
  std::error_code ignored;
  std::filesystem::create_directories(path.parent_path(), ignored);
  if (::mkdir(path.c_str(), 0700) != 0 && errno != EEXIST) fail_with_errno("create", path);
  const Descriptor outer(path, O_RDONLY | O_DIRECTORY);
  require_private(outer);
  if (::mkdirat(outer.get(), name.c_str(), 0700) != 0 && errno != EEXIST)
    fail_with_errno("create", path / name);
  return {outer, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW};
}

}  // namespace

PrivateFolder::PrivateFolder(const Path& parent, const std::string& name)
    : folder_(open_subfolder(parent, name)) {
  require_private(folder_);
  if (::fchmod(folder_.get(), 0700) != 0) fail_with_errno("set the mode of", path());
}

std::optional<PrivateFolder::File> PrivateFolder::find(const std::string& name) const {
  struct stat status{};
  if (::fstatat(folder_.get(), name.c_str(), &status, AT_SYMLINK_NOFOLLOW) != 0 || !is_own_file(status))
    return std::nullopt;
  // The clamp keeps an absurd time from overflowing.
  const int64_t seconds =
      std::clamp<int64_t>(status.st_mtim.tv_sec, 0, INT64_MAX / kNanosecondsPerSecond - 1);
  return File{name, status.st_size, seconds * kNanosecondsPerSecond + status.st_mtim.tv_nsec};
}

std::vector<PrivateFolder::File> PrivateFolder::list() const {
  const auto close = [](DIR* stream) { ::closedir(stream); };
  const std::unique_ptr<DIR, decltype(close)> stream(
      ::fdopendir(::openat(folder_.get(), ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC)));
  if (!stream) fail_with_errno("list", path());
  std::vector<File> files;
  while (const dirent* entry = ::readdir(stream.get())) {
    if (std::optional<File> file = find(entry->d_name)) files.push_back(std::move(*file));
  }
  return files;
}

bool PrivateFolder::read(const std::string& name, std::span<std::byte> bytes) const {
  try {
    const Descriptor file(folder_, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
    struct stat status{};
    if (::fstat(file.get(), &status) != 0 || !is_own_file(status) || status.st_size != std::ssize(bytes))
      return false;
    while (!bytes.empty()) {
      const ssize_t count = ::read(file.get(), bytes.data(), bytes.size());
      if (count < 0 && errno == EINTR) continue;
      if (count <= 0) return false;
      bytes = bytes.subspan(count);
    }
    return true;
  } catch (const Error&) {
    return false;
  }
}

void PrivateFolder::write(const std::string& name, std::span<const std::byte> bytes, int64_t time) const {
  std::random_device random;
  const std::string temporary = fmt::format("{}.{:08x}{:08x}.partial", name, random(), random());
  const Descriptor file(folder_, temporary, O_WRONLY | O_CREAT | O_EXCL);
  try {
    file.write({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
    set_time(temporary, time);
    // ENOENT means that another process has removed the temporary file to make room.
    if (::renameat(folder_.get(), temporary.c_str(), folder_.get(), name.c_str()) != 0 && errno != ENOENT)
      fail_with_errno("write", path() / name);
  } catch (...) {
    remove(temporary);
    throw;
  }
}

void PrivateFolder::set_time(const std::string& name, int64_t time) const {
  const timespec when{time / kNanosecondsPerSecond, time % kNanosecondsPerSecond};
  ::utimensat(folder_.get(), name.c_str(), std::array{when, when}.data(), AT_SYMLINK_NOFOLLOW);
}

void PrivateFolder::remove(const std::string& name) const { ::unlinkat(folder_.get(), name.c_str(), 0); }

}  // namespace telquel
