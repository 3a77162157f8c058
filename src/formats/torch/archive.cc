#include "formats/torch/archive.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"
#include "base/numbers.h"
#include "base/os/copy_memory.h"
#include "base/os/machine.h"

namespace telquel::torch {
namespace {

using Bytes = std::span<const std::byte>;

constexpr std::string_view kZipMagic = "PK\x03\x04";
// The legacy format's magic number, as it is pickled. It comes after the pickle's protocol number and, from
// protocol 4 on, after the length of a frame.
constexpr std::string_view kLegacyMagic = "\x8A\x0A\x6C\xFC\x9C\x46\xF9\x20\x6A\xA8\x50\x19";
constexpr size_t kLegacyMagicEnd = 11 + kLegacyMagic.size();

constexpr uint64_t kLargestPickle = uint64_t{1} << 28;
constexpr int64_t kLargestStorage = int64_t{1} << 48;
constexpr size_t kLongestKey = 128;

struct StorageClass {
  std::string_view name;
  int element_bytes;
  std::optional<DType> dtype;
};

constexpr auto kStorageClasses = std::to_array<StorageClass>({
    {"FloatStorage", 4, DType::kF32},
    {"BFloat16Storage", 2, DType::kBf16},
    {"HalfStorage", 2, DType::kF16},
    {"DoubleStorage", 8, DType::kF64},
    {"LongStorage", 8, DType::kI64},
    {"IntStorage", 4, DType::kI32},
    {"ShortStorage", 2, DType::kI16},
    {"CharStorage", 1, DType::kI8},
    {"ByteStorage", 1, DType::kU8},
    {"BoolStorage", 1, DType::kBool},
    {"UntypedStorage", 1, DType::kU8},
    {"ComplexFloatStorage", 8, DType::kC64},
    // These classes have no DType. Their sizes are needed to find the storages that follow them in a legacy
    // file.
    {"ComplexDoubleStorage", 16},
    {"QInt8Storage", 1},
    {"QUInt8Storage", 1},
    {"QInt32Storage", 4},
});

std::string_view as_text(Bytes bytes) { return {reinterpret_cast<const char*>(bytes.data()), bytes.size()}; }

bool is_legacy(std::string_view file) {
  return file.starts_with('\x80') &&
         file.substr(0, kLegacyMagicEnd).find(kLegacyMagic) != std::string_view::npos;
}

// Finds data.pkl, whose folder varies: PyTorch names it after the file at the time of saving, and zipping the
// contents again may add another level. The shortest path wins.
const Zip::Entry* find_pickle(const Zip& zip) {
  const Zip::Entry* best = nullptr;
  for (const auto& [name, entry] : zip.entries()) {
    if (name != "data.pkl" && !name.ends_with("/data.pkl")) continue;
    if (best == nullptr || name.size() < best->name.size()) best = &entry;
  }
  return best;
}

[[noreturn]] void fail_big_endian(std::string_view origin) {
  fail(ErrorCode::kUnsupported, "{} is big-endian; load and save it on a little-endian machine", origin);
}

}  // namespace

bool Archive::recognises(Bytes file) {
  return as_text(file).starts_with(kZipMagic) || is_legacy(as_text(file));
}

Archive::Archive(Bytes file, std::string origin) : origin_(std::move(origin)) {
  constexpr size_t kTarMagicOffset = 257;
  const std::string_view text = as_text(file);
  if (text.starts_with(kZipMagic)) {
    open_zip(file);
  } else if (is_legacy(text)) {
    open_legacy(file);
  } else if (text.substr(std::min(kTarMagicOffset, text.size())).starts_with("ustar")) {
    fail(ErrorCode::kUnsupported, "{} is a tar archive; unpack it, or load it in PyTorch and save it again",
         origin_);
  } else {
    fail(ErrorCode::kBadFile, "{} is not a PyTorch file: its {} bytes do not start as torch.save's do",
         origin_, file.size());
  }
}

void Archive::damaged(std::string_view reason) const {
  fail(ErrorCode::kBadFile, "{} is damaged: {}", origin_, reason);
}

std::vector<std::byte> Archive::extract_small(const Zip::Entry& entry) const {
  zip_->stored_bytes(entry);
  if (entry.size > kLargestPickle) {
    fail(ErrorCode::kUnsupported, "{}: {} has over {}; save the weights alone", origin_, quote(entry.name),
         format_bytes(kLargestPickle));
  }
  std::vector<std::byte> bytes(entry.size);
  zip_->extract(entry, bytes);
  return bytes;
}

void Archive::open_zip(Bytes file) {
  const Zip& zip = zip_.emplace(file, origin_);
  const Zip::Entry* pickle = find_pickle(zip);
  if (pickle == nullptr)
    fail(ErrorCode::kBadFile, "{} is a zip archive, but not a PyTorch file: it has no data.pkl", origin_);
  const std::string top(pickle->name.substr(0, pickle->name.rfind("data.pkl")));
  const std::string storages = top + "data/";
  const std::string code = top + "code/";
  bool scripted = zip.find(top + "constants.pkl") != nullptr;
  for (const auto& [name, entry] : zip.entries()) {
    if (name.starts_with(storages)) storages_[name.substr(storages.size())].entry = &entry;
    scripted |= name.starts_with(code);
  }
  if (scripted) {
    fail(ErrorCode::kUnsupported,
         "{} is TorchScript; save the weights with torch.save(model.state_dict(), ...)", origin_);
  }
  if (const Zip::Entry* order = zip.find(top + "byteorder"); order && as_text(extract_small(*order)) == "big")
    fail_big_endian(origin_);
  pickle_bytes_ = extract_small(*pickle);
  pickle_.emplace(pickle_bytes_, origin_);
}

// The legacy format starts with five pickles: the magic number, a version, a description of the machine, the
// saved object, and the keys of its storages. Each storage follows, preceded by its element count. The
// object's references hold the same counts, so the offsets are computed without reading any storage's pages.
void Archive::open_legacy(Bytes file) {
  Bytes rest = file;
  for (int skipped = 0; skipped < 2; ++skipped) rest = rest.subspan(Pickle(rest, origin_).length());
  const Pickle machine(rest, origin_);
  if (!machine.root().find("little_endian").flag().value_or(true)) fail_big_endian(origin_);
  rest = rest.subspan(machine.length());
  rest = rest.subspan(pickle_.emplace(rest, origin_).length());
  const Pickle keys(rest, origin_);
  rest = rest.subspan(keys.length());

  std::map<std::string_view, Pickle::Value> references;
  for (const Pickle::Value reference : pickle_->persistent_values()) {
    if (reference[0][0].text() == "storage") references.emplace(read_reference(reference).key, reference);
  }
  for (size_t i = 0; i < keys.root().size(); ++i) {
    const auto reference = references.extract(keys.root()[i].text().value_or(""));
    if (!reference) damaged("it lists a storage that no tensor uses");
    const StorageReference storage = read_reference(reference.mapped());
    if (storage.bytes < 0) {
      fail(ErrorCode::kUnsupported, "{} holds a storage of the unknown class {}", origin_,
           reference.mapped()[0][1].describe());
    }
    if (std::cmp_less(rest.size(), storage.bytes + 8)) {
      fail(ErrorCode::kBadFile,
           "{} is truncated: its {} bytes end inside a tensor; copy or download it again", origin_,
           file.size());
    }
    storages_[storage.key] = {.bytes = rest.subspan(8, storage.bytes), .legacy_count = storage.count};
    rest = rest.subspan(8 + storage.bytes);
  }
}

// The persistent id is the tuple ("storage", class, key, device, count). The legacy format has a sixth field
// for a view of the storage, which is None since PyTorch 0.4.1.
StorageReference Archive::read_reference(Pickle::Value persistent) const {
  const Pickle::Value fields = persistent[0];
  const std::string_view key = fields[2].text().value_or("");
  const int64_t count = fields[4].integer().value_or(-1);
  if (persistent.kind() != Pickle::Kind::kPersistent || fields[0].text() != "storage" || key.empty() ||
      key.size() > kLongestKey || count < 0 || count > kLargestStorage) {
    damaged("a tensor does not name its storage and that storage's size");
  }
  if (fields[5].kind() != Pickle::Kind::kNone)
    fail(ErrorCode::kUnsupported, "{} holds views of storages; load it in PyTorch and save it again",
         origin_);
  for (const StorageClass& known : kStorageClasses) {
    for (const std::string_view module : {"torch", "torch.storage", "torch.cuda"}) {
      if (fields[1].is_global(module, known.name))
        return {key, known.dtype, count, count * known.element_bytes};
    }
  }
  return {key, std::nullopt, count, -1};
}

std::optional<Bytes> Archive::locate(const StorageReference& reference) {
  const auto found = storages_.find(reference.key);
  if (found == storages_.end()) damaged(fmt::format("storage {} is missing", quote(reference.key)));
  Storage& storage = found->second;
  if (!storage.located && storage.entry != nullptr) {
    const Bytes stored = zip_->stored_bytes(*storage.entry);
    if (!Zip::is_deflated(*storage.entry)) storage.bytes = stored;
  } else if (!storage.located && load_unaligned<int64_t>(storage.bytes->data() - 8) != storage.legacy_count) {
    damaged(fmt::format("storage {} does not have the size that its tensors say", quote(reference.key)));
  }
  const auto size = static_cast<int64_t>(storage.bytes ? storage.bytes->size() : storage.entry->size);
  if (size < reference.bytes) {
    damaged(fmt::format("storage {} has {} bytes, but its tensors need {}", quote(reference.key), size,
                        reference.bytes));
  }
  if (!std::exchange(storage.located, true))
    located_bytes_ = std::min(located_bytes_ + size, kLargestStorage);
  return storage.bytes;
}

Bytes Archive::contents(const StorageReference& reference) {
  Storage& storage = storages_.at(reference.key);
  if (!storage.bytes) {
    const std::span<std::byte> inflated =
        allocate(static_cast<int64_t>(storage.entry->size), "entry " + quote(storage.entry->name));
    zip_->extract(*storage.entry, inflated);
    storage.bytes = inflated;
  }
  return *storage.bytes;
}

// The limit is three times the stored size: a storage may be decompressed, and then copied once for a view
// and once for its transpose. Only an expanded view, which has a stride of 0, needs more.
std::span<std::byte> Archive::allocate(int64_t bytes, std::string_view purpose) {
  constexpr int64_t kForExpandedViews = int64_t{64} << 20;
  if (bytes > 3 * located_bytes_ + kForExpandedViews - copied_bytes_) {
    fail(ErrorCode::kUnsupported,
         "{}: {} needs a copy of {}, far more than the file stores; save it contiguous", origin_, purpose,
         format_bytes(bytes));
  }
  if (memory_limit_ == 0) memory_limit_ = memory_limit();
  if (bytes > memory_limit_ - copied_bytes_) {
    fail(ErrorCode::kOutOfMemory,
         "{}: there is no memory for a copy of {}; save the weights contiguous and uncompressed", origin_,
         purpose);
  }
  copied_bytes_ += bytes;
  return {copies_.emplace_back(allocate_like_file(bytes)).data(), static_cast<size_t>(bytes)};
}

}  // namespace telquel::torch
