# Makes the installed tree independent of the conda environment that built it. docs/installing.md gives the reasons.
find_program(DODIFF_PYTHON python3 HINTS ${environment}/bin REQUIRED)
find_program(DODIFF_PATCHELF patchelf HINTS ${environment}/bin REQUIRED)

set(private_folder ${CMAKE_INSTALL_LIBDIR}/dodiff)
set(prefix "\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}")

# What an earlier version has left there would be loaded first.
install(CODE "file(REMOVE_RECURSE \"${prefix}/${private_folder}\")")

# A library to load in the place of some of the compiler's. It declares all their symbol versions, as the loader demands.
function(add_stand_in target source)
  set(versions)
  foreach(library IN LISTS ARGN)
    execute_process(COMMAND ${CMAKE_READELF} --wide --version-info ${environment}/lib/${library}
      OUTPUT_VARIABLE listing COMMAND_ERROR_IS_FATAL ANY)
    string(REGEX MATCHALL "Cnt: [0-9]+ +Name: [A-Z][A-Z_0-9.]+" definitions "${listing}")
    list(TRANSFORM definitions REPLACE ".* (.+)" "\\1 {}")
    list(APPEND versions ${definitions})
    list(APPEND replacements --replace ${library}=lib${target}.so)
  endforeach()
  set(script ${PROJECT_BINARY_DIR}/${target}.map)
  file(CONFIGURE OUTPUT ${script} CONTENT "${versions};DODIFF { local: *; };\n")
  add_library(${target} SHARED ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/${source})
  set_target_properties(${target} PROPERTIES CXX_VISIBILITY_PRESET default LINK_DEPENDS ${script})
  target_link_options(${target} PRIVATE LINKER:--version-script=${script})
  add_dependencies(dodiff_tools ${target})
  install(TARGETS ${target} DESTINATION ${private_folder})
  set(replacements ${replacements} PARENT_SCOPE)
endfunction()

set(replacements)
add_stand_in(dodiff_backports backports.cpp libstdc++.so.6 libgcc_s.so.1)
target_link_libraries(dodiff_backports PRIVATE gcc)
target_link_options(dodiff_backports PRIVATE LINKER:--no-as-needed)
add_stand_in(dodiff_serial_openmp serial_openmp.cpp libgomp.so.1)

function(bundle component)
  list(JOIN ARGN "\" \"" arguments)
  list(JOIN replacements " " replacements)
  if(NOT component STREQUAL core)
    set(exclusion EXCLUDE_FROM_ALL)
  endif()
  install(CODE "execute_process(COMMAND \"${DODIFF_PYTHON}\" -B \"${CMAKE_CURRENT_FUNCTION_LIST_DIR}/bundle.py\"
    --environment \"${environment}\" --patchelf \"${DODIFF_PATCHELF}\" --nm \"${CMAKE_NM}\" --strip \"${CMAKE_STRIP}\"
    ${replacements} \"${arguments}\" COMMAND_ERROR_IS_FATAL ANY)" COMPONENT ${component} ${exclusion})
endfunction()

set(licences ${prefix}/${CMAKE_INSTALL_DATADIR}/licenses)
list(TRANSFORM tools PREPEND ${prefix}/${CMAKE_INSTALL_BINDIR}/ OUTPUT_VARIABLE programs)
bundle(core ${prefix}/${CMAKE_INSTALL_LIBDIR}/$<TARGET_FILE_NAME:dodiff> ${programs}
  --folder ${prefix}/${private_folder} --private libdodiff_serial_openmp.so
  --search ${prefix}/${CMAKE_INSTALL_LIBDIR} --notices ${licences}/dodiff
  --compiled-in cli11 dlpack flatbuffers nlohmann_json openblas xbyak xxhash)
if(TARGET dodiff_mpi)
  # These keep their names, since a program that uses MPI itself has to share it.
  bundle(mpi ${prefix}/${CMAKE_INSTALL_LIBDIR}/$<TARGET_FILE_NAME:dodiff_mpi> --folder ${prefix}/${private_folder}-mpi
    --search ${prefix}/${CMAKE_INSTALL_LIBDIR} ${prefix}/${private_folder} --notices ${licences}/dodiff-mpi)
endif()
