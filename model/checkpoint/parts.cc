#include "model/checkpoint/parts.h"

#include "model/checkpoint/prune/pass.h"
#include "model/checkpoint/prune/scoring.h"
#include "model/checkpoint/prune/step_locks.h"
#include "model/checkpoint/store/store.h"
#include "model/checkpoint/store/streams.h"
#include "model/env/probe.h"

namespace derail {

ManagerParts::ManagerParts()
    : storage_handles([](StorageFactory factory) { return factory; }),
      open_store(derail::open_store),
      offered(&Survey::complete),
      block_is_intact(derail::block_is_intact),
      counted(&Survey::complete),
      eval_log_is_unsettled(&EvalLog::has_live_tear),
      ranking(rank_checkpoints),
      step_is_free([](const StepUse& use) {
        if (use.pinned) probe<"prune: pin came during the pass">();
        return !use.pinned && !use.saved_during_pass;
      }),
      runs_pruner([](int rank) { return rank == 0; }),
      serve_request([](const Action& clear_request, const Action& pass) {
        // Cleared first, so that a save which lands during the listing gets a pass of its own.
        clear_request();
        pass();
      }),
      run_pass(derail::run_pass),
      gather_receipts([](Peers& peers, std::string receipt) {
        return peers.exchange("checkpoint: files written", std::move(receipt));
      }),
      save_and_prune([](const Action& save, const Action& request_prune) {
        // Also after a failure, which leaves files behind.
        const AtExit afterwards(request_prune);
        save();
      }),
      on_destruction([](const Action& close) { close(); }) {}

}  // namespace derail
