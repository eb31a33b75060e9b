#include <exception>
#include <memory>

#include "model/checkpoint/manager_state.h"
#include "props/zoo/checkpoint/bugs.h"
#include "props/zoo/checkpoint/wrappers.h"

namespace derail::props {
namespace {

StorageFactory one_handle_for_all(const StorageFactory& open) {
  return [shared = std::shared_ptr<Storage>(open())]() -> std::unique_ptr<Storage> {
    if (shared->file_system() != nullptr) return std::make_unique<WrappedFileSystem>(shared);
    return std::make_unique<WrappedObjectStore>(shared);
  };
}

}  // namespace

std::vector<Bug> coordination_bugs() {
  using Action = ManagerParts::Action;
  return {
      {.name = "late-pin-ignored",
       .summary = "A pass looks at the pins only when it begins.",
       .origin = "TorchEasyRec, after pull request 528",
       .invariant = "pinned-is-kept",
       .plant_in_manager =
           [](ManagerParts& parts) {
             parts.step_is_free = [](const StepUse& use) { return !use.saved_during_pass; };
           }},
      {.name = "close-skipped-on-throw",
       .summary = "When training throws, close() is skipped and the last pass is lost.",
       .origin = "review of TorchEasyRec pull request 528",
       .invariant = "settles-after-close",
       .plant_in_manager =
           [](ManagerParts& parts) {
             parts.on_destruction = [](const Action& close) {
               if (std::uncaught_exceptions() == 0) close();
             };
           }},
      {.name = "storage-handle-shared",
       .summary = "The worker and the trainer share a storage client that is not thread-safe.",
       .origin = "review of TorchEasyRec pull request 528",
       .invariant = "handle-is-not-shared",
       .plant_in_manager = [](ManagerParts& parts) { parts.storage_handles = one_handle_for_all; }},
      {.name = "commit-before-others-wrote",
       .summary = "Rank 0 commits as soon as it has written, while other ranks still write.",
       .origin = "huggingface/transformers 28015",
       .invariant = "no-partial-checkpoint",
       .plant_in_manager =
           [](ManagerParts& parts) {
             parts.gather_receipts = [](Peers&, std::string receipt) {
               return std::vector{std::move(receipt)};
             };
           }},
      {.name = "every-rank-deletes",
       .summary = "Every rank runs a prune worker.",
       .origin = "huggingface/transformers 27925; deepspeedai/DeepSpeed 1486",
       .invariant = "only-rank-0-deletes",
       .plant_in_manager =
           [](ManagerParts& parts) { parts.runs_pruner = [](int) { return true; }; }},
      {.name = "request-cleared-after-pass",
       .summary = "The worker clears its pending flag after the pass, losing a request in between.",
       .origin = "no report",
       .invariant = "settles-when-idle",
       .plant_in_manager =
           [](ManagerParts& parts) {
             parts.run_pass = [real = parts.run_pass](ManagerState& manager,
                                                      const PassContext& context) {
               PruneReport report = real(manager, context);
               manager.passes.clear_request();
               return report;
             };
           }},
  };
}

}  // namespace derail::props
