#include "fuzz/input.h"

#include <charconv>
#include <fstream>

#include "base/error.h"
#include "base/json/cursor.h"
#include "base/parse.h"
#include "fuzz/targets.h"
#include "tensor/tensor.h"
#include "tokenizer/pipeline/byte_spelling.h"

namespace telquel::fuzz {
namespace {

using Kind = Json::Kind;

class Tensors {
 public:
  void add_all(const JsonCursor& tensors, const std::string& prefix) {
    for (const auto& [names, value] : tensors.members()) {
      for (const std::string_view name : split(names, " ")) {
        if (header_.keys.size() > kMostTensors || ++visits_ > 2 * kMostTensors)
          refuse("has too many tensors");
        if (name == "__metadata__") {
          header_.set(name, value.value());
        } else if (value.is(Kind::kObject)) {
          add_all(value, prefix + std::string(name));
        } else {
          add(prefix + std::string(name), value.items());
        }
      }
    }
  }

  std::string file() const {
    const std::string header = header_.dump();
    return little_endian(header.size(), 8) + header + data_;
  }

 private:
  static constexpr size_t kMostTensors = 300;
  static constexpr double kMostBytes = 1 << 18;

  static std::string from_hex(std::string_view digits) {
    std::string bytes;
    for (; digits.size() >= 2; digits.remove_prefix(2)) {
      uint8_t byte = 0;
      std::from_chars(&digits[0], &digits[1] + 1, byte, 16);
      bytes += static_cast<char>(byte);
    }
    return bytes;
  }

  void add(const std::string& name, const std::vector<JsonCursor>& items) {
    const std::optional<DType> dtype = items.empty() ? std::nullopt : find_dtype(items[0].text());
    if (!dtype) refuse("has a tensor without a type");
    // Zero is a valid index, and the other is a modest number in every type of float.
    std::string pattern(1, dtype == DType::kI32 || dtype == DType::kI64 ? '\0' : '\x3C');
    Json shape = Json::array();
    double bytes = dtype_bits(*dtype) / 8.0;
    for (const JsonCursor& item : std::span(items).subspan(1)) {
      if (item.is(Kind::kString)) {
        pattern = from_hex(item.text());
      } else {
        const int64_t size = item.integer(0, INT64_MAX).value_or(0);
        bytes *= static_cast<double>(size);
        shape.push(size);
      }
    }
    if (pattern.empty() || !(bytes + static_cast<double>(data_.size()) <= kMostBytes))
      refuse("has a tensor that cannot be filled");
    const size_t begin = data_.size();
    const size_t end = begin + static_cast<size_t>(bytes);
    while (data_.size() < end) data_ += pattern += pattern;
    data_.resize(end);

    header_.set(name, Json::object({{"dtype", items[0].value()},
                                    {"shape", shape},
                                    {"data_offsets", Json::array({begin, end})}}));
  }

  Json header_ = Json::object();
  std::string data_;
  size_t visits_ = 0;
};

std::string ranks() {
  constexpr std::string_view kBase64 = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string entries;
  for (size_t byte = 0; byte < 256; ++byte) {
    entries += fmt::format(R"(,{{"rank":{},"token_bytes":"{}{}=="}})", byte, kBase64[byte / 4],
                           kBase64[byte % 4 * 16]);
  }
  return entries.substr(1);
}

std::string alphabet() {
  std::string entries;
  for (int byte = 0; byte < 256; ++byte) {
    const std::string token = to_byte_alphabet(std::string(1, static_cast<char>(byte)));
    entries += fmt::format(",{}:{}", Json(token).dump(), byte);
  }
  return entries.substr(1);
}

void expand(std::string& text, std::string_view word, std::string_view meaning) {
  if (const size_t at = text.find(word); at != std::string::npos) text.replace(at, word.size(), meaning);
}

// A file in the folder itself, or in the one below it that a tokenizer may have.
bool is_plain_name(std::string_view name) {
  constexpr std::string_view kSubfolder = "encoding/";
  if (name.starts_with(kSubfolder)) name.remove_prefix(kSubfolder.size());
  return name.size() < 100 && name.find('.') > 0 && name.find('.') < name.size() &&
         name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_-.") == std::string_view::npos;
}

}  // namespace

std::map<std::string, std::string> sections_of(std::string_view input) {
  constexpr std::string_view kStart = "--- ";
  std::map<std::string, std::string> sections;
  std::string* section = &sections[""];
  while (!input.empty()) {
    const std::string_view line = input.substr(0, std::min(input.find('\n'), input.size() - 1) + 1);
    input.remove_prefix(line.size());
    if (line.starts_with(kStart) && line.ends_with('\n')) {
      if (section->ends_with('\n')) section->pop_back();
      section = &sections[std::string(line.substr(kStart.size(), line.size() - kStart.size() - 1))];
    } else {
      *section += line;
    }
  }
  if (section->ends_with('\n')) section->pop_back();
  return sections;
}

std::unique_ptr<TemporaryFolder> unpack(std::string_view input) {
  static const std::string kRanks = ranks();
  static const std::string kAlphabet = alphabet();
  auto folder = std::make_unique<TemporaryFolder>();
  for (auto& [name, text] : sections_of(input)) {
    if (!is_plain_name(name)) continue;
    Path path = folder->path() / name;
    if (name.ends_with(".shapes")) {
      const Json shapes = Json::parse(text, name);
      Tensors tensors;
      tensors.add_all(JsonCursor(shapes, name), "");
      text = tensors.file();
      path.replace_extension();
      if (!path.has_extension()) continue;
    } else if (name.ends_with(".safetensors") && text.starts_with('{')) {
      const size_t length = std::min(text.find('\n'), text.size());
      text = little_endian(length, 8) + text.erase(length, 1);
    } else {
      expand(text, "$RANKS", kRanks);
      expand(text, "$ALPHABET", kAlphabet);
    }
    if (name.find('/') != std::string::npos) std::filesystem::create_directory(path.parent_path());
    write_quickly(path, text);
  }
  return folder;
}

void write_quickly(const Path& path, std::string_view bytes) {
  std::ofstream file(path, std::ios::binary);
  file << bytes << std::flush;
  require(file.good(), "the temporary folder can be written to");
}

std::string little_endian(uint64_t value, size_t bytes) {
  return {reinterpret_cast<const char*>(&value), bytes};
}

}  // namespace telquel::fuzz
