#include "model/checkpoint/store/agreement.h"

#include <fmt/format.h>

#include <algorithm>

#include "model/checkpoint/checkpoint.h"

namespace derail {
namespace {

// A message's first byte. Of several failures, the one with the lowest is thrown.
constexpr char kDamaged = '1';
constexpr char kGone = '2';
constexpr char kUsage = '3';
constexpr char kOther = '4';
constexpr char kSucceeded = '5';

}  // namespace

std::string attempt(const std::function<std::string()>& work) {
  try {
    return kSucceeded + work();
  } catch (const CheckpointDamaged& error) {
    return kDamaged + std::string(error.what());
  } catch (const CheckpointGone& error) {
    return kGone + std::string(error.what());
  } catch (const UsageError& error) {
    return kUsage + std::string(error.what());
  } catch (const Error& error) {
    return kOther + std::string(error.what());
  }
}

bool succeeded(std::string_view message) { return message.starts_with(kSucceeded); }

std::vector<std::string> results_of(std::vector<std::string> messages, std::string_view action) {
  const auto worst =
      std::ranges::min_element(messages, {}, [](const std::string& message) { return message[0]; });
  if (!succeeded(*worst)) {
    const std::string where =
        messages.size() > 1 ? fmt::format(" on rank {}", worst - messages.begin()) : "";
    const std::string text = fmt::format("{} failed{}: {}", action, where, worst->substr(1));
    if (worst->front() == kDamaged) throw CheckpointDamaged(text);
    if (worst->front() == kGone) throw CheckpointGone(text);
    if (worst->front() == kUsage) throw UsageError(text);
    throw Error(text);
  }
  for (std::string& message : messages) message.erase(0, 1);
  return messages;
}

std::vector<std::string> agree(Peers& peers, std::string_view purpose, std::string_view action,
                               const std::function<std::string()>& work) {
  return results_of(peers.exchange(purpose, attempt(work)), action);
}

}  // namespace derail
