#pragma once

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "model/text/json.h"
#include "tests/support/paths.h"
#include "tests/support/program.h"
#include "tests/support/scratch.h"

namespace derail::testing {

/// Runs `derail train` with a tiny model on a real text.
class Training {
 public:
  using Words = std::vector<std::string>;

  static std::string text_path() { return source_path("docs/training.md"); }

  Words command(const std::string& model_dir, const Words& more) const {
    Words words{build_path("derail"),
                "train",
                "--json",
                "--data",
                text_path(),
                "--model-dir",
                scratch / model_dir,
                "--layers",
                "1",
                "--width",
                "16",
                "--context",
                "16"};
    words.insert(words.end(), more.begin(), more.end());
    return words;
  }

  Json run(const std::string& model_dir, const Words& more) const {
    const Finished done = Program(command(model_dir, more), {"OMP_NUM_THREADS=1"}).wait();
    EXPECT_EQ(done.status, 0) << done.err;
    return Json::parse(done.out);
  }

  /// Accumulates three micro-batches, so that most saves hold an open window.
  std::string config(int stage, const std::string& more = "") const {
    return scratch.write("config.json", R"({"train_micro_batch_size_per_gpu": 4,
      "gradient_accumulation_steps": 3, "gradient_clipping": 0.5,
      "optimizer": {"type": "AdamW", "params": {"lr": 0.02}}, )" +
                                            more + R"(
      "zero_optimization": {"reduce_bucket_size": 2000, "stage3_param_persistence_threshold": 20,
                            "stage": )" + std::to_string(stage) +
                                            "}}");
  }

  Scratch scratch;
};

}  // namespace derail::testing
