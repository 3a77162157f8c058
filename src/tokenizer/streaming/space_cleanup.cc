#include "tokenizer/streaming/space_cleanup.h"

#include <string_view>
#include <utility>

namespace telquel {

std::string SpaceCleanup::push(std::string text, bool is_last) {
  // Each rule removes the spaces from its pattern. The rules run in order, each on the previous one's output.
  constexpr std::array<std::string_view, kRules> kSpaced = {" .",   " ?",  " !",  " ,",   " ' ",
                                                            " n't", " 'm", " 's", " 've", " 're"};
  for (size_t rule = 0; rule < kRules; ++rule) {
    const std::string_view spaced = kSpaced[rule];
    const std::string input = held_[rule] + std::exchange(text, {});
    std::string_view rest = input;
    while (!rest.empty()) {
      if (rest.starts_with(spaced)) {
        text += spaced.substr(1, spaced.find_last_not_of(' '));
        rest.remove_prefix(spaced.size());
      } else if (!is_last && spaced.starts_with(rest)) {
        break;
      } else {
        text += rest.front();
        rest.remove_prefix(1);
      }
    }
    held_[rule] = rest;
  }
  return text;
}

}  // namespace telquel
