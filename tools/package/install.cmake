# The installed tree, in two packages: `core`, and `mpi` on request. It can be moved.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME core)
set(on_request COMPONENT mpi EXCLUDE_FROM_ALL)
set(cmake_folder ${CMAKE_INSTALL_LIBDIR}/cmake/dodiff)
set(pkg_config_folder ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

function(write_pkg_config name description requires library)
  string(REGEX REPLACE "[^/]+" .. root ${pkg_config_folder})
  configure_file(${CMAKE_CURRENT_FUNCTION_LIST_DIR}/package.pc.in ${name}.pc @ONLY)
endfunction()

install(TARGETS dodiff EXPORT dodiff INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS ${tools})
set_target_properties(${tools} PROPERTIES INSTALL_RPATH $ORIGIN/../${CMAKE_INSTALL_LIBDIR})
list(TRANSFORM public_include_dirs APPEND /dodiff OUTPUT_VARIABLE public_header_dirs)
install(DIRECTORY ${public_header_dirs} TYPE INCLUDE)

install(EXPORT dodiff NAMESPACE dodiff:: FILE dodiffTargets.cmake DESTINATION ${cmake_folder})
write_basic_package_version_file(dodiffConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${CMAKE_CURRENT_LIST_DIR}/dodiffConfig.cmake ${PROJECT_BINARY_DIR}/dodiffConfigVersion.cmake
  DESTINATION ${cmake_folder})
write_pkg_config(dodiff "${PROJECT_DESCRIPTION}" "" dodiff)
install(FILES ${PROJECT_BINARY_DIR}/dodiff.pc DESTINATION ${pkg_config_folder})

if(TARGET dodiff_mpi)
  install(TARGETS dodiff_mpi EXPORT dodiff_mpi LIBRARY ${on_request})
  set_target_properties(dodiff_mpi PROPERTIES INSTALL_RPATH $ORIGIN)
  install(EXPORT dodiff_mpi NAMESPACE dodiff:: FILE dodiffMpiTargets.cmake DESTINATION ${cmake_folder} ${on_request})
  write_pkg_config(dodiff-mpi "Training with dodiff on the ranks of MPI" dodiff dodiff_mpi)
  install(FILES ${PROJECT_BINARY_DIR}/dodiff-mpi.pc DESTINATION ${pkg_config_folder} ${on_request})
endif()

# Libraries from a conda environment come along. Any others are the system's business.
get_target_property(onnx_include_dir ONNX::onnx INTERFACE_INCLUDE_DIRECTORIES)
cmake_path(GET onnx_include_dir PARENT_PATH environment)
if(EXISTS ${environment}/conda-meta)
  include(${CMAKE_CURRENT_LIST_DIR}/bundle.cmake)
endif()

# Both tarballs unpack into one folder.
set(CPACK_GENERATOR TGZ)
set(CPACK_PACKAGE_FILE_NAME dodiff-${PROJECT_VERSION}-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_ARCHIVE_COMPONENT_INSTALL ON)
set(CPACK_ARCHIVE_CORE_FILE_NAME ${CPACK_PACKAGE_FILE_NAME})
set(CPACK_COMPONENT_INCLUDE_TOPLEVEL_DIRECTORY ON)
include(CPack)
