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

// A pickled tensor's reference to its storage, which is the block of bytes that the tensor is a view of.
struct StorageReference {
  std::string_view key;
  std::optional<DType> dtype;  // empty if no DType matches the storage class
  int64_t count;               // the number of elements, or of bytes for an untyped storage
  int64_t bytes;               // -1 if the storage class is unknown
};

// A file written by torch.save, in the zip or the legacy format. It holds one pickled object, and the
// storages of that object's tensors. The file's bytes must outlive the Archive.
class Archive {
 public:
  static bool recognises(std::span<const std::byte> file);

  Archive(std::span<const std::byte> file, std::string origin);

  const std::string& origin() const { return origin_; }
  Pickle::Value root() const { return pickle_->root(); }

  StorageReference read_reference(Pickle::Value persistent) const;

  // Checks that the storage exists and has at least reference.bytes. Returns its bytes, or nullopt if they
  // are still compressed.
  std::optional<std::span<const std::byte>> locate(const StorageReference& reference);
  // Returns a storage's bytes, and decompresses them on first use if necessary. Call locate() first.
  std::span<const std::byte> contents(const StorageReference& reference);

  // Allocates memory for a copy, which lasts as long as the archive. The total is limited in proportion to
  // the size of the storages located so far, so that a small file cannot demand a huge allocation.
  std::span<std::byte> allocate(int64_t bytes, std::string_view purpose);

  [[noreturn]] void damaged(std::string_view reason) const;

 private:
  struct Storage {
    const Zip::Entry* entry = nullptr;
    std::optional<std::span<const std::byte>> bytes;
    int64_t legacy_count = 0;  // the element count that must precede a legacy storage, as 8 bytes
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
  int64_t memory_limit_ = 0;  // caches memory_limit(); 0 until first needed
};

}  // namespace telquel::torch
