// The OpenMP runtime of the installed tree's oneDNN. dodiff runs each primitive on one thread of its own pool, so every
// team has one member. The host's OpenMP, if it has one, is left alone.

// NOLINTBEGIN(readability-identifier-naming): the names are OpenMP's
extern "C" {

void GOMP_parallel(void (*body)(void*), void* context, unsigned /*threads*/, unsigned /*flags*/) { body(context); }
void GOMP_barrier() {}

int omp_get_max_threads() { return 1; }
int omp_get_num_threads() { return 1; }
int omp_get_thread_num() { return 0; }
int omp_in_parallel() { return 0; }
void omp_set_num_threads(int /*threads*/) {}
}
// NOLINTEND(readability-identifier-naming)

asm(R"(
.symver GOMP_parallel, GOMP_parallel@@@GOMP_4.0
.symver GOMP_barrier, GOMP_barrier@@@GOMP_1.0
.symver omp_get_max_threads, omp_get_max_threads@@@OMP_1.0
.symver omp_get_num_threads, omp_get_num_threads@@@OMP_1.0
.symver omp_get_thread_num, omp_get_thread_num@@@OMP_1.0
.symver omp_in_parallel, omp_in_parallel@@@OMP_1.0
.symver omp_set_num_threads, omp_set_num_threads@@@OMP_1.0
)");
