#pragma once

#include <memory>
#include <string>
#include <vector>

#include <dodiff/export.h>
#include <dodiff/tensor.h>

namespace dodiff {

/// An output that is the next call's input. Both names may have one `*`, which stands for the same text in each:
/// `{"present.*", "past_key_values.*"}`.
struct Carry {
  std::string output;
  std::string input;
};

/// A series of calls to an `Executable`, with the *states* that they hand on: key-value caches, or the states of a
/// recurrent network. A state is known by the name of its input.
///
/// A state is a *cache* if its output is its input with rows appended along one axis. A cache starts out empty and
/// grows in place. Other states start as zeros. Their free sizes are those of the same name in the first call's feeds.
/// One that a merged decoder computes in its first call alone is kept when later calls give an empty constant for it.
///
/// One thread at a time may use a session. Any number of sessions can share an executable, which they keep alive.
class DODIFF_API Session {
 public:
  /// A copy has states of its own, and goes on from the same point.
  Session(const Session& other);
  Session(Session&& other) noexcept;
  Session& operator=(const Session& other);
  Session& operator=(Session&& other) noexcept;
  ~Session();

  std::vector<std::string> stateNames() const;

  /// Returns the outputs that are not carried. A feed for a state takes the place of what the session holds.
  /// If the call throws, also for a cancellation, all states stay as they were.
  TensorMap run(const TensorMap& feeds);

  /// A copy of a state. Throws before the first call, or if there is no such state.
  Tensor state(const std::string& name) const;

  /// The number of rows in the longest cache.
  int64_t length() const;

  /// Cuts each cache back to at most that many rows. Throws if the caches differ in length, or if a call has changed a
  /// state other than by appending, since its earlier values are gone. Then copy the session at the point to return to.
  void truncate(int64_t length);

  /// Forgets all states.
  void reset();

 private:
  friend class Executable;
  struct Impl;

  explicit Session(std::unique_ptr<Impl> impl);

  std::unique_ptr<Impl> impl_;
};

}  // namespace dodiff
