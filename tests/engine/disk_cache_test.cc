// What the prefix cache on disk refuses to reuse. same_bits_test.cc has what it reuses, in each architecture.

#include <filesystem>
#include <functional>
#include <thread>

#include "engine/engine.h"
#include "support/checkpoints.h"

namespace telquel::testing {
namespace {

class DiskCacheTest : public ::testing::Test {
 protected:
  DiskCacheTest() { write_tiny_model(model_); }

  // Starts an engine, and returns how many of the prompt's 200 tokens it finds on disk. The logits must be
  // those of computing the whole prompt.
  int64_t reused(ModelOptions options = {}, const std::string& scope = "") const {
    options.threads = std::max(options.threads, 1);
    options.cache_dir = cache_.path();
    Engine engine(model_.path().string(), options);
    std::vector<std::vector<float>> logits;
    int64_t count = 0;
    for (const bool reuses : {false, true}) {
      GenerateOptions how{.max_tokens = 1, .reuse_prefix = reuses};
      how.on_logits = [&](int64_t, std::span<const float> row) {
        logits.emplace_back(row.begin(), row.end());
      };
      std::unique_ptr<Request> prepared = engine.prepare(random_tokens(200, 1), how, nullptr, std::nullopt);
      prepared->cache_scope = scope;
      const auto request = engine.start(std::move(prepared));
      EXPECT_TRUE(engine.next(*request));
      count = request->reused;
    }
    EXPECT_EQ(logits.at(0), logits.at(1));
    EXPECT_EQ(engine.counters().pages_used, 0);
    return count;
  }

  std::vector<Path> entries() const {
    return {std::filesystem::directory_iterator(cache_.path() / "telquel-pages"),
            std::filesystem::directory_iterator()};
  }

  TempFolder model_;
  TempFolder cache_;
};

TEST_F(DiskCacheTest, EachOptionThatChangesTheBitsHasEntriesOfItsOwn) {
  const std::vector<ModelOptions> variants{{},
                                           {.precision = Precision::kF32},
                                           {.kv_cache = "int8"},
                                           {.devices = "reference"},
                                           {.devices = "cpu,cpu", .split = {1, 1}},
                                           {.layers = 1},
                                           {.overrides = {{"rope_theta", "500"}}},
                                           {.overrides = {{"rope_theta", "600"}}}};
  for (const int64_t expected : {0, 192}) {
    for (size_t i = 0; i < variants.size(); ++i) EXPECT_EQ(reused(variants[i]), expected) << i;
    EXPECT_EQ(reused({}, "a client"), expected);
  }
  EXPECT_EQ(reused({.threads = 2, .batch_size = 7, .context = 300}), 192);
}

TEST_F(DiskCacheTest, AnEditedModelFindsNothingEvenIfTheFileKeepsItsSizeAndTime) {
  EXPECT_EQ(reused(), 0);
  model_.write("config.json", read_file(model_.path() / "config.json").insert(1, R"("rope_theta": 500,)"));
  EXPECT_EQ(reused(), 0);

  const Path weights = model_.path() / "model.safetensors";
  const auto time = std::filesystem::last_write_time(weights);
  std::string bytes = read_file(weights);
  bytes[bytes.size() - 2] ^= 1;
  // Copying overwrites the file in place, so it keeps its inode too. File times may be as coarse as 10 ms.
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  std::filesystem::copy_file(cache_.write("edited", bytes), weights,
                             std::filesystem::copy_options::overwrite_existing);
  std::filesystem::last_write_time(weights, time);
  EXPECT_EQ(reused(), 0);
  EXPECT_EQ(reused(), 192);
}

TEST_F(DiskCacheTest, ADamagedEntryIsReplacedAndNeverUsed) {
  const std::vector<std::function<void(std::string&)>> faults{
      [](std::string& bytes) { bytes[100] ^= 64; },
      [](std::string& bytes) { ++bytes[8]; },   // the format's version
      [](std::string& bytes) { ++bytes[20]; },  // the key, as in another page's file
      [](std::string& bytes) { bytes.pop_back(); }, [](std::string& bytes) { bytes += '0'; }};
  reused();
  // Three pages of full attention and one of the window.
  const std::vector<Path> files = entries();
  ASSERT_EQ(files.size(), 4);
  for (size_t i = 0; i < faults.size(); ++i) {
    std::string bytes = read_file(files[i % 4]);
    faults[i](bytes);
    write_file(files[i % 4], bytes);
    EXPECT_EQ(reused(), 0) << i;
    EXPECT_EQ(reused(), 192) << i;
  }
}

TEST_F(DiskCacheTest, AFailedWriteIsOneWarning) {
  reused();
  for (const Path& file : entries()) {
    std::filesystem::remove(file);
    std::filesystem::create_directory(file);
  }
  std::vector<std::string> warnings;
  ModelOptions options;
  options.reporter.log = [&](LogLevel level, std::string_view text) {
    if (level == LogLevel::kWarning) warnings.emplace_back(text);
  };
  EXPECT_EQ(reused(options), 0);
  ASSERT_EQ(warnings.size(), 1);
  EXPECT_NE(warnings[0].find("not kept on disk: cannot write"), std::string::npos);
  EXPECT_EQ(entries().size(), 4);  // no temporary file is left
}

}  // namespace
}  // namespace telquel::testing
