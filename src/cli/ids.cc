#include "cli/ids.h"

#include "base/encoding.h"
#include "base/error.h"
#include "base/parse.h"
#include "cli/flags.h"

namespace telquel::cli {

std::vector<TokenId> parse_ids(std::string_view text) {
  std::vector<TokenId> ids;
  const std::string list = decode_text(std::string(text), "--ids");
  for (const std::string_view word : split(list, ", \t\r\n")) {
    const std::optional<TokenId> id = parse_number<TokenId>(word);
    if (!id && word.find_first_not_of("0123456789") == std::string_view::npos) {
      fail(ErrorCode::kInvalidArgument, "token id {} is out of range", quote(word));
    }
    if (!id)
      throw UsageError(fmt::format("--ids takes whole numbers separated by commas, not {}", quote(word)));
    ids.push_back(*id);
  }
  return ids;
}

}  // namespace telquel::cli
