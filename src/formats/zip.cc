#include "formats/zip.h"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <new>
#include <utility>

#include "base/error.h"
#include "base/numbers.h"

namespace telquel::torch {
namespace {

using Bytes = std::span<const std::byte>;

// A type of zip record: its signature, and its size without the variable-length fields.
struct Record {
  uint32_t signature;
  size_t size;

  bool starts(Bytes bytes) const {
    return bytes.size() >= size && load_unaligned<uint32_t>(bytes.data()) == signature;
  }
};
constexpr Record kLocalHeader{0x04034B50, 30};
constexpr Record kDirectoryEntry{0x02014B50, 46};
constexpr Record kEnd{0x06054B50, 22};
constexpr Record kEnd64Locator{0x07064B50, 20};
constexpr Record kEnd64{0x06064B50, 56};

constexpr uint16_t kEncrypted = 1;
constexpr uint16_t kZip64Field = 1;
constexpr uint64_t kBestDeflateRatio = 1032;

uint16_t u16(Bytes record, size_t offset) { return load_unaligned<uint16_t>(record.data() + offset); }
uint32_t u32(Bytes record, size_t offset) { return load_unaligned<uint32_t>(record.data() + offset); }
uint64_t u64(Bytes record, size_t offset) { return load_unaligned<uint64_t>(record.data() + offset); }

Bytes find_extra_field(Bytes fields, uint16_t wanted) {
  while (fields.size() >= 4 && u16(fields, 2) <= fields.size() - 4) {
    if (u16(fields, 0) == wanted) return fields.subspan(4, u16(fields, 2));
    fields = fields.subspan(4 + u16(fields, 2));
  }
  return {};
}

// Decompresses a raw deflate stream. Returns whether the stream is complete and fills `output` exactly.
bool inflate_exactly(Bytes input, std::span<std::byte> output) {
  constexpr size_t kPiece = size_t{1} << 30;  // zlib counts in 32 bits
  z_stream stream{};
  if (inflateInit2(&stream, -MAX_WBITS) != Z_OK) throw std::bad_alloc();
  std::byte unused{};
  stream.next_in = reinterpret_cast<const Bytef*>(input.data());
  stream.next_out = reinterpret_cast<Bytef*>(output.empty() ? &unused : output.data());
  int status = Z_OK;
  while (status == Z_OK) {
    stream.avail_in = std::min(input.size() - stream.total_in, kPiece);
    stream.avail_out = std::min(output.size() - stream.total_out, kPiece);
    status = inflate(&stream, Z_NO_FLUSH);
  }
  const bool exact = status == Z_STREAM_END && stream.total_out == output.size();
  inflateEnd(&stream);
  return exact;
}

}  // namespace

Zip::Zip(Bytes file, std::string origin) : file_(file), origin_(std::move(origin)) {
  for (Bytes rest = find_directory(); !rest.empty();) rest = rest.subspan(read_entry(rest));
}

void Zip::damaged(std::string_view reason) const {
  fail(ErrorCode::kBadFile, "{} is damaged: {}; copy or download it again", origin_, reason);
}

Bytes Zip::slice(uint64_t offset, uint64_t size, std::string_view what) const {
  if (offset > file_.size() || size > file_.size() - offset)
    damaged(fmt::format("{} lies beyond its {} bytes", what, file_.size()));
  return file_.subspan(offset, size);
}

// Searches backwards for the end-of-central-directory record. Only the archive's comment, of up to 65,535
// bytes, can follow it.
Bytes Zip::find_directory() const {
  const size_t farthest = std::min(file_.size(), kEnd.size + UINT16_MAX);
  for (size_t distance = kEnd.size; distance <= farthest; ++distance) {
    const Bytes end = file_.last(distance);
    if (!kEnd.starts(end) || kEnd.size + u16(end, 20) > distance) continue;
    const Bytes locator = file_.last(std::min(file_.size(), distance + kEnd64Locator.size));
    if (!kEnd64Locator.starts(locator)) return slice(u32(end, 16), u32(end, 12), "its directory");
    const Bytes end64 = slice(u64(locator, 8), kEnd64.size, "its zip64 record");
    if (!kEnd64.starts(end64)) damaged("its zip64 record is missing");
    return slice(u64(end64, 48), u64(end64, 40), "its directory");
  }
  fail(ErrorCode::kBadFile,
       "{} is truncated: its {} bytes end without a zip directory; it is still being written, or must be "
       "copied or downloaded again",
       origin_, file_.size());
}

// Parses the directory entry at the start of `record` into entries_, and returns its length in bytes.
size_t Zip::read_entry(Bytes record) {
  if (!kDirectoryEntry.starts(record)) damaged("its directory holds something that is not an entry");
  const size_t name_length = u16(record, 28);
  const size_t extra_length = u16(record, 30);
  const size_t length = kDirectoryEntry.size + name_length + extra_length + u16(record, 32);
  if (length > record.size()) damaged("its directory ends inside an entry");
  Entry entry{.name = {reinterpret_cast<const char*>(record.data()) + kDirectoryEntry.size, name_length},
              .flags = u16(record, 8),
              .method = u16(record, 10),
              .crc = u32(record, 16),
              .size = u32(record, 24),
              .stored_size = u32(record, 20),
              .header_offset = u32(record, 42)};
  Bytes wide =
      find_extra_field(record.subspan(kDirectoryEntry.size + name_length, extra_length), kZip64Field);
  for (uint64_t* field : {&entry.size, &entry.stored_size, &entry.header_offset}) {
    if (*field != UINT32_MAX) continue;
    if (wide.size() < sizeof *field)
      damaged(fmt::format("entry {} lacks its zip64 sizes", quote(entry.name)));
    *field = u64(wide, 0);
    wide = wide.subspan(sizeof *field);
  }
  if (!entries_.emplace(entry.name, entry).second)
    damaged(fmt::format("entry {} is listed twice", quote(entry.name)));
  return length;
}

const Zip::Entry* Zip::find(std::string_view name) const {
  const auto found = entries_.find(name);
  return found == entries_.end() ? nullptr : &found->second;
}

Bytes Zip::stored_bytes(const Entry& entry) const {
  const std::string what = "entry " + quote(entry.name);
  if ((entry.flags & kEncrypted) != 0 || (entry.method != 0 && entry.method != Z_DEFLATED)) {
    fail(ErrorCode::kUnsupported, "{}: {} is encrypted, or compressed other than by deflate; save it again",
         origin_, what);
  }
  // The data's offset must come from the local header, whose extra field may hold padding that the directory
  // does not record.
  const Bytes header = slice(entry.header_offset, kLocalHeader.size, what);
  if (!kLocalHeader.starts(header)) damaged(what + " is not where the directory puts it");
  const Bytes bytes =
      slice(entry.header_offset + header.size() + u16(header, 26) + u16(header, 28), entry.stored_size, what);
  if (is_deflated(entry) ? entry.size / kBestDeflateRatio > bytes.size() : entry.size != bytes.size())
    damaged(fmt::format("{} cannot hold {} bytes in {}", what, entry.size, bytes.size()));
  return bytes;
}

void Zip::extract(const Entry& entry, std::span<std::byte> contents) const {
  const Bytes stored = stored_bytes(entry);
  if (!is_deflated(entry)) {
    std::ranges::copy(stored, contents.begin());
  } else if (!inflate_exactly(stored, contents)) {
    damaged(fmt::format("entry {} does not decompress", quote(entry.name)));
  }
  if (entry.crc != 0 &&
      entry.crc != crc32_z(0, reinterpret_cast<const Bytef*>(contents.data()), contents.size()))
    damaged(fmt::format("entry {} fails its checksum", quote(entry.name)));
}

}  // namespace telquel::torch
