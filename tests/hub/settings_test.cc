#include "hub/settings.h"

#include <pwd.h>
#include <unistd.h>

#include <map>
#include <optional>

#include "support/support.h"

namespace telquel {
namespace {

// Clears the variables under test, and puts them back afterwards.
class HubEnvironment : public ::testing::Test {
 protected:
  void SetUp() override {
    for (const char* name : {"HOME", "XDG_CACHE_HOME", "HF_HOME", "HUGGINGFACE_HUB_CACHE", "HF_HUB_CACHE",
                             "HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_TOKEN_PATH",
                             "HF_HUB_DISABLE_IMPLICIT_TOKEN", "HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}) {
      const char* value = std::getenv(name);
      saved_[name] = value == nullptr ? std::nullopt : std::optional<std::string>(value);
      unsetenv(name);
    }
  }

  void TearDown() override {
    for (const auto& [name, value] : saved_)
      value ? setenv(name.c_str(), value->c_str(), 1) : unsetenv(name.c_str());
  }

  static HubSettings after_setting(const char* name, const std::string& value) {
    setenv(name, value.c_str(), 1);
    return HubSettings::from_environment();
  }

 private:
  std::map<std::string, std::optional<std::string>> saved_;
};

TEST_F(HubEnvironment, EachCacheVariableOverridesTheOnesBefore) {
  EXPECT_EQ(HubSettings::from_environment().cache,
            Path(getpwuid(getuid())->pw_dir) / ".cache/huggingface/hub");
  EXPECT_EQ(after_setting("HOME", "/h").cache, "/h/.cache/huggingface/hub");
  EXPECT_EQ(after_setting("XDG_CACHE_HOME", "/x").cache, "/x/huggingface/hub");
  EXPECT_EQ(after_setting("HF_HOME", "~/hf").cache, "/h/hf/hub");
  EXPECT_EQ(after_setting("HF_HOME", "~root/a b*").cache, Path(getpwnam("root")->pw_dir) / "a b*/hub");
  for (const char* literal : {"~no-such-user", "~$(id)", "~a b", "~*", "~a|b"})
    EXPECT_EQ(after_setting("HF_HOME", literal).cache, Path(literal) / "hub");
  after_setting("HOME", "/my home*");
  EXPECT_EQ(after_setting("HF_HOME", "~").cache, "/my home*/hub");
  EXPECT_EQ(after_setting("HUGGINGFACE_HUB_CACHE", "/old").cache, "/old");
  EXPECT_EQ(after_setting("HF_HUB_CACHE", "/new").cache, "/new");
}

TEST_F(HubEnvironment, EachTokenSourceOverridesTheOnesBefore) {
  const testing::TempFolder home;
  EXPECT_EQ(after_setting("HF_HOME", home.path()).token, "");
  home.write("token", "first\r\n");
  EXPECT_EQ(HubSettings::from_environment().token, "first");
  EXPECT_EQ(after_setting("HF_TOKEN_PATH", home.write("other", "second")).token, "second");
  EXPECT_EQ(after_setting("HF_TOKEN", " third\n").token, "third");
  EXPECT_EQ(after_setting("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1").token, "");
}

TEST_F(HubEnvironment, OfflineTakesPythonsSpellings) {
  for (const char* on : {"1", "true", "YES", "On"})
    EXPECT_TRUE(after_setting("HF_HUB_OFFLINE", on).offline) << on;
  for (const char* off : {"", "0", "false", "2"})
    EXPECT_FALSE(after_setting("HF_HUB_OFFLINE", off).offline) << off;
}

}  // namespace
}  // namespace telquel
