// Files made by hand, for the damage that torch.save never writes. Real ones are in
// tests/e2e/loading/test_pytorch.py.

#include "formats/torch/torch_file.h"

#include "base/os/memory.h"
#include "support/support.h"

namespace telquel::testing {
namespace {

using namespace std::string_literals;

std::string little(uint64_t value, size_t width) { return {reinterpret_cast<const char*>(&value), width}; }
std::string text(std::string_view value) { return "X" + little(value.size(), 4) + std::string(value); }
std::string integer(int64_t value) { return "\x8A\x08" + little(value, 8); }

std::string tuple(const Shape& values) {
  std::string bytes = "(";
  for (const int64_t value : values) bytes += integer(value);
  return bytes + "t";
}

// A dict of one tensor, "w", over the six bytes "abcdef".
std::string state_dict(int64_t offset, const Shape& shape, const Shape& strides, int64_t count = 6) {
  return "\x80\x02}" + text("w") + "ctorch._utils\n_rebuild_tensor_v2\n((" + text("storage") +
         "ctorch\nByteStorage\n" + text("0") + text("cpu") + integer(count) + "tQ" + integer(offset) +
         tuple(shape) + tuple(strides) + "\x89}tRs.";
}

// With every size and offset in its zip64 place, and no checksums.
std::string zip64(const std::string& pickle, bool deflated = false) {
  // A deflate stream may be one stored block.
  const std::string storage = deflated ? "\x01\x06\0\xF9\xFF"s + "abcdef" : "abcdef";
  const std::string unknown = little(UINT32_MAX, 4);
  std::string entries;
  std::string directory;
  const auto add = [&](const std::string& name, const std::string& stored, size_t size) {
    directory += "PK\1\2" + std::string(6, '\0') + little(stored.size() == size ? 0 : 8, 2) +
                 std::string(8, '\0') + unknown + unknown + little(name.size(), 2) + little(28, 2) +
                 std::string(10, '\0') + unknown + name + little(1, 2) + little(24, 2) + little(size, 8) +
                 little(stored.size(), 8) + little(entries.size(), 8);
    entries +=
        "PK\3\4" + std::string(22, '\0') + little(name.size(), 2) + little(3, 2) + name + "pad" + stored;
  };
  add("m/data.pkl", pickle, pickle.size());
  add("m/data/0", storage, 6);
  return entries + directory + "PK\6\6" + std::string(36, '\0') + little(directory.size(), 8) +
         little(entries.size(), 8) + "PK\6\7" + little(0, 4) + little(entries.size() + directory.size(), 8) +
         little(1, 4) + "PK\5\6" + std::string(16, '\xFF') + little(0, 2);
}

std::string legacy(const std::string& pickle) {
  return "\x80\x02\x8A\x0A\x6C\xFC\x9C\x46\xF9\x20\x6A\xA8\x50\x19.\x80\x02M\xE9\x03.\x80\x02}." + pickle +
         "\x80\x02]" + text("0") + "a." + little(6, 8) + "abcdef";
}

// The values of all its weights. The file is copied so that a sanitizer sees any read past its end.
std::string values_of(std::string_view file) {
  const std::vector<char> exact(file.begin(), file.end());
  std::string values;
  for (const auto& weight : read_torch_file(std::as_bytes(std::span(exact)), "m.pt").weights) {
    const std::span<const std::byte> bytes = weight.fetch ? weight.fetch() : weight.tensor.bytes;
    if (weight.fetch) release_file_pages(bytes);  // as a back end may
    for (const std::byte byte : bytes) values += static_cast<char>(byte);
  }
  return values;
}

std::vector<std::string> in_every_container(const std::string& pickle) {
  return {zip64(pickle), zip64(pickle, true), legacy(pickle)};
}

TEST(TorchFile, ReadsViews) {
  const std::vector<std::pair<std::string, std::string_view>> cases = {
      {state_dict(0, {2, 3}, {3, 1}), "abcdef"},
      {state_dict(0, {3, 2}, {1, 3}), "adbecf"},
      {state_dict(1, {3}, {2}), "bdf"},
      {state_dict(4, {2, 2}, {0, 1}), "efef"},
      {state_dict(5, {}, {}), "f"},
      {state_dict(99, {0, 7}, {7, 1}), ""},
      {state_dict(2, {1, 2}, {INT64_MAX, 2}), "ce"},
  };
  for (const auto& [pickle, expected] : cases) {
    for (const std::string& file : in_every_container(pickle)) EXPECT_EQ(values_of(file), expected);
  }
}

TEST(TorchFile, MapsARowMajorViewInPlace) {
  for (const std::string& file :
       {zip64(state_dict(2, {2, 2}, {2, 1})), legacy(state_dict(2, {2, 2}, {2, 1}))}) {
    const auto bytes = std::as_bytes(std::span(file));
    EXPECT_EQ(read_torch_file(bytes, "m.pt").weights.at(0).tensor.bytes.data(), &bytes[file.find("cdef")]);
  }
}

TEST(TorchFile, RefusesViewsThatLeaveTheirStorage) {
  const std::vector<std::pair<std::string, std::string_view>> cases = {
      {state_dict(1, {2, 3}, {3, 1}), "reaches beyond"},
      {state_dict(0, {3, 3}, {INT64_MAX, 2}), "reaches beyond"},
      {state_dict(0, {INT64_MAX, 4}, {0, 0}), "reaches beyond"},
      {state_dict(-1, {1}, {1}), "lacks a valid"},
      {state_dict(5, {2}, {-1}), "lacks a valid"},
      {state_dict(0, {2, 3}, {1}), "lacks a valid"},
      {state_dict(0, Shape(17, 1), Shape(17, 1)), "lacks a valid"},
      {state_dict(0, {int64_t{1} << 40}, {0}), "far more than the file stores"},
  };
  for (const auto& refusal : cases) {
    for (const std::string& file : in_every_container(refusal.first))
      EXPECT_TRUE(fails_with([&] { values_of(file); }, {"m.pt", "'w'", refusal.second}));
  }
  EXPECT_TRUE(fails_with([] { values_of(zip64(state_dict(0, {7}, {1}, 7))); }, {"has 6 bytes", "need 7"}));
  EXPECT_TRUE(fails_with([] { values_of(legacy(state_dict(0, {5}, {1}, 5))); }, {"does not have the size"}));
}

TEST(TorchFile, EveryTruncationIsRefused) {
  for (const std::string& file : in_every_container(state_dict(0, {3, 2}, {1, 3}))) {
    for (size_t size = 0; size < file.size(); ++size)
      EXPECT_TRUE(fails_with([&] { values_of(file.substr(0, size)); }, {"m.pt"})) << size;
  }
}

TEST(TorchFile, AChangedByteIsReadOrRefusedByName) {
  for (const std::string& file : in_every_container(state_dict(0, {3, 2}, {1, 3}))) {
    for (size_t i = 0; i < 3 * file.size(); ++i) {
      std::string changed = file;
      changed[i / 3] = static_cast<char>(changed[i / 3] ^ "\x01\x80\xFF"[i % 3]);
      try {
        values_of(changed);
      } catch (const Error& error) {
        EXPECT_TRUE(std::string_view(error.what()).starts_with("m.pt")) << error.what();
      }
    }
  }
}

}  // namespace
}  // namespace telquel::testing
