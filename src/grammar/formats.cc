#include "grammar/formats.h"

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

// Returns a regex for an IPv6 address: eight groups of hex digits, or at most seven around a "::".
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

// Returns a regex for an IPv4 network in CIDR notation, in which no address bit is set after the prefix.
std::string ipv4_network(std::string_view octet) {
  std::string pattern = R"(0\.0\.0\.0/0)";
  for (int length = 1; length <= 32; ++length) {
    const int whole = (length - 1) / 8, step = 1 << (8 * (whole + 1) - length);
    std::string last = "0";
    for (int value = step; value < 256; value += step) last += fmt::format("|{}", value);
    pattern += fmt::format(R"(|({}\.){{{}}}({})(\.0){{{}}}/{})", octet, whole, last, 3 - whole, length);
  }
  return pattern;
}

// Like ipv4_network(), but only for prefixes that cover all of the groups before the "::".
std::string ipv6_network() {
  std::string pattern = "(" + ipv6() + ")/128";
  for (int groups = 0; groups < 8; ++groups) {
    std::string lengths = "128";
    for (int length = 16 * groups; length < 128; ++length) lengths += fmt::format("|{}", length);
    pattern += fmt::format("|([0-9a-fA-F]{{1,4}}:){{{}}}{}/({})", groups, groups == 0 ? "::" : ":", lengths);
  }
  return pattern;
}

// Returns a regex for the "regex" format. It matches patterns that both ECMA-262 and Python can compile, with
// groups nested at most two deep.
std::string regular_expression() {
  const std::string escape = R"(\\[dDwWsSnrt^$\\.*+?()\[\]{}|/-])";
  const std::string set = fmt::format(R"(\[\^?([^\\\[\]^-]|{}|a-[fz]|A-[FZ]|[01]-9)+-?\])", escape);
  const std::string repeat = R"((([*+?]|\{(\d{1,3},?|[01],[1-9]\d{0,2}|\d,[1-9]\d{1,2})\})\??)?)";
  const std::string atom = fmt::format(R"([^\\^$*+?()\[\]{{}}|]|{}|{})", escape, set);
  std::string pattern;
  for (int depth = 0; depth <= 2; ++depth) {
    const std::string group = depth == 0 ? "" : R"(|\((\?:)?)" + pattern + R"(\))";
    pattern = fmt::format(R"(([$^|]|\\b|({}{}){})*)", atom, group, repeat);
  }
  return pattern;
}

std::map<std::string_view, std::string> make_patterns() {
  const std::string time = R"(([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,9})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d))";
  const std::string clock = R"(T(\d{1,9}H(\d{1,9}M(\d{1,9}S)?)?|\d{1,9}M(\d{1,9}S)?|\d{1,9}S))";
  const std::string days = R"((\d{1,9}Y(\d{1,9}M(\d{1,9}D)?)?|\d{1,9}M(\d{1,9}D)?|\d{1,9}D))";
  const std::string octet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  const std::string ipv4 = fmt::format(R"({0}(\.{0}){{3}})", octet);
  // A DNS label of at most 40 characters, so that six labels fit in a host name's 253 characters.
  const std::string label = "[a-zA-Z0-9]([a-zA-Z0-9-]{0,38}[a-zA-Z0-9])?";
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
  const std::string pointer = "(/([^~/]|~[01])*)*";
  const std::string ipv4_interface = ipv4 + R"((/([12]?\d|3[0-2]))?)";
  const std::string ipv6_interface = "(" + ipv6() + R"()(/([1-9]?\d|1[01]\d|12[0-8]))?)";
  const std::string variable = R"(\w+(\*|:[1-9]\d{0,2})?)";
  return {{"date", date()},
          {"time", time},
          {"date-time", date() + "T" + time},
          {"duration", fmt::format(R"(P({0}({1})?|{1}|\d{{1,9}}W))", days, clock)},
          {"email", email},
          {"idn-email", email},
          {"name-email", fmt::format(R"({0}|\w+( \w+)* <{0}>)", email)},
          {"hostname", hostname},
          {"idn-hostname", R"((?!(.*\.)?[^.]{2}--))" + hostname},
          {"ipv4", ipv4},
          {"ipv6", ipv6()},
          {"ipvanyaddress", ipv4 + "|" + ipv6()},
          {"ipv4interface", ipv4_interface},
          {"ipv6interface", ipv6_interface},
          {"ipvanyinterface", ipv4_interface + "|" + ipv6_interface},
          {"ipv4network", ipv4_network(octet)},
          {"ipv6network", ipv6_network()},
          {"ipvanynetwork", ipv4_network(octet) + "|" + ipv6_network()},
          {"uri", uri},
          {"url", uri},
          {"iri", uri},
          {"uri-reference", reference},
          {"iri-reference", reference},
          {"uuid", uuid("[0-9a-fA-F]", "[0-9a-fA-F]")},
          {"uri-template", fmt::format(R"(({0}|[:/?#]|\{{[+#./;?&]?{1}(,{1})*\}})*)", letter, variable)},
          {"uuid1", uuid("1", "[89abAB]")},
          {"uuid3", uuid("3", "[89abAB]")},
          {"uuid4", uuid("4", "[89abAB]")},
          {"uuid5", uuid("5", "[89abAB]")},
          {"uuid6", uuid("6", "[89abAB]")},
          {"uuid7", uuid("7", "[89abAB]")},
          {"uuid8", uuid("8", "[89abAB]")},
          {"json-pointer", pointer},
          {"relative-json-pointer", fmt::format(R"([1-9]?\d(#|{}))", pointer)},
          {"regex", regular_expression()},
          {"fraction", R"(-?\d{1,20}(/[1-9]\d{0,19}|\.\d{1,20})?)"},
          {"base64url", "([A-Za-z0-9_-]{4})*([A-Za-z0-9_-][AQgw]==|[A-Za-z0-9_-]{2}[AEIMQUYcgkosw048]=)?"},
          {"base64", base64},
          {"byte", base64}};
}

}  // namespace

std::optional<std::string> format_pattern(std::string_view format) {
  static const std::map<std::string_view, std::string> patterns = make_patterns();
  const auto found = patterns.find(format);
  if (found == patterns.end()) return std::nullopt;
  return "^(" + found->second + ")$";
}

}  // namespace telquel::constraint
