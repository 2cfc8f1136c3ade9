# Packs the build in BUILD, and unpacks the core as PREFIX, and both packages as PREFIX-mpi.
set(packed ${PREFIX}-packed)
file(REMOVE_RECURSE ${PREFIX} ${PREFIX}-mpi ${packed})
execute_process(COMMAND ${CMAKE_CPACK_COMMAND} -B ${packed} WORKING_DIRECTORY ${BUILD} COMMAND_ERROR_IS_FATAL ANY)

function(unpack destination)
  foreach(tarball IN LISTS ARGN)
    file(ARCHIVE_EXTRACT INPUT ${tarball} DESTINATION ${packed}/unpacked)
  endforeach()
  file(GLOB tree ${packed}/unpacked/*)
  file(RENAME ${tree} ${destination})
endfunction()

file(GLOB tarballs ${packed}/*.tar.gz)
unpack(${PREFIX}-mpi ${tarballs})
list(FILTER tarballs EXCLUDE REGEX "-mpi.tar.gz$")
unpack(${PREFIX} ${tarballs})
file(REMOVE_RECURSE ${packed})
