// What declared caches cost, and caches that several layers read.

#include "program/cache_layout.h"

#include "program/op_traits.h"
#include "runtime/chain.h"
#include "runtime/runtime.h"
#include "support/tiny_lfm2.h"

namespace telquel::testing {
namespace {

// Makes the tiny model's second layer attend to the KV cache of the first, as Gemma 4's last layers do.
void share_first_kv_cache(Program& program, ModelOptions& /*limits*/) {
  std::erase_if(program.nodes,
                [](const Node& node) { return node.layer == 1 && is_any_of<Append>(node.op); });
  for (Node& node : program.nodes) {
    if (auto* attend = std::get_if<Attend>(&node.op)) {
      attend->keys = 0;
      attend->values = 1;
    }
  }
}

class CacheLayoutTest : public ::testing::Test {
 protected:
  using Bytes = std::vector<int64_t>;
  static constexpr int64_t kKeysAndValues = 2 * 12;  // numbers for each token of an attention layer

  CacheLayoutTest() { write_tiny_model(folder_); }

  std::unique_ptr<Runtime> open(ModelOptions options, const Runtime::Rewrite& rewrite = {}) const {
    options.threads = 1;
    return std::make_unique<Runtime>(folder_.path().string(), options, Need::kEverything, rewrite);
  }

  static Bytes cache_by_layer(const Program& program, int64_t context, Precision precision) {
    Bytes bytes = layer_bytes(program, context, precision, true);
    std::ranges::transform(bytes, layer_bytes(program, 0, precision, true), bytes.begin(), std::minus());
    return bytes;
  }

  // The logits after a prompt that crosses a page, and after each of two more tokens.
  static std::vector<float> logits_of(Runtime& runtime, Executable& executable) {
    std::vector<float> logits;
    SequenceState state;
    for (const int64_t rows : {70, 1, 1}) {
      Batch batch;
      const int64_t position = state.length;
      EXPECT_TRUE(runtime.pages().extend(state, rows, batch.page_copies));
      batch.add_sequence(random_tokens(rows, position), position, 1, state.tables);
      executable.run(batch);
      append_rows(executable, batch, runtime.program(), runtime.program().logits, logits);
    }
    runtime.pages().rewind(state, 0);
    return logits;
  }

  static std::vector<float> load_and_run(Runtime& runtime) {
    runtime.load();
    return logits_of(runtime, runtime.executable());
  }

  TempFolder folder_;
};

TEST_F(CacheLayoutTest, ALayerIsChargedItsWindowInThePrecisionThatRuns) {
  const auto runtime = open({});
  EXPECT_EQ(cache_by_layer(runtime->program(), 100, Precision::kAuto),
            (Bytes{100 * kKeysAndValues * 2, 40 * kKeysAndValues * 2}));
  EXPECT_EQ(cache_by_layer(runtime->program(), 100, Precision::kF32),
            (Bytes{100 * kKeysAndValues * 4, 40 * kKeysAndValues * 4}));
}

TEST_F(CacheLayoutTest, AConvolutionsStateIsChargedAsF32BesideABf16KvCache) {
  write_tiny_lfm2(folder_);
  constexpr int64_t kState = 3 * 24 * 4;  // taps, channels, bytes
  EXPECT_EQ(cache_by_layer(open({})->program(), 100, Precision::kAuto),
            (Bytes{kState, 100 * kKeysAndValues * 2, kState}));
}

TEST_F(CacheLayoutTest, AnInt8CacheIsChargedAByteForEachValueAndAScaleForEachHead) {
  constexpr int64_t kToken = kKeysAndValues + 2 * 2 * 4;
  EXPECT_EQ(cache_by_layer(open({.kv_cache = "int8"})->program(), 100, Precision::kF32),
            (Bytes{100 * kToken, 40 * kToken}));
  EXPECT_TRUE(fails_with([&] { open({.kv_cache = "int4"}); }, {"int4", "auto or int8"}));
}

TEST_F(CacheLayoutTest, ASharedCacheIsChargedOnceToItsOwner) {
  const auto runtime = open({}, share_first_kv_cache);
  EXPECT_EQ(cache_by_layer(runtime->program(), 100, Precision::kAuto), (Bytes{100 * kKeysAndValues * 2, 0}));
  // In the model as it was, the first layer has pool 0 to itself.
  EXPECT_EQ(runtime->deployment().assignments()[0].page_bytes,
            (Bytes{open({})->deployment().assignments()[0].page_bytes[0], 0}));
}

TEST_F(CacheLayoutTest, ASharedCacheKeepsItsBitsAcrossASplit) {
  for (const std::string device : {"cpu", "reference"}) {
    const std::vector<float> whole = load_and_run(*open({.devices = device}, share_first_kv_cache));
    EXPECT_NE(whole, load_and_run(*open({.devices = device})));
    ModelOptions options;
    options.devices = fmt::format("{0},{0}", device);
    options.split = {1, 1};
    const auto split = open(options, share_first_kv_cache);
    ASSERT_EQ(split->deployment().assignments().size(), 2);
    EXPECT_EQ(load_and_run(*split), whole) << device;
  }
}

// The new rows then pass through stages that neither write nor read the cache.
TEST_F(CacheLayoutTest, ASharedCacheKeepsItsBitsWithACutAfterEveryNode) {
  const auto runtime = open({.devices = "cpu"}, share_first_kv_cache);
  const std::vector<float> whole = load_and_run(*runtime);
  const Program& program = runtime->program();
  std::vector<Stage> stages(program.nodes.size());
  Chain chain(program);
  for (int64_t node = 0; node < std::ssize(stages); ++node) {
    stages[node] = cut_stage(program, node, node + 1);
    chain.add(stages[node], runtime->deployment().assignments()[0].compile(stages[node], runtime->limits()));
  }
  EXPECT_EQ(logits_of(*runtime, chain), whole);
  EXPECT_EQ(chain.node_seconds().size(), program.nodes.size());
}

TEST_F(CacheLayoutTest, AWrongDeclarationIsRefused) {
  const auto runtime = open({});
  const auto is_refused = [&](std::string_view words, const auto& spoil) {
    Program program = runtime->program();
    const auto owner = std::ranges::find_if(
        program.nodes, [](const Node& node) { return !traits(node.op).caches_written.empty(); });
    spoil(program, owner);
    return fails_with([&] { check_caches(program); }, {"model.layers.0.self_attn.keys", words});
  };
  EXPECT_TRUE(is_refused("another form", [](Program& p, auto) { p.caches[0].form = CacheForm::kValues; }));
  EXPECT_TRUE(is_refused("read before", [](Program& p, auto owner) { p.nodes.erase(owner); }));
  EXPECT_TRUE(is_refused("two nodes", [](Program& p, auto owner) { p.nodes.push_back(Node(*owner)); }));
}

}  // namespace
}  // namespace telquel::testing
