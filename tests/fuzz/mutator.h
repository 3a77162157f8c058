#pragma once

#include <random>
#include <string>
#include <string_view>
#include <vector>

namespace telquel::fuzz {

// Changes an input in ways that mostly leave its JSON well formed, as random bytes seldom do.
class Mutator {
 public:
  using Bytewise = void (*)(std::string& text);

  // `words` are what the parser looks for.
  Mutator(std::vector<std::string> words, Bytewise bytewise);

  void mutate_text(std::string& text, unsigned seed);
  void mutate_binary(std::string& bytes, unsigned seed);

 private:
  // A member of an object, or an item of a list, which has no key.
  struct Part {
    size_t begin, value, end;
  };

  static std::vector<Part> parts_of(std::string_view text);

  size_t below(size_t count) { return random_() % count; }
  template <class Items>
  auto one_of(const Items& items) {
    return items[below(std::size(items))];
  }

  void remember(std::string_view text, const std::vector<Part>& parts);
  std::string any_value();
  void mutate_part(std::string& text, Part part);
  void mutate_word(std::string& text);

  std::vector<std::string> words_;
  Bytewise bytewise_;
  std::minstd_rand random_;
  // Of earlier inputs.
  std::vector<std::pair<std::string, std::string>> members_;  // "key": and its value
  std::vector<std::string> snippets_;
};

}  // namespace telquel::fuzz
