// The library dodiff_mpi. It uses only the public API.

#include <climits>
#include <exception>
#include <mutex>
#include <string>

#include <mpi.h>

#include <dodiff/distributed.h>
#include <dodiff/error.h>

namespace dodiff::mpi {
namespace {

void check(int status) {
  if (status == MPI_SUCCESS) return;
  std::string text(MPI_MAX_ERROR_STRING, '\0');
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  throw Error("MPI: " + text.substr(0, length));
}

int asCount(size_t count) {
  if (count > INT_MAX) throw Error("MPI cannot send " + std::to_string(count) + " elements in one message");
  return static_cast<int>(count);
}

MPI_Datatype summedType(DType dtype) {
  if (dtype == DType::f32) return MPI_FLOAT;
  if (dtype == DType::f64) return MPI_DOUBLE;
  throw Error("ranks sum f32 and f64, not " + std::string(toString(dtype)));
}

bool isFinalized() {
  int finalized = 0;
  MPI_Finalized(&finalized);
  return finalized != 0;
}

class World : public Communicator {
 public:
  World() {
    if (isFinalized()) throw Error("MPI has been finalized, and cannot start again; keep the first communicator");
    int initialized = 0;
    MPI_Initialized(&initialized);
    ownsMpi_ = initialized == 0;
    int provided = 0;
    if (ownsMpi_) check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided));
    // A copy, so that these messages never mix with the program's own.
    check(MPI_Comm_dup(MPI_COMM_WORLD, &ranks_));
    check(MPI_Comm_set_errhandler(ranks_, MPI_ERRORS_RETURN));
    check(MPI_Comm_rank(ranks_, &rank_));
    check(MPI_Comm_size(ranks_, &rankCount_));
  }
  World(const World&) = delete;
  World& operator=(const World&) = delete;

  /// After an exception the other ranks may never get here. `mpirun` ends them when this one exits unfinalized.
  ~World() override {
    if (std::uncaught_exceptions() > 0 || isFinalized()) return;
    MPI_Comm_free(&ranks_);
    if (ownsMpi_) MPI_Finalize();
  }

  int rank() const override { return rank_; }
  int rankCount() const override { return rankCount_; }

  void sum(std::span<Tensor> tensors) override {
    for (Tensor& tensor : tensors) {
      check(MPI_Allreduce(MPI_IN_PLACE, tensor.mutableBytes().data(), asCount(tensor.size()),
                          summedType(tensor.dataType()), MPI_SUM, ranks_));
    }
  }

  void broadcast(std::span<Tensor> tensors) override {
    for (Tensor& tensor : tensors) {
      check(MPI_Bcast(tensor.mutableBytes().data(), asCount(tensor.bytes().size()), MPI_BYTE, 0, ranks_));
    }
  }

 private:
  MPI_Comm ranks_ = MPI_COMM_NULL;
  int rank_ = 0;
  int rankCount_ = 1;
  bool ownsMpi_ = false;
};

}  // namespace

std::shared_ptr<Communicator> world() {
  static std::mutex mutex;
  static std::weak_ptr<Communicator> current;
  const std::scoped_lock lock(mutex);
  std::shared_ptr<Communicator> communicator = current.lock();
  if (!communicator) current = communicator = std::make_shared<World>();
  return communicator;
}

}  // namespace dodiff::mpi
