#include "formats/pickle.h"

#include "support/support.h"

namespace telquel::testing {
namespace {

using namespace std::string_literals;

Pickle read(const std::string& bytes) { return {std::as_bytes(std::span(bytes)), "a.pkl"}; }

TEST(Pickle, ReadsPlainValues) {
  // pickle.dumps({"a": [-2, 2**40, 1.5, True, "é", 2**70]}, 4)
  const std::string bytes =
      "\x80\x04\x95\x33\0\0\0\0\0\0\0}\x94\x8C\x01"
      "a\x94]\x94(J\xFE\xFF\xFF\xFF\x8A\x06\0\0\0\0\0\x01G?\xF8\0\0\0\0\0\0\x88\x8C\x02é\x94"
      "\x8A\x09\0\0\0\0\0\0\0\0@es.rest"s;
  const Pickle pickle = read(bytes);
  const Pickle::Value list = pickle.root().find("a");
  EXPECT_EQ(list[0].integer(), -2);
  EXPECT_EQ(list[1].integer(), int64_t{1} << 40);
  EXPECT_EQ(list[2].number(), 1.5);
  EXPECT_EQ(list[3].flag(), true);
  EXPECT_EQ(list[4].text(), "é");
  EXPECT_EQ(list[5].kind(), Pickle::Kind::kOther);
  EXPECT_EQ(list[6][0].find("b").kind(), Pickle::Kind::kNone);
  EXPECT_EQ(pickle.length(), bytes.size() - 4);
}

TEST(Pickle, ReadsTheOrderedDictOfPython2) {
  const std::string bytes =
      "\x80\x02"
      "ccollections\nOrderedDict\n]](U\x01kI5000000000\nea\x85R.";
  EXPECT_EQ(read(bytes).root().find("k").integer(), 5'000'000'000);
}

TEST(Pickle, ACallIsOnlyARecord) {
  const std::string bytes =
      "\x80\x02"
      "cos\nsystem\nU\x02ls\x85RK\x01"
      "aK\x01K\x02sNb.";
  EXPECT_EQ(read(bytes).root().describe(), "'os.system'");
}

TEST(Pickle, CyclesAndDeepNestingCostNoStack) {
  const std::string cycle = "\x80\x02]q\0h\0a."s;
  const Pickle pickle = read(cycle);
  EXPECT_EQ(pickle.root()[0][0].identity(), pickle.root().identity());
  const std::string deep = "N" + std::string(200'000, '\x85') + ".";
  EXPECT_EQ(read(deep).root().size(), 1);
}

TEST(Pickle, NamesWhatIsWrong) {
  const std::vector<std::pair<std::string, std::string_view>> cases = {
      {"", "ends too early"},
      {"\x8D\xFF\xFF\xFF\xFF\xFF\xFF\xFF\xFF.", "ends too early"},
      {"cno line end", "ends too early"},
      {".", "a value is missing"},
      {"N(\x85.", "a value is missing"},
      {"Nt.", "a mark is missing"},
      {"}(Nu.", "a key has no value"},
      {"h\x05.", "used before it is made"},
      {"Nr\xFF\xFF\xFF\x7F.", "memo index"},
      {"\x80\x06N.", "protocol 6"},
      {"\xFF", "0xFF is not an instruction"},
  };
  for (const auto& refusal : cases)
    EXPECT_TRUE(fails_with([&] { read(refusal.first); }, {"a.pkl", refusal.second}));
}

TEST(Pickle, CopiesOfASharedListCountAgainstTheLimit) {
  std::string bytes = "ccollections\nOrderedDict\nq\0]("s + std::string(1 << 16, 'N') + "e\x85q\x01";
  for (int i = 0; i < 300; ++i) bytes += "h\0h\x01R0"s;
  EXPECT_TRUE(fails_with([&] { read(bytes + "."); }, {"a.pkl", "instructions"}));
}

}  // namespace
}  // namespace telquel::testing
