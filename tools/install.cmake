# An installed tree can be moved, and needs nothing of the build's environment: it brings the libraries that it loads.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(own_libraries ${CMAKE_INSTALL_LIBDIR}/dodiff)
set(libraries dodiff)
if(TARGET dodiff_mpi)
  list(APPEND libraries dodiff_mpi)
endif()

install(TARGETS ${libraries} EXPORT dodiff RUNTIME_DEPENDENCY_SET loaded INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS ${tools} RUNTIME_DEPENDENCY_SET loaded)
# conda's compilers put their environment on the search path of all that they link, which CMake would leave there.
set(search_path "$ORIGIN/../${CMAKE_INSTALL_LIBDIR}:$ORIGIN/../${own_libraries}")
set_target_properties(${libraries} ${tools} PROPERTIES INSTALL_RPATH ${search_path})
# CMake pads the build tree's search path with colons, and may then misread the folder after them. So this one goes first.
set_property(TARGET ${libraries} ${tools} APPEND PROPERTY BUILD_RPATH $<TARGET_FILE_DIR:fmt::fmt>)
foreach(target IN LISTS libraries tools)
  set(folder ${CMAKE_INSTALL_LIBDIR})
  if(target IN_LIST tools)
    set(folder ${CMAKE_INSTALL_BINDIR})
  endif()
  install(CODE "file(RPATH_SET FILE \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/${folder}/$<TARGET_FILE_NAME:${target}>\"
    NEW_RPATH [[${search_path}]])")
endforeach()
if(POLICY CMP0207)
  install(CODE "cmake_policy(SET CMP0207 NEW)")
endif()
install(RUNTIME_DEPENDENCY_SET loaded DESTINATION ${own_libraries}
  PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread|util|resolv)\\.so"
  POST_EXCLUDE_REGEXES "^(/usr)?/lib(64)?/")
list(TRANSFORM public_include_dirs APPEND /dodiff OUTPUT_VARIABLE public_header_dirs)
install(DIRECTORY ${public_header_dirs} TYPE INCLUDE)

# A program from an older compiler has to link the C++ runtime that dodiff was built with, not its own.
execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libstdc++.so.6
  OUTPUT_VARIABLE cxx_runtime OUTPUT_STRIP_TRAILING_WHITESPACE)
file(REAL_PATH ${cxx_runtime} cxx_runtime)
if(NOT cxx_runtime MATCHES "^(/usr)?/lib(64)?/")
  target_link_libraries(dodiff INTERFACE $<INSTALL_INTERFACE:$<INSTALL_PREFIX>/${own_libraries}/libstdc++.so.6>)
endif()

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/dodiff)
install(EXPORT dodiff NAMESPACE dodiff:: FILE dodiffConfig.cmake DESTINATION ${package_dir})
write_basic_package_version_file(dodiffConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/dodiffConfigVersion.cmake DESTINATION ${package_dir})

set(CPACK_GENERATOR TGZ)
set(CPACK_PACKAGE_FILE_NAME dodiff-${PROJECT_VERSION}-${CMAKE_SYSTEM_PROCESSOR})
include(CPack)
