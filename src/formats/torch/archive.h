#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/os/memory.h"
#include "formats/pickle.h"
#include "formats/zip.h"
#include "tensor/tensor.h"

namespace telquel::torch {

// What a tensor's pickle says of the bytes that it views.
struct StorageReference {
  std::string_view key;
  std::optional<DType> dtype;  // none for a class whose elements no DType describes
  int64_t count;               // of elements, or of bytes if untyped
  int64_t bytes;               // -1 if the class is unknown
};

// What torch.save wrote, in the zip or the legacy format: one pickled object, and the storages that its
// tensors view. The file must outlive it.
class Archive {
 public:
  static bool recognises(std::span<const std::byte> file);

  Archive(std::span<const std::byte> file, std::string origin);

  const std::string& origin() const { return origin_; }
  Pickle::Value root() const { return pickle_->root(); }

  StorageReference read_reference(Pickle::Value persistent) const;

  // Checks that the storage is there, with that many bytes. Returns them, unless they are deflated.
  std::optional<std::span<const std::byte>> locate(const StorageReference& reference);
  // The bytes of a storage that has been located, which are inflated once if need be.
  std::span<const std::byte> contents(const StorageReference& reference);

  // Memory that lasts as long as the archive. The total is bounded by the size of the located storages.
  std::span<std::byte> allocate(int64_t bytes, std::string_view purpose);

  [[noreturn]] void damaged(std::string_view reason) const;

 private:
  struct Storage {
    const Zip::Entry* entry = nullptr;
    std::optional<std::span<const std::byte>> bytes;
    int64_t legacy_count = 0;  // which the 8 bytes before the storage must repeat
    bool located = false;
  };

  void open_zip(std::span<const std::byte> file);
  void open_legacy(std::span<const std::byte> file);
  std::vector<std::byte> extract_small(const Zip::Entry& entry) const;

  std::string origin_;
  std::optional<Zip> zip_;
  std::vector<std::byte> pickle_bytes_;
  std::optional<Pickle> pickle_;
  std::map<std::string_view, Storage> storages_;
  std::vector<Mapping> copies_;
  int64_t located_bytes_ = 0;
  int64_t copied_bytes_ = 0;
  int64_t memory_limit_ = 0;  // read when first needed
};

}  // namespace telquel::torch
