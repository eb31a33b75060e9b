#pragma once

#include "props/harness/invariant.h"

namespace derail::props {

inline constexpr Invariant kValidCallsSucceed{"valid-calls-succeed",
                                              "A call that the contract allows throws nothing."};
inline constexpr Invariant kInvalidCallsRefused{
    "invalid-calls-refused", "A call that the contract makes an error throws UsageError."};
inline constexpr Invariant kCallsInterchangeable{
    "calls-interchangeable", "The optimizer's step and zero_grad give the bits of the engine's."};
inline constexpr Invariant kRestartChangesNothing{
    "restart-changes-nothing", "A save, a kill and a resume at any call change no later bit."};
inline constexpr Invariant kRanksAgree{
    "ranks-agree", "After each call, all ranks have the same counters, loss scale and window."};
inline constexpr Invariant kForwardSeesWeights{
    "forward-sees-current-weights",
    "Each rank's forward reads rank 0's initial values, and then those of the last update."};
inline constexpr Invariant kOverflowSkipsUpdate{
    "overflow-skips-update", "An inf or a NaN in any rank's gradient skips the update everywhere."};
inline constexpr Invariant kCountsOnce{
    "each-micro-batch-counts-once",
    "An update applies each micro-batch of its window, from each rank, exactly once."};
inline constexpr Invariant kMatchesOracle{
    "matches-oracle", "Each update is that of one unsharded torch::optim run, but for rounding."};
inline constexpr Invariant kCountersInStep{
    "counters-in-step",
    "The counters, the boundary flag, the loss scale and the lr follow the calls."};
inline constexpr Invariant kOneWarning{
    "one-warning", "An engine warns at its first ignored zero_grad, and at no other call."};

}  // namespace derail::props
