#include "engine/constraint/formats.h"

#include <fmt/format.h>

#include <map>

namespace telquel::constraint {
namespace {

std::string date() {
  const std::string year = R"((\d{3}[1-9]|\d\d[1-9]0|\d[1-9]00|[1-9]000))";
  const std::string fourth = "(0[48]|[2468][048]|[13579][26])";
  const std::string day =
      R"(((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31))";
  return fmt::format(R"(({0}-{2}|(\d\d{1}|{1}00)-02-29))", year, fourth, day);
}

std::string uuid(std::string_view version, std::string_view variant) {
  return fmt::format("{0}{{8}}-{0}{{4}}-{1}{0}{{3}}-{2}{0}{{3}}-{0}{{12}}", "[0-9a-fA-F]", version, variant);
}

// Eight groups, or at most seven around a gap.
std::string ipv6() {
  const auto groups = [](int fewest, int most) {
    return most == 0 ? std::string()
                     : fmt::format("{0}(:{0}){{{1},{2}}}", "[0-9a-fA-F]{1,4}", fewest - 1, most - 1);
  };
  std::string pattern = groups(8, 8);
  for (int before = 0; before < 8; ++before)
    pattern += fmt::format("|{}::({})?", groups(before, before), groups(1, 7 - before));
  return pattern;
}

std::map<std::string_view, std::string> make_patterns() {
  const std::string time = R"(([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,9})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d))";
  const std::string clock = R"(T(\d{1,9}H(\d{1,9}M(\d{1,9}S)?)?|\d{1,9}M(\d{1,9}S)?|\d{1,9}S))";
  const std::string days = R"((\d{1,9}Y(\d{1,9}M(\d{1,9}D)?)?|\d{1,9}M(\d{1,9}D)?|\d{1,9}D))";
  const std::string octet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  const std::string ipv4 = fmt::format(R"({0}(\.{0}){{3}})", octet);
  const std::string label = "[a-zA-Z0-9]([a-zA-Z0-9-]{0,38}[a-zA-Z0-9])?";  // so that six fit in a name
  const std::string atom = "[a-zA-Z0-9_'+-]+";
  const std::string letter = "([a-zA-Z0-9._~!$&'()*+,;=@-]|%[0-9a-fA-F]{2})";
  const std::string segments = fmt::format("(/({}|:)*)*", letter);
  const std::string ending = fmt::format(R"((\?({0}|[:/?])*)?(#({0}|[:/?])*)?)", letter);
  const std::string uri =
      fmt::format(R"([a-zA-Z][a-zA-Z0-9+.-]{{0,31}}:(//[a-zA-Z0-9._~-]*(:\d{{1,5}})?|({0}|:)+){1}{2})",
                  letter, segments, ending);
  const std::string reference = fmt::format("{0}|(/?{1}+{2}|/)?{3}", uri, letter, segments, ending);
  const std::string base64 =
      "([A-Za-z0-9+/]{4})*([A-Za-z0-9+/][AQgw]==|[A-Za-z0-9+/]{2}[AEIMQUYcgkosw048]=)?";
  const std::string email = fmt::format(R"({0}(\.{0})*@({1}\.){{1,5}}[a-zA-Z]{{2,24}})", atom, label);
  const std::string hostname = fmt::format(R"({0}(\.{0}){{0,5}})", label);
  return {{"date", date()},
          {"time", time},
          {"date-time", date() + "T" + time},
          {"duration", fmt::format(R"(P({0}({1})?|{1}|\d{{1,9}}W))", days, clock)},
          {"email", email},
          {"idn-email", email},
          {"hostname", hostname},
          {"idn-hostname", hostname},
          {"ipv4", ipv4},
          {"ipv6", ipv6()},
          {"ipvanyaddress", ipv4 + "|" + ipv6()},
          {"uri", uri},
          {"url", uri},
          {"iri", uri},
          {"uri-reference", reference},
          {"iri-reference", reference},
          {"uuid", uuid("[0-9a-fA-F]", "[0-9a-fA-F]")},
          {"uuid4", uuid("4", "[89abAB]")},
          {"json-pointer", "(/([^~/]|~[01])*)*"},
          {"base64", base64},
          {"byte", base64},
          {"binary", ""},
          {"password", ""},
          {"path", ""},
          {"file-path", ""},
          {"directory-path", ""}};
}

}  // namespace

std::optional<std::string> format_pattern(std::string_view format) {
  static const std::map<std::string_view, std::string> patterns = make_patterns();
  const auto found = patterns.find(format);
  if (found == patterns.end()) return std::nullopt;
  return found->second.empty() ? "" : "^(" + found->second + ")$";
}

}  // namespace telquel::constraint
