// What the installed tree needs of libstdc++ and libgcc_s beyond those of GCC 11. Everything else comes from the
// host's own, so a process has one C++ runtime, and exceptions, streams and locales work across the API.

#include <condition_variable>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <ios>
#include <string>

#include <cxxabi.h>
#include <pthread.h>

// Each function takes the name and the version of the one that it stands for.
#define STANDS_FOR(function, symbol) asm(".symver " #function ", " symbol)

extern "C" {

/// Since GCC 13, <iostream> only refers to this, and leaves it to the library to construct `std::cout` and its kin.
void constructStreams() {}
const std::ios_base::Init kStreams;
STANDS_FOR(constructStreams, "_ZSt21ios_base_library_initv@GLIBCXX_3.4.32");

/// For an exception that leaves a noexcept function.
void callTerminate(void* exception) {
  if (exception != nullptr) abi::__cxa_begin_catch(exception);
  std::terminate();
}
STANDS_FOR(callTerminate, "__cxa_call_terminate@CXXABI_1.3.15");

void failAssertion(const char* file, int line, const char* function, const char* condition) {
  if (file != nullptr) std::fprintf(stderr, "%s:%d: %s: assertion failed: %s\n", file, line, function, condition);
  std::abort();
}
STANDS_FOR(failAssertion, "_ZSt21__glibcxx_assert_failPKciS0_S0_@GLIBCXX_3.4.30");

void waitOnCondition(std::condition_variable* condition, std::unique_lock<std::mutex>* lock) {
  pthread_cond_wait(condition->native_handle(), lock->mutex()->native_handle());
}
STANDS_FOR(waitOnCondition, "_ZNSt18condition_variable4waitERSt11unique_lockISt5mutexE@GLIBCXX_3.4.30");

#ifdef __x86_64__
// These call their namesakes in the static libgcc, which are hidden.
float halfToFloat(_Float16 value) { return value; }
STANDS_FOR(halfToFloat, "__extendhfsf2@GCC_12.0.0");
double halfToDouble(_Float16 value) { return value; }
STANDS_FOR(halfToDouble, "__extendhfdf2@GCC_12.0.0");
_Float16 floatToHalf(float value) { return static_cast<_Float16>(value); }
STANDS_FOR(floatToHalf, "__truncsfhf2@GCC_12.0.0");
_Float16 doubleToHalf(double value) { return static_cast<_Float16>(value); }
STANDS_FOR(doubleToHalf, "__truncdfhf2@GCC_12.0.0");
int64_t halvesDiffer(_Float16 a, _Float16 b) { return a != b ? 1 : 0; }
STANDS_FOR(halvesDiffer, "__eqhf2@GCC_12.0.0");
#endif
}

template void std::string::_M_replace_cold(char*, size_t, const char*, size_t, size_t);
#define REPLACE_COLD "_ZNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEE15_M_replace_coldEPcmPKcmm"
asm(".symver " REPLACE_COLD ", " REPLACE_COLD "@@@GLIBCXX_3.4.31");
