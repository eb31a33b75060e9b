#pragma once

#include <map>
#include <memory>
#include <string>

#include "props/suites/checkpoint/history.h"
#include "props/suites/checkpoint/workload.h"

namespace derail::props::checkpoint {

/// What is in and beside model_dir before the run, and must outlast it.
class ForeignEntries {
 public:
  /// Plants them.
  ForeignEntries(Run& run, const Workload& workload, History& history);

  void check_untouched();
  /// Nothing may be in model_dir but these, the eval file and the visible checkpoints.
  void check_no_leftovers();
  /// The first thing for which check_no_leftovers would fail, or empty.
  std::string find_leftover() const;

 private:
  void plant(const std::string& path, ForeignEntryKind kind);
  void plant_file(const std::string& path, const std::string& bytes);
  void plant_checkpoint(const std::string& path, Step step);
  bool is_lasting_fence(const std::string& path) const;
  bool holds(const std::string& path, const std::optional<std::string>& bytes) const;

  Run& run_;
  History& history_;
  std::unique_ptr<Storage> storage_;
  /// Whether the ops alone can cut a save or a pass short.
  bool ops_interrupt_ = false;
  /// Nothing stands for a symlink.
  std::map<std::string, std::optional<std::string>> planted_;
};

}  // namespace derail::props::checkpoint
