// usage: fuzzer --target=NAME [libFuzzer's arguments]. scripts/fuzz runs it.

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <set>
#include <span>

#include "base/os/file.h"
#include "base/parse.h"
#include "fuzz/mutator.h"
#include "fuzz/targets.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t capacity);

namespace telquel::fuzz {
namespace {

const Target* chosen = nullptr;

// The short string literals of its sources.
std::vector<std::string> dictionary_of(const Target& target) {
  constexpr size_t kLongest = 40;
  std::set<std::string> words;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(TELQUEL_SOURCES)) {
    const std::string name = entry.path().lexically_relative(TELQUEL_SOURCES);
    const auto starts_name = [&](std::string_view start) { return name.starts_with(start); };
    if (!name.ends_with(".cc") || std::ranges::none_of(split(target.sources, " "), starts_name)) continue;
    const std::string source = read_file(entry.path());
    for (const std::string_view line : split(source, "\n")) {
      if (line.starts_with('#')) continue;
      const std::vector<std::string_view> runs = split(line, "\"");
      for (size_t i = 1; i + 1 < runs.size(); i += 2) {
        if (runs[i].size() <= kLongest && std::ranges::count(runs[i], ' ') < 2) words.emplace(runs[i]);
      }
    }
  }
  require(!words.empty(), "a target names its sources");
  return {words.begin(), words.end()};
}

void mutate_bytes(std::string& text) {
  constexpr size_t kRoom = 64;
  const size_t size = text.size();
  text.resize(size + kRoom);
  text.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(text.data()), size, text.size()));
}

}  // namespace

extern "C" int LLVMFuzzerInitialize(int* count, char*** arguments) {
  for (const std::string_view argument : std::span(*arguments, *count)) {
    for (const Target& target : kTargets) {
      if (argument == "--target=" + std::string(target.name)) chosen = &target;
    }
  }
  if (chosen != nullptr) return 0;
  std::string names;
  for (const Target& target : kTargets) names.append(" ").append(target.name);
  std::fprintf(stderr, "fuzzer: give --target=NAME, with one of:%s\n", names.c_str());
  std::exit(2);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const bool kExplains = std::getenv("TELQUEL_FUZZ_EXPLAIN") != nullptr;
  const std::string refusal = refusal_of(*chosen, {reinterpret_cast<const char*>(data), size});
  if (kExplains) std::fprintf(stderr, "%s\n", refusal.empty() ? "accepted" : refusal.c_str());
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t capacity, unsigned seed) {
  static Mutator mutator(dictionary_of(*chosen), mutate_bytes);
  std::string input(reinterpret_cast<const char*>(data), size);
  chosen->is_binary ? mutator.mutate_binary(input, seed) : mutator.mutate_text(input, seed);
  return input.copy(reinterpret_cast<char*>(data), capacity);
}

}  // namespace telquel::fuzz
