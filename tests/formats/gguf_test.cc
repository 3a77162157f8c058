#include "formats/gguf.h"

#include <gtest/gtest.h>

#include <bit>
#include <random>
#include <string>
#include <vector>

#include "base/input_limits.h"
#include "support/support.h"

// The bytes follow ggml's docs/gguf.md.
namespace telquel::gguf_bytes {
namespace {

using testing::fails_with;

enum : uint32_t { kU8, kI8, kU16, kI16, kU32, kI32, kF32, kBool, kString, kArray, kU64, kI64, kF64 };
enum : uint32_t { kTensorF32 = 0, kTensorQ8 = 8, kTensorTernary = 34 };

template <class Number>
std::string raw(Number value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}
std::string u32(uint32_t value) { return raw(value); }
std::string u64(uint64_t value) { return raw(value); }
std::string text(std::string_view value) { return u64(value.size()).append(value); }
std::string key(std::string_view name, uint32_t type, const std::string& value) {
  return text(name) + u32(type) + value;
}
std::string array(uint32_t type, uint64_t count, const std::string& items) {
  return u32(type) + u64(count) + items;
}

std::string tensor(std::string_view name, const std::vector<uint64_t>& sizes, uint32_t type,
                   uint64_t offset) {
  std::string entry = text(name) + u32(sizes.size());
  for (const uint64_t size : sizes) entry += u64(size);
  return entry + u32(type) + u64(offset);
}

std::string start(uint64_t tensors, uint64_t keys, uint32_t version = 3) {
  return "GGUF" + u32(version) + u64(tensors) + u64(keys);
}

std::string header(const std::vector<std::string>& keys, const std::vector<std::string>& tensors = {}) {
  std::string bytes = start(tensors.size(), keys.size());
  for (const std::string& each : keys) bytes += each;
  for (const std::string& each : tensors) bytes += each;
  return bytes;
}

std::string padded(std::string bytes, size_t alignment = 32) {
  return bytes.append((alignment - (bytes.size() % alignment)) % alignment, '\0');
}

std::span<const std::byte> view(const std::string& bytes) { return std::as_bytes(std::span(bytes)); }
GgufFile parse(const std::string& bytes) { return read_gguf(view(bytes), "m.gguf"); }

::testing::AssertionResult refused(const std::string& bytes, std::string_view cause) {
  return fails_with([&] { parse(bytes); }, {"m.gguf", cause});
}

std::string sample_header() {
  return header({key("general.alignment", kU32, u32(64)),
                 key("words", kArray, array(kString, 2, text("a") + text("")))},
                {tensor("late", {32, 3}, kTensorQ8, 64), tensor("early", {2}, kTensorF32, 0)});
}
std::string sample() { return padded(sample_header(), 64) + std::string(64, 'e') + std::string(102, 'l'); }

TEST(Gguf, ReadsEveryTypeOfValueInOrder) {
  const std::string bytes = header({
      key("u8", kU8, "\xFF"),
      key("i8", kI8, "\xFF"),
      key("u16", kU16, raw<uint16_t>(65535)),
      key("i16", kI16, raw<int16_t>(-2)),
      key("u32", kU32, u32(UINT32_MAX)),
      key("i32", kI32, raw<int32_t>(-3)),
      key("u64", kU64, u64(UINT64_MAX)),
      key("i64", kI64, raw<int64_t>(-4)),
      key("f32", kF32, raw(0.1F)),
      key("f64", kF64, raw(0.3)),
      key("bool", kBool, "\1"),
      key("string", kString, text("é")),
      key("nested", kArray, array(kArray, 2, array(kU8, 1, "\7") + array(kString, 0, ""))),
  });
  EXPECT_EQ(parse(bytes).metadata.dump(),
            R"({"u8": 255, "i8": -1, "u16": 65535, "i16": -2, "u32": 4294967295, "i32": -3, )"
            R"("u64": 18446744073709551615, "i64": -4, "f32": 0.1, "f64": 0.3, "bool": true, )"
            R"("string": "é", "nested": [[7], []]})");
}

TEST(Gguf, ALongArrayStaysInTheFile) {
  constexpr int64_t kCount = GgufFile::kLongestCopiedArray + 1;
  const std::string bytes = header({key("long", kArray, array(kI8, kCount, std::string(kCount, '\xFE'))),
                                    key("scores", kArray, array(kF32, 1, raw(-1.5F)))});
  const GgufFile file = parse(bytes);
  EXPECT_TRUE(file.metadata["long"].is_null());
  EXPECT_EQ(file.arrays.at("long").integers(), std::vector<int64_t>(kCount, -2));
  EXPECT_EQ(file.arrays.at("scores").floats(), std::vector{-1.5F});
  EXPECT_TRUE(fails_with([&] { file.arrays.at("long").strings(); }, {"'long'", "not an array of strings"}));
}

TEST(Gguf, TensorsFollowTheAlignedHeaderAndHaveRowMajorShapes) {
  const std::string bytes = sample();
  const GgufFile file = parse(bytes);
  ASSERT_EQ(file.tensors.size(), 2U);
  const Tensor& late = file.tensors[0];
  EXPECT_EQ(late.name, "late");
  EXPECT_EQ(dtype_name(late.dtype), "Q8_0");
  EXPECT_EQ(late.shape, (Shape{3, 32}));
  EXPECT_EQ(late.bytes.data(), view(bytes).last(102).data());  // three blocks of 34 bytes
  EXPECT_EQ(late.bytes.size(), 102U);
  EXPECT_EQ(file.tensors[1].bytes.data(), view(bytes).last(166).data());
  EXPECT_EQ(file.tensors[1].bytes.size(), 8U);
}

TEST(Gguf, OnlyVersions2And3AreRead) {
  EXPECT_TRUE(parse(start(0, 0, 2)).tensors.empty());
  EXPECT_TRUE(refused(start(0, 0, 1), "version 1"));
  EXPECT_TRUE(refused(start(0, 0, 4), "version 4"));
  EXPECT_TRUE(refused(start(0, 0, 0x03000000), "big-endian"));
  EXPECT_TRUE(refused("GGML" + u32(3), "not a GGUF file"));
}

TEST(Gguf, EveryTruncationIsNamed) {
  const std::string whole = sample();
  for (size_t size = 4; size < whole.size(); ++size) {
    const std::string cut = whole.substr(0, size);
    EXPECT_TRUE(refused(cut, "truncated")) << size;
    EXPECT_EQ(ends_within_gguf_header(view(cut)), size < sample_header().size()) << size;
  }
  EXPECT_FALSE(ends_within_gguf_header(view(start(0, 1, 9))));
}

TEST(Gguf, ADamagedFileIsRefusedOrStaysWithinItself) {
  std::mt19937 random(20);
  int accepted = 0;
  for (int trial = 0; trial < 3000; ++trial) {
    std::string bytes = sample();
    bytes[random() % sample_header().size()] = static_cast<char>(random());
    if (trial % 3 == 0) bytes.resize(random() % bytes.size());
    try {
      for (const Tensor& each : parse(bytes).tensors) {
        EXPECT_GE(each.bytes.data(), view(bytes).data());
        EXPECT_LE(each.bytes.data() + each.bytes.size(), view(bytes).data() + bytes.size());
      }
      ++accepted;
    } catch (const Error& error) {
      EXPECT_EQ(std::string_view(error.what()).find('\n'), std::string_view::npos);
    }
  }
  EXPECT_GT(accepted, 100);
  EXPECT_LT(accepted, 2000);
}

TEST(Gguf, FaultsAreNamed) {
  const auto with = [](const std::vector<std::string>& tensors) {
    return padded(header({}, tensors)) + std::string(256, '\0');
  };
  EXPECT_TRUE(refused(header({key("a", kU8, "1"), key("a", kU8, "2")}), "'a' is stored twice"));
  EXPECT_TRUE(refused(header({key("a", 13, "")}), "unknown type 13"));
  EXPECT_TRUE(refused(header({key("general.alignment", kU32, u32(48))}), "power of two"));
  EXPECT_TRUE(refused(with({tensor("t", {32}, 99, 0)}), "'t' has the unknown type 99"));
  EXPECT_TRUE(refused(with({tensor("t", {256}, kTensorTernary, 0)}), "TQ1_0"));
  EXPECT_TRUE(refused(with({tensor("t", {48, 2}, kTensorQ8, 0)}), "whole blocks"));
  EXPECT_TRUE(
      refused(with({tensor("t", {16}, kTensorF32, 0), tensor("u", {1}, kTensorF32, 32)}), "overlaps"));
  EXPECT_TRUE(refused(with({tensor("t", {1U << 31, 1U << 31, 4}, kTensorF32, 0)}), "large shape"));
  EXPECT_TRUE(refused(with({tensor("t", {0, UINT64_MAX}, kTensorF32, 0)}), "large shape"));
  EXPECT_TRUE(refused(with({tensor("t", {1}, kTensorF32, UINT64_MAX - 3)}), "large offset"));
  EXPECT_TRUE(refused(with({tensor("t", {1, 1, 1, 1, 1}, kTensorF32, 0)}), "5 axes"));
}

// An input that is at a limit gets past it, and is then either accepted or found to be truncated.
TEST(Gguf, EachLimitIsExact) {
  EXPECT_TRUE(refused(start(0, kMostGgufKeys), "truncated"));
  EXPECT_TRUE(refused(start(0, kMostGgufKeys + 1), "65536 metadata keys"));
  EXPECT_TRUE(refused(start(kMostTensors, 0), "truncated"));
  EXPECT_TRUE(refused(start(kMostTensors + 1, 0), "tensors"));
  EXPECT_TRUE(refused(header({key("a", kArray, array(kU8, kLongestGgufArray, ""))}), "truncated"));
  EXPECT_TRUE(refused(header({key("a", kArray, array(kU8, kLongestGgufArray + 1, ""))}), "8000000 items"));
  EXPECT_EQ(parse(header({key(std::string(4096, 'a'), kU8, "1")})).metadata.keys.size(), 1U);
  EXPECT_TRUE(refused(header({key(std::string(4097, 'a'), kU8, "1")}), "4096 bytes"));

  const uint64_t room = kLongestGgufHeader - header({key("a", kString, u64(0))}).size();
  EXPECT_TRUE(refused(header({key("a", kString, u64(room))}), "truncated"));
  EXPECT_TRUE(refused(header({key("a", kString, u64(room + 1))}), "limit of 256"));

  std::string nested = array(kU8, 0, "");
  for (int level = 1; level < 8; ++level) nested = array(kArray, 1, nested);
  EXPECT_EQ(parse(header({key("a", kArray, nested)})).metadata["a"].dump(), "[[[[[[[[]]]]]]]]");
  EXPECT_TRUE(refused(header({key("a", kArray, array(kArray, 1, nested))}), "8 levels"));
}

// The items of a long array are not kept, so this counts four million values without holding them.
TEST(Gguf, TheNumberOfCopiedValuesIsLimited) {
  constexpr int64_t kEach = 4000;
  std::string items;
  for (int64_t count = 0; count <= kMostJsonValues; count += kEach)
    items += array(kBool, kEach, std::string(kEach, '\1'));
  EXPECT_TRUE(refused(header({key("a", kArray, array(kArray, 5000, items))}), "4000000 values"));
}

}  // namespace
}  // namespace telquel::gguf_bytes
