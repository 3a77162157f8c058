#include "checkpoint/checkpoint.h"

#include "checkpoint/weights.h"
#include "support/checkpoints.h"

namespace telquel::testing {
namespace {

class CheckpointTest : public ::testing::Test {
 protected:
  CheckpointTest() { folder_.write("config.json", "{}"); }
  Checkpoint open() const { return Checkpoint::open(folder_.path(), {}); }

  ::testing::AssertionResult refuses(std::string_view file,
                                     std::initializer_list<std::string_view> words) const {
    folder_.write("model.safetensors", file);
    return fails_with([&] { open(); }, words);
  }

  TempFolder folder_;
};

std::string entry(std::string_view name, std::string_view dtype, std::string_view shape, int begin, int end) {
  return fmt::format(R"("{}":{{"dtype":"{}","shape":{},"data_offsets":[{},{}]}})", name, dtype, shape, begin,
                     end);
}

TEST_F(CheckpointTest, ReadsUnalignedTensorsInAnyOrder) {
  const std::string header = "{" + entry("b", "F32", "[1]", 1, 5) + R"(,"__metadata__":{"k":"v"},)" +
                             entry("a", "U8", "[]", 0, 1) + "," + entry("none", "F16", "[0,3]", 1, 1) + "}  ";
  folder_.write("model.safetensors", with_header(header, hex("07 00 00 c0 3f")));
  Checkpoint checkpoint = open();
  EXPECT_EQ(checkpoint.take("a", {}).bytes[0], std::byte{7});
  EXPECT_EQ(take_vector(checkpoint, "b", 1).decoded_row(0), std::vector{1.5F});
  EXPECT_TRUE(fails_with([&] { checkpoint.take("b", {2}); }, {"'b'", "[1]", "[2]"}));
  EXPECT_TRUE(fails_with([&] { checkpoint.take("c"); }, {"'c'", "missing"}));
}

TEST_F(CheckpointTest, RefusesFilesThatDoNotAddUp) {
  const std::string a = entry("a", "U8", "[2]", 0, 2);
  EXPECT_TRUE(refuses("", {"truncated"}));
  EXPECT_TRUE(refuses(with_header("{" + a + "}", "x"), {"model.safetensors", "truncated", "62", "63"}));
  EXPECT_TRUE(refuses(with_header("{" + a + "}", "xyz"), {"64", "63"}));
  EXPECT_TRUE(refuses(with_header("{" + a + "}", "").substr(0, 20), {"truncated"}));
  EXPECT_TRUE(
      refuses(with_header("{" + a + "," + entry("b", "U8", "[2]", 1, 3) + "}", "xyz"), {"'b'", "overlaps"}));
  EXPECT_TRUE(refuses(with_header("{" + entry("b", "U8", "[2]", 1, 3) + "}", "xyz"), {"'b'", "gap"}));
  EXPECT_TRUE(
      refuses(with_header("{" + a + "," + entry("a", "U8", "[1]", 2, 3) + "}", "xyz"), {"'a'", "twice"}));
  EXPECT_TRUE(refuses(with_header("{" + entry("a", "F32", "[2]", 0, 2) + "}", "xy"), {"'a'", "2 bytes"}));
  EXPECT_TRUE(
      refuses(with_header("{" + entry("a", "U8", "[4294967296,4294967296]", 0, 0) + "}", ""), {"'a'"}));
  EXPECT_TRUE(refuses(with_header("{" + entry("a", "U8", "[-2]", 0, 2) + "}", "xy"), {"'a'", "shape"}));
  EXPECT_TRUE(refuses(with_header("{" + entry("a", "Q4", "[2]", 0, 2) + "}", "xy"), {"'Q4'"}));
  EXPECT_TRUE(refuses(with_header("{\"a\":", ""), {"JSON"}));
}

TEST_F(CheckpointTest, NamesOtherKindsOfFile) {
  EXPECT_TRUE(refuses("version https://git-lfs.github.com/spec/v1\noid sha256:00\n",
                      {"model.safetensors", "git lfs pull"}));
  EXPECT_TRUE(refuses("GGUF0123456789", {"GGUF version"}));
  EXPECT_TRUE(refuses("<!DOCTYPE html><html>Sign in</html>", {"not a safetensors file"}));
}

TEST_F(CheckpointTest, AnIndexStaysInItsFolderAndTellsTheTruth) {
  folder_.write("one.safetensors", safetensors({{"a", "U8", {1}, "x"}}));
  const auto with_index = [&](std::string_view map) {
    return [this, map] {
      folder_.write("model.safetensors.index.json", fmt::format(R"({{"weight_map": {{{}}}}})", map));
      open();
    };
  };
  EXPECT_TRUE(
      fails_with(with_index(R"("a": "../one.safetensors")"), {"../one", "not a file in the model's folder"}));
  EXPECT_TRUE(fails_with(with_index(R"("a": "/one.safetensors")"), {"not a file in the model's folder"}));
  EXPECT_TRUE(fails_with(with_index(R"("a": "two.safetensors")"), {"two.safetensors", "No such file"}));
  EXPECT_TRUE(fails_with(with_index(R"("b": "one.safetensors")"), {"'b'", "one.safetensors"}));
}

TEST(Config, ErrorsNameTheFileAndTheKey) {
  const Config config(Json::parse(R"({"a": {"b": 1.5}, "n": 4.0, "zero": 0, "none": null, "ids": 2})", ""),
                      "c.json");
  EXPECT_EQ(config.size("n"), 4);
  EXPECT_EQ(config.size("none", 3), 3);
  EXPECT_EQ(config.integers("ids"), std::vector<int64_t>{2});
  EXPECT_TRUE(fails_with([&] { config.child("a").integer("b"); }, {"c.json: a.b", "1.5", "whole"}));
  EXPECT_TRUE(fails_with([&] { config.size("zero"); }, {"zero", "between"}));
  EXPECT_TRUE(fails_with([&] { config.text("absent"); }, {"absent", "missing"}));
}

TEST(Config, ANumberThatIsNotFiniteDoesNotPassForAnAbsentOne) {
  const Config config(parse_json_file(R"({"theta": NaN, "window": Infinity})", "c.json"), "c.json");
  EXPECT_TRUE(fails_with([&] { config.positive("theta", 1e4); }, {"c.json: theta", "NaN"}));
  EXPECT_TRUE(fails_with([&] { config.size("window", 4096); }, {"c.json: window", "Infinity"}));
}

TEST(Config, OverridesAreJsonOrTextAndAreTracked) {
  Config config(Json::parse(R"({"n": 1})", ""), "c.json");
  config.set("a.b", "[1, 2]");
  config.set("name", "yarn");
  EXPECT_EQ(config.child("a").integers("b"), (std::vector<int64_t>{1, 2}));
  EXPECT_EQ(config.unread_overrides(), std::vector<std::string>{"name"});
  EXPECT_EQ(config.text("name"), "yarn");
  EXPECT_TRUE(fails_with([&] { config.set("n.x", "1"); }, {"'n'", "not an object"}));
}

TEST(Config, AChildOutlivesTheGrowthOfItsParent) {
  Config config(Json::parse(R"({"a": {"b": 7}})", ""), "c.json");
  const Config child = config.child("a");
  for (int i = 0; i < 100; ++i) config.supply(std::to_string(i), "0");
  EXPECT_EQ(child.integer("b"), 7);
}

}  // namespace
}  // namespace telquel::testing
