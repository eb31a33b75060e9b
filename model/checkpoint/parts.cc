#include "model/checkpoint/parts.h"

#include "model/checkpoint/prune/pass.h"
#include "model/checkpoint/prune/scoring.h"
#include "model/checkpoint/prune/step_locks.h"
#include "model/checkpoint/store/store.h"
#include "model/checkpoint/store/streams.h"

namespace derail {

ManagerParts::ManagerParts()
    : storage_handles([](StorageFactory factory) { return factory; }),
      open_store(derail::open_store),
      offered(&Survey::complete),
      block_is_intact(derail::block_is_intact),
      counted(&Survey::complete),
      eval_log_is_unsettled(&EvalLog::has_live_tear),
      ranking(rank_checkpoints),
      step_is_free(&StepUse::is_free),
      runs_pruner([](int rank) { return rank == 0; }),
      run_pass([](ManagerState&, const PassContext& context) { return derail::run_pass(context); }),
      gather_receipts([](Peers& peers, std::string receipt) {
        return peers.exchange("checkpoint: files written", std::move(receipt));
      }),
      run_save([](ManagerState&, const Action& save) { save(); }),
      on_destruction([](const Action& close) { close(); }) {}

}  // namespace derail
