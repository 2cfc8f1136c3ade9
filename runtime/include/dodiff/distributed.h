#pragma once

#include <memory>
#include <span>

#include <dodiff/tensor.h>

namespace dodiff {

/// Connects the ranks that train one model together. All ranks make the same calls, on tensors of the same types.
/// The tensors borrow their memory, and are to be written in place.
class DODIFF_API Communicator {
 public:
  virtual ~Communicator() = default;

  virtual int rank() const = 0;
  virtual int rankCount() const = 0;
  /// Replaces each element of these f32 or f64 tensors by its sum over all ranks. All ranks get the same bits.
  virtual void sum(std::span<Tensor> tensors) = 0;
  /// Replaces the tensors by those of rank 0.
  virtual void broadcast(std::span<Tensor> tensors) = 0;
};

namespace mpi {

/// All processes that `mpirun` has started. It is in the MPI package: `dodiff::mpi` or `dodiff-mpi`.
/// It initializes MPI unless the program has, and then also finalizes it, when the last such communicator ends.
DODIFF_API std::shared_ptr<Communicator> world();

}  // namespace mpi
}  // namespace dodiff
