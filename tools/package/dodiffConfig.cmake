include("${CMAKE_CURRENT_LIST_DIR}/dodiffTargets.cmake")
# dodiff::mpi, if the MPI package is installed.
include("${CMAKE_CURRENT_LIST_DIR}/dodiffMpiTargets.cmake" OPTIONAL)
