#include "server/body.h"

#include "base/error.h"
#include "server/failure.h"

namespace telquel::server {
namespace {

constexpr int64_t kMostValues = 2'000'000;  // each takes some 200 bytes while it is read

// Or slightly more.
int64_t count_values(std::string_view json) {
  int64_t count = 1;
  bool in_string = false;
  for (size_t at = 0; at < json.size(); ++at) {
    if (json[at] == '\\') {
      ++at;
    } else if (json[at] == '"') {
      in_string = !in_string;
    } else if (!in_string && (json[at] == ',' || json[at] == '[' || json[at] == '{')) {
      ++count;
    }
  }
  return count;
}

}  // namespace

JsonValue parse_body(std::string_view body) {
  if (count_values(body) > kMostValues)
    throw Failure(413, fmt::format("the request has more than {} JSON values", kMostValues));
  JsonValue value = JsonValue::parse(body, "the request");
  if (value.kind != JsonValue::Kind::kObject)
    fail(ErrorCode::kInvalidArgument, "the request must be a JSON object");
  return value;
}

}  // namespace telquel::server
