#include "chat/formats/python_constants.h"

#include "support/support.h"

namespace telquel::testing {
namespace {

using Strings = PythonConstants::Strings;

PythonConstants read_constants(std::string_view source) { return read_python_constants(source, "a.py"); }

// tests/e2e/chat/test_deepseek_chat.py holds the values of literals to Python's own.
TEST(PythonConstants, FindsOnlyWhatIsAssignedAtTheTop) {
  const PythonConstants constants = read_constants(R"py("""
A = "in a docstring"
"""
# B = "in a comment's line"
C: Dict[str, str] = {"k": ("a" "b"), 'l': "",}
def f(
D = "an argument"):
    E = "local"
F = "first"
F = "last"  # (
)py");
  EXPECT_EQ(constants.strings, (Strings{{"F", "last"}}));
  ASSERT_EQ(constants.dicts.size(), 1);
  EXPECT_EQ(constants.dicts.at("C"), (Strings{{"k", "ab"}, {"l", ""}}));
}

TEST(PythonConstants, KnowsNothingThatTakesRunningCode) {
  for (const std::string_view statement :
       {R"(A = "a".upper())", R"(A = "a" + B)", R"(A = f"{B}")", R"(A = b"a")", R"(A = "a" * 2)",
        R"(A += "a")", R"(A = ("a", "b"))", R"(A = "a" if B else "b")", R"(A = "\N{DASH}")",
        R"(A = "\ud800")", R"(A = "\x4")", R"(A = "\U00110000")", R"(A = {"k": B})", R"(A = {"k": "v"}["k"])",
        R"(A["k"] = "v")", "A ="}) {
    for (const std::string before : {"A = 'old'\n", "A = {'k': 'old'}\n"}) {
      const PythonConstants constants = read_constants(before + std::string(statement));
      EXPECT_TRUE(constants.strings.empty() && constants.dicts.empty()) << statement;
    }
  }
}

TEST(PythonConstants, AFileCutAnywhereGivesNoPartOfAValue) {
  const std::string_view source = "A = (\n  'a\\'\\x41'\n  \"\"\"b\\\n\"\"\"\n)\n";
  EXPECT_EQ(read_constants(source).strings.at("A"), "a'Ab");
  for (size_t size = source.find('(') + 1; size <= source.find(')'); ++size)
    EXPECT_TRUE(fails_with([&] { read_constants(source.substr(0, size)); }, {"a.py", "never closed"}))
        << size;
}

TEST(PythonConstants, ErrorsGiveThePlace) {
  EXPECT_TRUE(fails_with([] { read_constants("\r\n\r\nA = 'a\r\n'"); }, {"string on line 3"}));
  EXPECT_TRUE(fails_with([] { read_constants("A = 'caf\xe9'"); }, {"a.py", "UTF-8", "offset 8"}));
}

TEST(PythonConstants, DeepNestingNeedsNoStack) {
  constexpr size_t kDepth = 200'000;
  EXPECT_EQ(
      read_constants("A = " + std::string(kDepth, '(') + "'a'" + std::string(kDepth, ')')).strings.at("A"),
      "a");
}

}  // namespace
}  // namespace telquel::testing
