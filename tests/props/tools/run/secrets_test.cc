#include "props/tools/run/secrets.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <fstream>

#include "model/env/error.h"
#include "model/os/temporary_directory.h"

namespace derail::props::job {
namespace {

using ::testing::ElementsAre;

TEST(Secrets, AreToldFromATokenizersTokens) {
  for (const char* name :
       {"--token", "--hub_token", "--use-auth-token", "HF_TOKEN", "wandb.apiKey",
        "AWS_SECRET_ACCESS_KEY", "--db-password", "+logger.api_key", "PGPASSWORD", "OPENAI_KEY"}) {
    EXPECT_TRUE(names_a_secret(name)) << name;
  }
  for (const char* name : {"--pad_token", "--max_tokens", "--tokenizer_name", "--text_key", "PWD",
                           "TOKENIZERS_PARALLELISM", "--token-file", "--", ""}) {
    EXPECT_FALSE(names_a_secret(name)) << name;
  }
}

TEST(Secrets, AreFoundInTheConfigFilesThatTheCommandNames) {
  const TemporaryDirectory folder("test");
  std::ofstream(folder / "a.yaml") << "\xEF\xBB\xBFhub_token: first-one  # mine\r\n\r\n"
                                      "pad_token: plain-word\r\ntoken:\r\nuse_auth_token: false\r\n"
                                      "log: {api_key: 'second one', password: third-one}";
  std::ofstream(folder / "b.json") << R"({"hub_token": "fourth-one", "max_tokens": 1000000})";
  std::ofstream(folder / "c.txt") << "password: no-config";
  const auto found =
      secrets_in_configs({"a.yaml", "--config=b.json", "c.txt", "absent.yaml"}, folder.path());
  std::vector<std::string> values;
  for (const auto& [name, value] : found) values.push_back(value);
  EXPECT_THAT(values, ::testing::UnorderedElementsAre("first-one", "second one", "third-one",
                                                      "fourth-one"));
  EXPECT_THAT(secrets_to_hide(found),
              ::testing::Contains(::testing::Pair("first-one", "${DERAIL_SECRET_HUB_TOKEN}")));
}

TEST(Secrets, AreFoundWithinAWord) {
  const JobSpec typed{.command = {"--set=wandb.api_key=one", "WANDB.API_KEY", "two",
                                  "s3://me:three@b", R"({"token": "four", "pad_token": "x"})",
                                  "data/token", "a=", ":"}};
  const JobSpec kept = without_secrets(typed);
  EXPECT_THAT(kept.command,
              ElementsAre("--set=wandb.api_key=${DERAIL_SECRET_WANDB_API_KEY}", "WANDB.API_KEY",
                          "${DERAIL_SECRET_WANDB_API_KEY_2}", "s3://me:${DERAIL_SECRET_PASSWORD}@b",
                          R"({"token": "${DERAIL_SECRET_TOKEN}", "pad_token": "x"})", "data/token",
                          "a=", ":"));
  EXPECT_EQ(with_secrets(kept).command, typed.command);
  for (const std::string& name : kept.secrets) ::unsetenv(name.c_str());
}

TEST(Secrets, LeaveTheCommandAndComeBackFromTheEnvironment) {
  ::setenv("TEST_HUB_TOKEN", "from-the-shell", 1);
  const JobSpec typed{.command = {"python", "a.py", "--my_token", "abc", "--use_auth_token", "--lr",
                                  "1", "db.password=x y", "--header=Bearer from-the-shell"},
                      .resume_arguments = {"--my_token=other", "--token", "True"}};
  const JobSpec kept = without_secrets(typed);
  EXPECT_THAT(kept.command, ElementsAre("python", "a.py", "--my_token", "${DERAIL_SECRET_MY_TOKEN}",
                                        "--use_auth_token", "--lr", "1",
                                        "db.password=${DERAIL_SECRET_DB_PASSWORD}",
                                        "--header=Bearer ${TEST_HUB_TOKEN}"));
  EXPECT_THAT(kept.resume_arguments,
              ElementsAre("--my_token=${DERAIL_SECRET_MY_TOKEN_2}", "--token", "True"));
  EXPECT_EQ(with_secrets(kept).command, typed.command);
  EXPECT_EQ(with_secrets(kept).resume_arguments, typed.resume_arguments);
  for (const std::string& name : kept.secrets) ::unsetenv(name.c_str());
  EXPECT_THROW(with_secrets(kept), UsageError);
}

}  // namespace
}  // namespace derail::props::job
