#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>

namespace telquel::torch {

// The directory of a zip or zip64 archive in memory, which must outlive this object. The constructor reads
// only the directory, and none of the entries' data.
// Failures throw kBadFile or kUnsupported, naming `origin`.
class Zip {
 public:
  struct Entry {
    std::string_view name;
    uint16_t flags;
    uint16_t method;
    uint32_t crc;  // 0 if the writer computed no CRC
    uint64_t size;
    uint64_t stored_size;
    uint64_t header_offset;
  };

  Zip(std::span<const std::byte> file, std::string origin);

  const std::map<std::string_view, Entry>& entries() const { return entries_; }
  const Entry* find(std::string_view name) const;

  static bool is_deflated(const Entry& entry) { return entry.method != 0; }

  // Returns the entry's bytes as they are stored, possibly compressed. Checks that entry.size is plausible
  // for them.
  std::span<const std::byte> stored_bytes(const Entry& entry) const;
  // Fills `contents`, which has the entry's size, and checks the CRC.
  void extract(const Entry& entry, std::span<std::byte> contents) const;

 private:
  std::span<const std::byte> slice(uint64_t offset, uint64_t size, std::string_view what) const;
  std::span<const std::byte> find_directory() const;
  size_t read_entry(std::span<const std::byte> record);
  [[noreturn]] void damaged(std::string_view reason) const;

  std::span<const std::byte> file_;
  std::string origin_;
  std::map<std::string_view, Entry> entries_;
};

}  // namespace telquel::torch
