// Lifetimes and bad arguments, which the sanitizers watch. tests/e2e/libraries/test_c_api.py checks the
// values.
#include "telquel/c_api.h"

#include "telquel/types.h"

#include <cmath>
#include <thread>
#include <utility>

#include "support/checkpoints.h"

namespace telquel::testing {
namespace {

::testing::AssertionResult gives(telquel_status status, telquel_status expected, std::string_view words) {
  if (status == expected && std::string_view(telquel_last_error()).find(words) != std::string_view::npos)
    return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << "status " << status << ": " << telquel_last_error();
}

int count_the_rest(telquel_generation* generation) {
  int count = 0;
  const telquel_token* token = nullptr;
  while (telquel_generation_next(generation, &token) == TELQUEL_OK && token != nullptr) ++count;
  return count;
}

class CApiTest : public ::testing::Test {
 protected:
  void SetUp() override {
    write_tiny_model(folder_);
    ASSERT_EQ(telquel_options_create(&options_), TELQUEL_OK);
    ASSERT_EQ(telquel_model_open(folder_.path().c_str(), nullptr, &model_), TELQUEL_OK);
  }
  void TearDown() override {
    telquel_generation_free(generation_);
    telquel_options_free(options_);
    telquel_model_free(model_);
  }
  telquel_status start() {
    return telquel_generate(model_, prompt_.data(), prompt_.size(), options_, &generation_);
  }

  TempFolder folder_;
  std::vector<TokenId> prompt_ = random_tokens(20, 1);
  telquel_options* options_ = nullptr;
  telquel_model* model_ = nullptr;
  telquel_generation* generation_ = nullptr;
};

TEST_F(CApiTest, AGenerationOutlivesItsModelOptionsAndPrompt) {
  telquel_options_set_int(options_, "max_tokens", 7);
  ASSERT_EQ(start(), TELQUEL_OK);
  telquel_model_free(std::exchange(model_, nullptr));
  telquel_options_free(std::exchange(options_, nullptr));
  prompt_ = std::vector<TokenId>();
  EXPECT_EQ(telquel_generation_finish_reason(generation_), TELQUEL_FINISH_NOT_YET);
  EXPECT_EQ(count_the_rest(generation_), 7);
  EXPECT_EQ(count_the_rest(generation_), 0);
  EXPECT_EQ(telquel_generation_finish_reason(generation_), TELQUEL_FINISH_MAX_TOKENS);
}

TEST_F(CApiTest, AnotherThreadCancels) {
  ASSERT_EQ(start(), TELQUEL_OK);
  std::thread(telquel_generation_cancel, generation_).join();
  EXPECT_LE(count_the_rest(generation_), 1);
  EXPECT_EQ(telquel_generation_finish_reason(generation_), TELQUEL_FINISH_CANCELLED);
}

TEST_F(CApiTest, FillsExactlyTheArraysThatItAsksFor) {
  std::vector<float> logits(prompt_.size() * kTinyVocabulary, NAN);
  std::vector<float> logprobs(prompt_.size() - 1, NAN);
  ASSERT_EQ(telquel_logits(model_, prompt_.data(), prompt_.size(), logits.data()), TELQUEL_OK);
  ASSERT_EQ(telquel_score(model_, prompt_.data(), prompt_.size(), logprobs.data()), TELQUEL_OK);
  for (const float logit : logits) ASSERT_TRUE(std::isfinite(logit));
  for (const float logprob : logprobs) ASSERT_LT(logprob, 0);
  EXPECT_EQ(telquel_score(model_, prompt_.data(), 1, nullptr), TELQUEL_OK);
}

TEST_F(CApiTest, NullPointersAreErrors) {
  const auto refused = [](telquel_status status) {
    return gives(status, TELQUEL_INVALID_ARGUMENT, "is null");
  };
  telquel_model* model = model_;
  EXPECT_TRUE(refused(telquel_model_open(nullptr, nullptr, &model)));
  EXPECT_EQ(model, nullptr);
  EXPECT_TRUE(refused(telquel_model_open(folder_.path().c_str(), nullptr, nullptr)));
  EXPECT_TRUE(refused(telquel_options_set_int(nullptr, "seed", 1)));
  EXPECT_TRUE(refused(telquel_options_set_int(options_, nullptr, 1)));
  EXPECT_TRUE(refused(telquel_options_set_string(options_, "stop", nullptr)));
  EXPECT_TRUE(refused(telquel_generate(nullptr, prompt_.data(), 1, nullptr, &generation_)));
  EXPECT_TRUE(refused(telquel_generate(model_, nullptr, 1, nullptr, &generation_)));
  EXPECT_TRUE(refused(telquel_chat(model_, nullptr, nullptr, &generation_)));
  EXPECT_TRUE(refused(telquel_logits(model_, prompt_.data(), 1, nullptr)));
  const telquel_token* token = nullptr;
  EXPECT_TRUE(refused(telquel_generation_next(nullptr, &token)));
}

TEST_F(CApiTest, ErrorsHaveTheirCodes) {
  telquel_model* model = nullptr;
  EXPECT_TRUE(gives(telquel_model_open("./absent/model", nullptr, &model), TELQUEL_NOT_FOUND, "absent"));
  const Path damaged = folder_.write("damaged/config.json", "{").parent_path();
  folder_.write("damaged/model.safetensors", "");
  EXPECT_TRUE(gives(telquel_model_open(damaged.c_str(), nullptr, &model), TELQUEL_BAD_FILE, "damaged"));
  int32_t* ids = nullptr;
  size_t count = 0;
  EXPECT_TRUE(gives(telquel_encode(model_, "a", 1, 1, &ids, &count), TELQUEL_NOT_FOUND, "no tokenizer"));
  prompt_.resize(telquel_model_context(model_) + 1);
  EXPECT_TRUE(gives(start(), TELQUEL_CONTEXT_OVERFLOW, "1201 tokens"));
}

TEST_F(CApiTest, ABadOptionIsNamedAndNullRestoresTheDefault) {
  EXPECT_TRUE(gives(telquel_options_set_json(options_, "stop", "[1"), TELQUEL_INVALID_ARGUMENT, "'stop'"));
  telquel_options_set_string(options_, "max_tokens", "7");
  EXPECT_TRUE(gives(start(), TELQUEL_INVALID_ARGUMENT, "max_tokens must be a whole number"));
  telquel_options_set_json(options_, "max_tokens", "null");
  ASSERT_EQ(start(), TELQUEL_OK);
  EXPECT_EQ(count_the_rest(generation_), 256);
  telquel_model* model = nullptr;
  EXPECT_TRUE(gives(telquel_model_open(folder_.path().c_str(), options_, &model), TELQUEL_INVALID_ARGUMENT,
                    "'max_tokens' is not an option of a model"));
}

TEST_F(CApiTest, EachThreadHasItsOwnLastError) {
  telquel_options_create(nullptr);
  std::thread([] { EXPECT_STREQ(telquel_last_error(), ""); }).join();
  EXPECT_STRNE(telquel_last_error(), "");
}

TEST_F(CApiTest, TheLogReachesItsCallback) {
  std::string log;
  const auto append = [](void* user, int /*is_warning*/, const char* line) {
    *static_cast<std::string*>(user) += line;
  };
  telquel_options_set_log(options_, append, &log);
  telquel_model* model = nullptr;
  ASSERT_EQ(telquel_model_open(folder_.path().c_str(), options_, &model), TELQUEL_OK);
  telquel_model_free(model);
  EXPECT_NE(log.find("qwen2"), std::string::npos);
}

}  // namespace
}  // namespace telquel::testing
